"""A short check for systems that are too slow for the tests. The noxfile runs it.

python -m tests.smoke export FILE CPU    on the host: compiles for the other system
python -m tests.smoke load FILE          there: runs that code
python -m tests.smoke compile            there: runs the whole compiler
"""

import platform
import sys

import numpy as np

import saturate
from tests.exporting.models import assert_close, normal, softmax

ARGUMENTS = normal(600, 96), normal(96, 96)


def work(x, w):
    """Threads, a matrix product, a routine of NumPy, float16 and a loop."""
    total = np.float32(0)
    for row in x:
        total = total / 2 + row[0]
    return softmax(x @ w / 8), np.linalg.eigvalsh(w), x.astype("f8").astype("f2") * 3, total


def main(action, *args):
    if action == "export":
        saturate.export(work, args[0], "f32[n,96]", "f32[96,96]", cpu=args[1], threads=2)
        return
    if action == "load":
        fast = saturate.load_compiled(args[0], recompile=False)
    else:
        fast = saturate.optimize(work, fallback=False, threads=2, cache=False)
    for got, want in zip(fast(*ARGUMENTS), work(*ARGUMENTS), strict=True):
        assert_close(got, want)
    print(f"{action}: agrees with NumPy on {platform.system()} {platform.machine()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
