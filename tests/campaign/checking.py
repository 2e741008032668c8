"""Holds `saturate.optimize` against the plain function on one generated program."""

import functools
import re
import sys

import numpy as np

import saturate
from tests.campaign.comparing import Mismatch, same, same_error
from tests.campaign.conditioning import accurate
from tests.campaign.machines import guarded_on
from tests.campaign.observing import Session, plainly

# Each call is made twice, with a guard page after each array and then before it. The first may
# compile and takes Python's path, and the second takes the native one.
REPEATS = 2
MATH_ULPS = 8  # a math function has 4, and NumPy's own has as many


def _near_math(got, wanted):
    limits = np.finfo(wanted.dtype)
    allowed = MATH_ULPS * (limits.eps * abs(wanted) + limits.smallest_subnormal)
    return np.isfinite(wanted) & (abs(got - wanted) <= allowed)


def _near_last(case, step, got, wanted):
    """Where a rounded value is within its ULPs of NumPy's, or else of the true one."""

    def results(*last):
        return list(plainly(case, *last, repeats=REPEATS, vet=False))[step].results

    *_, magnitude, epsilon = results(*case.measures)
    ulps = case.rounding[-1 if case.numerics == "fast" else -2]
    allowed = ulps * (epsilon * np.float64(magnitude) + np.finfo(wanted.dtype).smallest_subnormal)
    near = abs(got.astype(np.float64) - wanted) <= allowed
    if ulps and not near.all():  # NumPy's own sums along outer axes are coarse
        precise = re.sub(r"\b[xv]\d+", r"(\g<0> * np.longdouble(1))", case.rounding[0])
        near |= abs(got - results(precise)[-1]) <= allowed
    return near & np.isfinite(wanted)


def _nearness(case, step, name, arguments):
    """How a result may differ from the plain function's, if it may."""
    if case.conditioning == "reordered":
        return lambda got, _: accurate(case.module()["program"], arguments, got)
    if name == "the last value":
        return functools.partial(_near_last, case, step)
    return _near_math if re.fullmatch(r"r\d+", name) else None


def _compare(case, step, got, wanted):
    who = f"call {step // REPEATS}" + " repeated" * (step % REPEATS)
    same_error(who, got.error, wanted.error)
    if wanted.error is None:
        if type(got.results) is not tuple or len(got.results) != len(wanted.results):
            raise Mismatch("results", who, got.results, wanted.results)
        names = [*case.results, *["the last value"] * bool(case.rounding)]
        for name, a, b in zip(names, got.results, wanted.results, strict=True):
            near = _nearness(case, step, name, wanted.arguments)
            same(f"{who}, {name}", a, b, near, signed=case.conditioning == "elementwise")
    for at, (a, b) in enumerate(zip(got.arguments, wanted.arguments, strict=True)):
        same(f"{who}, x{at} afterwards", a, b)
    same(f"{who}, output", got.output, wanted.output)
    same(f"{who}, warnings", got.warnings, wanted.warnings)
    for name, state in wanted.objects.items():
        same(f"{who}, {name} afterwards", got.objects[name], state)


def _optimized(session):
    case = session.case
    dynamic = case.symbolic and {
        i: {axis: f"s{i}_{axis}" for axis in range(x.ndim)}
        for i, x in enumerate(case.arguments(0, session.module))
        if isinstance(x, np.ndarray)
    }
    return saturate.optimize(
        session.function, numerics=case.numerics, threads=case.threads, dynamic=dynamic, cache=False
    )


def _noting_python(fast, file, ran, *arguments):
    """Calls `fast`, and adds to `ran` if Python runs the program, or a copy made of its source."""

    def note(frame, event, _):
        if event == "call" and (frame.f_code.co_filename, frame.f_code.co_name) == (
            file,
            "program",
        ):
            ran.append(frame.f_code)

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        return fast(*arguments)
    finally:
        sys.setprofile(before)


def check(case):
    """For each call, whether compiled code made it alone. Raises Mismatch, or Unusable."""
    expected, compiled = list(plainly(case, *case.rounding[:1], repeats=REPEATS)), []
    with Session(case, *case.rounding[:1]) as session:
        fast, file = _optimized(session), session.function.__code__.co_filename
        for call in range(len(case.sizes)):
            session.change(call)
            ran = []
            noting = functools.partial(_noting_python, fast, file, ran)
            for step, function in enumerate([fast, noting], call * REPEATS):
                with guarded_on(case.machine, at_end=function is fast):
                    got = session.observe(call, function)
                _compare(case, step, got, expected[step])
            compiled.append(fast.compilations > 0 and not ran)
    return compiled
