"""The memory that attention over 16,384 tokens needs beyond its inputs. Its scores take 1,074 MB.

    python benchmarks/attention.py

It is the rise of the peak resident set over the first call, which compiles too. The compiler has
been loaded by then. It is read from /proc, so this needs Linux.
"""

import time

import numpy as np
from sharding import megabytes
from workloads import attention

import saturate

TOKENS, WIDTH = 16384, 64


def main():
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, TOKENS, WIDTH), np.float32)
    fast = saturate.optimize(attention, fallback=False, cache=False, dynamic=False)
    fast(q[:, :64], k[:, :64], v[:, :64])
    before = megabytes("VmRSS")
    result = fast(q, k, v)
    rise = megabytes("VmHWM") - before
    np.testing.assert_allclose(result[:, :64], attention(q[:, :64], k, v), atol=1e-5)
    start = time.perf_counter()
    fast(q, k, v)
    print(f"{rise:.0f} MB beyond the inputs, {time.perf_counter() - start:.2f} s a call")


if __name__ == "__main__":
    main()
