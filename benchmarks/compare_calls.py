"""Time whole calls, effects and all, beside plain Python and Numba.

    python compare_calls.py SUITE.py [--json FILE] [NAME ...]

Each call gets fresh arguments and freshly seeded global generators. saturate must leave what
Python leaves: the results, the arguments, what was printed, and the generators' states. Numba is
a peer, on one thread and on all, wherever it compiles the same source. A row falls short if it
is under its case's `least` speedup over Python, or under 0.9x of Numba. saturate has its default
settings, with `fallback=False` in a suite that sets MUST_COMPILE.
"""

import contextlib
import inspect
import io
import random
import statistics
import sys
import time
import warnings

from compare import ROUND_SECONDS, ROUNDS, SPIN_DOWN_SECONDS, load_suite  # isort: skip

import numba
import numpy as np
from table import Table, arguments, save, speedup, verdict

import saturate


def called(fn, build):
    """The seconds that one call takes, and all that it leaves behind."""
    args = build(np.random.default_rng(0))
    np.random.seed(1), random.seed(1)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        start = time.perf_counter()
        result = fn(*args)
        seconds = time.perf_counter() - start
    draws = np.random.standard_normal(), np.random.random(), random.gauss(0, 1), random.random()
    return seconds, [result, args, printed.getvalue(), draws]


def same(got, want):
    assert type(got) is type(want), f"{type(got).__name__} for {type(want).__name__}"
    if isinstance(want, np.random.Generator):
        assert got.bit_generator.state == want.bit_generator.state, "the generator's state differs"
    elif isinstance(want, dict):
        same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        for g, w in zip(got, want, strict=True):
            same(g, w)
    elif hasattr(want, "toarray"):
        assert (got != want).nnz == 0
    elif hasattr(want, "to_numpy"):
        same([got.to_numpy(), list(got.index)], [want.to_numpy(), list(want.index)])
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        if want.dtype.kind in "fc":
            share = 2e-4 if np.finfo(want.dtype).bits == 32 else 1e-8
            atol = share * np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
    elif hasattr(want, "__dict__") and not inspect.isroutine(want):
        same(vars(got), vars(want))
    else:
        assert got == want, f"{got!r} for {want!r}"


def median_seconds(fn, build):
    time.sleep(SPIN_DOWN_SECONDS)
    samples, deadline = [], time.perf_counter() + ROUND_SECONDS
    while not samples or time.perf_counter() < deadline:
        samples.append(called(fn, build)[0])
    return statistics.median(samples)


def measure(fn, build, fallback):
    seconds, want = called(fn, build)
    row = {"seconds": {"python": seconds}, "first_call": {}, "left_out": {}}
    source = getattr(fn, "py_func", fn)
    engines = {"numba-1": numba.njit(source), "numba": numba.njit(source, parallel=True)}
    engines["saturate"] = saturate.optimize(fn, cache=False, fallback=fallback)
    for name, engine in list(engines.items()):
        try:
            if name == "numba" and ("numba-1" not in engines or hasattr(fn, "crashes_numba")):
                raise TypeError("not tried on threads")
            row["first_call"][name], got = called(engine, build)
            if name == "saturate":
                same(got, want)
                same(called(engine, build)[1], want)
        except Exception as error:
            row["left_out"][name] = " ".join(f"{type(error).__name__}: {error}".split())[:120]
            del engines[name]
    if seconds < 0.2 or not {"numba-1", "numba"} & set(engines):
        engines["python"] = fn
    for _ in range(ROUNDS):
        for name, engine in engines.items():
            row["seconds"][name] = min(
                median_seconds(engine, build), row["seconds"].get(name, np.inf)
            )
    return row


def main():
    options = arguments(__doc__).parse_intermixed_args()
    warnings.simplefilter("ignore")
    table = Table(["python", "numba-1", "numba", "saturate"], "vs fastest peer, first call", 24)
    rows, short = {}, []
    suite = load_suite(options.suite)
    for name, (fn, build, least) in suite.CASES.items():
        if options.only and name not in options.only:
            continue
        row = rows[name] = measure(fn, build, not hasattr(suite, "MUST_COMPILE"))
        ratio, seconds = speedup(row), row["seconds"]
        if not ratio or ratio < 0.9 or seconds["python"] < least * seconds["saturate"]:
            short.append(name)
        table.row(name, seconds, verdict(row))
    save(rows, options.json)
    ratios = [r for r in map(speedup, rows.values()) if r]
    mean = statistics.geometric_mean(ratios) if ratios else 0
    print(
        f"geometric mean {mean:.2f}x; {len(rows) - len(short)} of {len(rows)} hold; short:", *short
    )
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
