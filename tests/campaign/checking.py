"""Holds the interpreter and compiled code against NumPy on one generated program."""

import contextvars
import re
import traceback
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np

import saturate
from saturate.compiler import compile_program
from saturate.ir.expr import hint
from saturate.ir.simplify import walk
from tests.campaign.cases import Unusable
from tests.compiling import CRAMPED, HOST, NARROW, WIDE
from tests.guarded import guard_pages, with_copied_constants

MACHINES = {"host": HOST, "cramped": CRAMPED, "wide": WIDE, "narrow": NARROW}

# What saturate refuses by design, as patterns on the message, the source and then the stack.
LIMITS = (
    # Whether two arrays are the same memory would be known only at run time.
    "may or may not change",
    "that two names may share",
    # A size that is known only at run time does not broadcast.
    r"could not broadcast an array of shape \([^)]*n\d",
    r"whether .* is known only at run time[\s\S]* in broadcast",
    # Nor does a mask that turns out to be empty fit an axis of any size, as it does in NumPy.
    r":\d+: boolean index did not match",
    # Nor can such a size decide a rank, or which operand of a convolution is the longer.
    r"whether .* is known only at run time[\s\S]*np\.(squeeze|convolve)",
    # A length without a bound leaves no room to reserve, so it cannot differ between paths.
    r"\[n\d+\] on (one path|another)[\s\S]*np\.bincount",
    # NumPy lets the `out` of a product leave out a leading axis of size 1.
    r"matmul is not supported .*(\(1,|size 1 )[\s\S]*out=",
)


class WrongType(AssertionError):
    pass


@np.errstate(all="ignore")
def _near(case, call, got, wanted, unit):
    """Where a rounded value is within its ULPs of NumPy's, or else of the true one."""
    ulps = case.rounding[-1 if case.numerics == "fast" else -2]
    allowed = ulps * (unit + np.finfo(wanted.dtype).smallest_subnormal)
    near = abs(got.astype(np.float64) - wanted) <= allowed
    if ulps and not near.all():
        near |= abs(got - case.precise(call)) <= allowed
    return near & np.isfinite(wanted)


def _compare(case, call, who, got, arguments, expected):
    (*wanted,), wanted_arguments = expected
    epsilon, magnitude = (wanted.pop(), wanted.pop()) if case.rounding else (None, None)
    assert len(got) == len(wanted), f"{who}: {len(got)} results, not {len(wanted)}"
    for at, (a, b) in enumerate(zip([*got, *arguments], wanted + wanted_arguments, strict=True)):
        where = f"{who}, " + (f"result {at}" if at < len(got) else f"x{at - len(got)} afterwards")
        a, b = np.asarray(a), np.asarray(b)
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            raise WrongType(f"{where}: {a.dtype}{a.shape}, not {b.dtype}{b.shape}")
        if case.rounding and at == len(got) - 1:
            a = np.where(_near(case, call, a, b, epsilon * np.float64(magnitude)), b, a)
        if a.tobytes() != b.tobytes():
            np.testing.assert_array_equal(a, b, err_msg=where)


def _interpret(case, function, expected):
    arguments = case.arguments(0)
    if any(text.startswith("x0") for text in case.inputs):
        return  # the inputs of a Program do not overlap
    program = saturate.trace(function, *arguments)
    counts = [op.attrs["count"] for op in walk(program) if op.name == "loop"]
    if any(n is not None and hint(n) > 2000 for n in counts):
        return  # a product of complex numbers, say, which would take minutes
    got = program.run(*[x for x in arguments if type(x) is not bool])  # a flag is no input
    if case.rounding and re.search("sum|mean|var|@", case.rounding[0]):
        # It sums with NumPy's loops, which add term by term in layouts that they do not favour.
        case = replace(case, rounding=(*case.rounding[:3], *(256 * n for n in case.rounding[3:])))
    got = () if got is None else got if isinstance(got, tuple) else (got,)
    _compare(case, 0, "the interpreter", got, arguments, expected)


def _well_typed(case, call):
    return all(case.well_typed(call, at) for at in range(len(case.statements)))


def _compiled(case, function):
    dynamic = {
        i: {axis: f"s{i}_{axis}" for axis in range(x.ndim)}
        for i, x in enumerate(case.arguments(0))
        if isinstance(x, np.ndarray)
    }
    return saturate.optimize(
        function,
        numerics=case.numerics,
        threads=case.threads,
        dynamic=dynamic if case.symbolic else False,
        fallback=False,
        cache=False,
    )


def _compile_program(program, options):
    """Only the constants that are kept get guards: a search makes more than Linux can map."""
    binary = contextvars.Context().run(compile_program, program, options)  # NumPy's own allocator
    return with_copied_constants(binary)


@mock.patch("saturate.compiler.compile_program", _compile_program)
def _call(case, fast, call, expected):
    who, machine = f"compiled call {call}", MACHINES[case.machine]
    planned = mock.patch("saturate.compiler.host_machine", lambda n: replace(machine, threads=n))
    # The first run compiles and takes Python's path, and the second takes the native one.
    for at_end in True, False:
        with warnings.catch_warnings(), guard_pages(at_end), planned:
            warnings.filterwarnings("ignore", ".* is specialized on sizes")
            arguments = case.arguments(call)
            got = fast(*arguments)
        _compare(case, call, who, got, arguments, expected)
        kinds = [[type(x) for x in results[: len(got)]] for results in (got, expected[0])]
        if kinds[0] != kinds[1]:
            raise WrongType(f"{who}: types {kinds[0]}, not {kinds[1]}")


def check(case):
    """Whether every call compiled. Raises on a wrong result, and on a refusal without excuse."""
    function = case.function(*case.rounding[:1])
    fast = _compiled(case, function)
    for call in range(len(case.sizes)):
        try:
            expected = case.expected(call, *case.measures)
        except (Unusable, ArithmeticError, AttributeError, IndexError, ValueError, TypeError):
            continue  # the generator has tried only the first call's sizes
        try:
            _call(case, fast, call, expected)
            if call == 0:
                with np.errstate(all="ignore"):
                    _interpret(case, function, expected)
        except WrongType:
            # A sum that starts as 0.0 has its terms' type even if the loop turns out to be empty.
            if call == 0 or _well_typed(case, call):
                raise
        except (saturate.UnsupportedError, IndexError, ValueError) as error:
            stack = "".join(f" in {f.name}" for f in traceback.extract_tb(error.__traceback__))
            if re.search("|".join(LIMITS), f"{error}\n{case.source()}{stack}"):
                return False
            if isinstance(error, saturate.UnsupportedError) and not _well_typed(case, call):
                return False
            raise
    return True


def failure(case):
    try:
        check(case)
    except Exception as error:
        return error
    return None


def _smaller(case):
    if case.rounding:
        yield replace(case, rounding=())
    for field in "results", "statements":
        items = getattr(case, field)
        for at in reversed(range(len(items))):
            yield replace(case, **{field: items[:at] + items[at + 1 :]})


def _defined(case):
    try:
        case.expected(0, *case.measures)
    except Exception:
        return False
    return _well_typed(case, 0)


def shrunk(case, error):
    """The case without the statements and results that its failure does not need."""
    for smaller in filter(_defined, _smaller(case)):
        if type(found := failure(smaller)) is type(error):
            return shrunk(smaller, found)
    return case, error
