"""Exported files: the time from a new process to its first result, and later calls beside the JIT.

python benchmarks/exported.py FOLDER

The files are exported into the folder, unless it has them. Delete them after saturate changes.
"""

import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import saturate

FIRST = """
import sys
sys.modules.update(egglog=None, onnx=None)
import numpy as np, saturate
saturate.load_compiled(sys.argv[1], recompile=False)(*{})
"""


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def process_seconds(*command):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", *command], check=True)
    return time.perf_counter() - start


def main(folder):
    Path(folder).mkdir(exist_ok=True)
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    rows = [f"[np.ones(({n}, 512), 'f4')]" for n in (1, 4096)]
    tokens = [f"[np.ones((1, {n}), 'i8')] * 3" for n in (8, 128, 512)]
    cases = ("softmax", softmax, ["f32[n,512]"], rows), ("minilm", model, [], tokens)
    bare = statistics.median(process_seconds("import numpy") for _ in range(5))
    print(f"a process that imports NumPy: {bare:.2f} s")
    for name, program, types, calls in cases:
        if not (path := Path(folder, f"{name}.satx")).exists():
            saturate.export(program, path, *types)
        for call in calls:
            first = statistics.median(process_seconds(FIRST.format(call), path) for _ in range(5))
            args, both = eval(call), (saturate.load_compiled(path), saturate.optimize(program))
            ms = [min(timeit.repeat(lambda f=f, a=args: f(*a), number=3)) / 3e-3 for f in both]
            print(f"{name} {call}: first {first:.2f} s, then {ms[0]:.4f} ms; JIT {ms[1]:.4f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
