"""Start-up with a warm cache, and memory over many calls and many shapes.

python benchmarks/startup.py
"""

import gc
import itertools
import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np
from workloads import tiny

import saturate

FIRST_CALL = """
import sys, time
import numpy as np

def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)

x = np.ones((64, 512), np.float32)
start = time.perf_counter()
import saturate
saturate.optimize(softmax, fallback=False)(x)
print(time.perf_counter() - start, "saturate.search.egraphs.loader" in sys.modules)
"""


def first_call():
    """Seconds beyond importing NumPy in a new process, and whether it imported egglog."""
    # An installed package has its bytecode, so the first run may write it.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    printed = subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment)
    seconds, egglog = printed.split()
    return float(seconds), egglog == b"True"


def resident_kb():
    gc.collect()
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))


def growth(label, call, inputs, parts, each):
    """Print how much resident memory each part of the calls adds."""
    levels = [resident_kb()]
    for _ in range(parts):
        for x in itertools.islice(inputs, each):
            call(x)
        levels.append(resident_kb())
    steps = " ".join(f"{after - before:+}" for before, after in itertools.pairwise(levels))
    print(f"{label}, KB for each {each:,}: {steps}")


def measure():
    cold, _ = first_call()
    seconds, egglog = zip(*(first_call() for _ in range(9)), strict=True)
    print(f"import and first call, cold cache: {cold:.3f} s")
    print(f"warm cache: {statistics.median(seconds):.3f} s (median of 9), egglog: {any(egglog)}")

    fast, x = saturate.optimize(tiny, fallback=False), np.ones(16)
    fast(x, x)
    growth("a million calls", lambda x: fast(x, x), itertools.repeat(x), 5, 200_000)
    for dynamic in None, False:
        fast = saturate.optimize(lambda x: tiny(x, x), fallback=False, cache=False, dynamic=dynamic)
        shapes = map(np.ones, itertools.count(2))
        fast(next(shapes))
        growth(f"a thousand shapes, dynamic={dynamic}", fast, shapes, 10, 100)
        print(f"  {fast.compilations} compilations")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SATURATE_CACHE_DIR"] = folder
        measure()
