"""Holds the cost model against the clock: python benchmarks/predictions.py [GROUP or NAME ...]

Run `saturate calibrate` first, on a quiet machine. The status is 1 unless nine in ten predictions
are within a factor of two. The `call` group is left out, since it times no kernel.
"""

import argparse

from workloads import WORKLOADS

import saturate
from saturate.report import units

FACTOR, SHARE = 2, 0.9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="groups or workloads; all by default")
    names = parser.parse_args().names
    chosen = {
        name: work
        for name, work in WORKLOADS.items()
        if work.group != "call" and (not names or {name, work.group} & {*names})
    }
    if not chosen:
        parser.error(f"no workload or group is called {' or '.join(names)}")
    print(f"{'workload':<22}{'predicted':>11}{'measured':>11}{'ratio':>8}")
    near = 0
    for name, work in chosen.items():
        fn = saturate.grad(work.fn, tuple(range(work.grad_args))) if work.grad_args else work.fn
        data = saturate.optimize(fn).explain(*work.inputs()).measure().to_dict()
        predicted, measured = data["after"]["seconds"], data["measured"]["seconds"]
        ratio = predicted / measured
        near += 1 / FACTOR <= ratio <= FACTOR
        times = f"{units.seconds(predicted):>11}{units.seconds(measured):>11}"
        print(f"{name:<22}{times}{ratio:>8.2f}", flush=True)
    print(f"{near} of {len(chosen)} are within a factor of {FACTOR}")
    raise SystemExit(int(near < SHARE * len(chosen)))


if __name__ == "__main__":
    main()
