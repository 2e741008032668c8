"""Runs each benchmark that docs/figures.md quotes, and keeps what it printed.

    python benchmarks/everything.py FOLDER [NAME ...]

It takes about 25 minutes on two cores, which should have nothing else to do.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
RUNS = {
    "workloads": "compare.py --json {}/workloads.json",
    "loops": "compare.py --json {}/loops.json --suite loops.py"
    " --engines numpy,numba,numba-1,saturate",
    "fields": "compare.py --json {}/fields.json --suite fields.py",
    "chart": "chart.py {0}/speedups.svg {0}/workloads.json {0}/loops.json {0}/fields.json",
    **{
        name: f"compare_calls.py {name}.py"
        for name in ("applications", "domains", "nests", "routines")
    },
    "simulation": "../examples/simulation.py",
    "formulas": "compare_formulas.py",
    "zoo": "compare_zoo.py",
    **{name: f"{name}.py" for name in ("onnx_models", "generation", "matmul", "attention")},
    **{name: f"{name}.py" for name in ("derivatives", "one_pass")},
    "guarded_stores": "derivatives.py --loops",
    **{name: f"{name}.py" for name in ("startup", "dynamic", "scaling", "sharding", "pipeline")},
    "exported": "exported.py {}/exported",
    "calibration": "-m saturate calibrate",
    "predictions": "predictions.py",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(RUNS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as settings:  # so that the user's calibration stays as it is
        for name in options.names or RUNS:
            words = [word.format(options.folder.resolve()) for word in RUNS[name].split()]
            with open(options.folder / f"{name}.txt", "w") as log:
                done = subprocess.run(
                    [sys.executable, *words],
                    cwd=HERE,
                    env=os.environ | {"XDG_CONFIG_HOME": settings},
                    stdout=log,
                    stderr=subprocess.STDOUT,
                )
            print(f"{name}: {'fell short or failed' if done.returncode else 'done'}", flush=True)


if __name__ == "__main__":
    main()
