"""Python's own arithmetic on numbers that are known only at run time.

Where Python would raise, or go on with a big integer or a complex number, a check fails, and Python
then makes the call. The bounds of integers make most checks for overflow unnecessary.
"""

from __future__ import annotations

import builtins
import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.frontend.arrays.dispatch import derived, ufunc_call
from saturate.frontend.control.branches import branch, choose
from saturate.frontend.state import bounds
from saturate.frontend.state.bounds import EXACT_FLOATS, INT64
from saturate.frontend.state.convert import operand
from saturate.frontend.state.recording import GuardedScalar, recording, refusal
from saturate.frontend.state.traced import (
    TOO_LARGE,
    Scalar,
    as_python,
    as_size,
    bounds_of,
    is_python_number,
    is_traced,
    settled,
    term_of,
)
from saturate.ir import checks, expr, scalar
from saturate.ir.builder import at_run_time, current
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr, Size
from saturate.ir.types import BOOL, F64, I64
from saturate.ir.value import Value, as_value, call_numpy

_ORDERINGS: dict[Any, Callable[[Any, Any], Size]] = {
    operator.ge: lambda a, b: a - b,
    operator.le: lambda a, b: b - a,
    operator.gt: lambda a, b: a - b - 1,
    operator.lt: lambda a, b: b - a - 1,
}
_RING = (
    *(operator.add, operator.sub, operator.mul, operator.lshift),
    *(operator.and_, operator.or_, operator.xor),
)
_SIZE_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
_COMPARISONS = (*_ORDERINGS, operator.eq, operator.ne)
_INEXACT = "an integer of more than 53 bits is divided, which compiled code would round twice"
_LEAST = -(2**63)  # the one int64 whose negation is none


def _is_size(x: Any) -> bool:
    return type(x) is Scalar and isinstance(x.source, Expr)


def _is_small(x: Any) -> bool:
    """Whether a constant or an argument may be taken as a size."""
    term = term_of(x)
    return term is not None and (not is_traced(x) or abs(term.example) < bounds.LARGEST_SIZE)


def _kind(x: Any) -> str:
    return (x.type.dtype if is_traced(x) else np.dtype(type(x))).kind


def _known(condition: Size) -> bool | None:
    if not at_run_time(condition):
        return expr.decide(condition)
    return expr.nonnegative(condition) or (False if expr.nonnegative(-condition - 1) else None)


def _on_sizes(op: Any, a: Any, b: Any) -> Any:
    """The result as an expression or as a decided comparison, or else None."""
    if not all(_kind(x) == "i" and (_is_size(x) or term_of(x)) for x in (a, b)):
        return None
    if not all(_is_size(x) or _is_small(x) for x in (a, b)):
        return None
    if op in _SIZE_ARITHMETIC or (op is operator.pow and not is_traced(b) and b in (0, 1, 2)):
        left, right = as_size(a, True), as_size(b, True)
        if op in (operator.floordiv, operator.mod) and not _known(right - 1):
            return None
        size = op(left, right)
        return as_python(size) if bounds.size_fits(size) else None
    if any(type(x) is Scalar and x.term for x in (a, b)):
        return None
    left, right = as_size(a), as_size(b)
    if op in _ORDERINGS:
        return _known(_ORDERINGS[op](left, right))
    if op in (operator.eq, operator.ne):
        above = _known(left - right)
        below = above is not False and _known(right - left)
        same = False if False in (above, below) else above and below
        return same if same is None or op is operator.eq else not same
    return None


def _check(condition: Value, error: type[Exception], message: str) -> None:
    if condition.constant is None or not condition.constant.array:
        checks.check(condition, error, message)


def _in_range(estimate: Value) -> Value:
    """Whether an integer, given in floating point, surely fits in int64."""
    return abs(estimate) < 2.0**63 - 4096


def _wrapping(op: Any, a: Any, b: Any) -> Scalar | None:
    """Integer arithmetic whose low 64 bits are right even if Python's result has more.

    Whether it has is checked only when the result is used, so a mask may discard the rest first.
    """
    masks = [n for n in (a, b) if type(n) is int and n >= 0]
    modulo = op is operator.mod and type(b) is int and b > 0 and b & (b - 1) == 0
    if (
        op not in _RING
        and not modulo
        or (op is operator.lshift and is_traced(b) and b.fits is not None)
    ):
        return None
    x, y = (as_value(n.source if is_traced(n) else n, I64) for n in (a, b))
    value = x & (b - 1) if modulo else op(x, y)
    limits = bounds.of_result(op, bounds_of(a), bounds_of(b))
    if modulo or (op is operator.and_ and masks):
        return Scalar(value.weakened(), None, limits)
    fits = [n.fits for n in (a, b) if is_traced(n) and n.fits is not None]
    if op is operator.lshift and bounds_of(b)[0] < 0:
        _check(y >= 0, ValueError, "negative shift count")
    if bounds.cannot_overflow(limits):
        pass
    elif op is operator.lshift:
        fits.append((value >> y) == x)
    elif op is operator.mul:
        fits.append(_in_range(x.astype(F64) * y.astype(F64)))
    elif op in (operator.add, operator.sub):
        fits.append((x ^ value) & (y ^ value if op is operator.add else x ^ y) >= 0)
    result = Scalar(value.weakened(), None, None if fits else limits)
    result.fits = functools.reduce(operator.and_, fits) if fits else None
    return result


def _is_no_error(result: Value, *arguments: Value) -> Value:
    """An error is a NaN that comes from no NaN, or an infinity from finite arguments."""
    nan = functools.reduce(operator.or_, (x != x for x in arguments))
    infinite = functools.reduce(operator.or_, (np.isinf(x) for x in arguments))
    return np.isfinite(result) | nan | (infinite & (result == result))


def _may_be(x: Any, n: int) -> bool:
    if not is_traced(x):
        return x == n
    return _kind(x) not in "bi" or bounds_of(x)[0] <= n <= bounds_of(x)[1]


def _is_exact(x: Any) -> bool:
    """Whether nothing is lost when the number is made a float."""
    return _kind(x) != "i" or bounds.within(bounds_of(x), EXACT_FLOATS)


def _compute(op: Any, ufunc: np.ufunc, a: Any, b: Any, in_floats: bool = False) -> Scalar:
    kinds = {_kind(a), _kind(b)}
    logical = kinds == {"b"} and op in (operator.and_, operator.or_, operator.xor)
    dtype = np.dtype(complex if "c" in kinds else F64 if "f" in kinds else BOOL if logical else I64)
    if dtype.kind == "c" and op in (*_ORDERINGS, operator.floordiv, operator.mod):
        raise refusal("complex numbers have no order")
    if op in _COMPARISONS and dtype != I64 and not (_is_exact(a) and _is_exact(b)):
        return Scalar(_compare_exactly(op, a, b, dtype).weakened())
    if op is operator.truediv and dtype == I64:  # Python divides first, and rounds once
        for n in (n for n in (a, b) if not _is_exact(n)):
            _check(abs(as_value(operand(n), F64)) < 2.0**53, UnsupportedError, _INEXACT)
    dtype = F64 if in_floats or (op is operator.truediv and dtype == I64) else dtype
    x, y = as_value(operand(a), dtype), as_value(operand(b), dtype)
    if op is operator.pow and dtype == F64 and (is_traced(b) or b == 0.5):
        # `np.power` would take a square root, whose results for -0.0 and -inf are not `pow`'s.
        value = np.float_power(x, y) if is_traced(b) else np.sqrt(x) + 0.0
    else:
        value = call_numpy(ufunc, x, y if is_traced(b) or op is not operator.pow else b)
    if op in (operator.truediv, operator.floordiv, operator.mod) and _may_be(b, 0):
        _check(y != 0, ZeroDivisionError, "division by zero")
    if op is operator.floordiv and dtype == I64 and _may_be(a, _LEAST) and _may_be(b, -1):
        _check((x != _LEAST) | (y != -1), UnsupportedError, TOO_LARGE)
    if op is operator.rshift and bounds_of(b)[0] < 0:
        _check(y >= 0, ValueError, "negative shift count")
    if op in (operator.truediv, operator.pow) and dtype.kind == "c":
        finite = np.isfinite(value) & np.isfinite(x) & np.isfinite(y)
        _check(finite, UnsupportedError, "Python has its own rules for complex infinities")
    if op is operator.pow and dtype == F64:
        # Zero to a negative power, an overflow and a complex result all look like this.
        _check(_is_no_error(value, x, y), UnsupportedError, "a power is not a finite real number")
    if value.dtype != I64:
        return Scalar(value.weakened())
    limits = bounds.of_result(op, bounds_of(a), bounds_of(b))
    if op is operator.pow and not bounds.cannot_overflow(limits):
        _check(_in_range(x.astype(F64) ** (y if is_traced(b) else b)), UnsupportedError, TOO_LARGE)
    return Scalar(value.weakened(), None, limits if bounds.within(limits, INT64) else None)


def _compare_exactly(op: Any, a: Any, b: Any, dtype: np.dtype) -> Value:
    """Python compares an integer with a float without rounding it."""
    x, y = as_value(operand(a), dtype), as_value(operand(b), dtype)
    whole, other = (a, b) if _kind(a) == "i" else (b, a)
    if not is_traced(other) and not 2.0**53 <= abs(other) <= 2.0**63:
        return op(x, y)
    exact, rounded = as_value(operand(whole), I64), (x if whole is a else y).real
    # Rounding keeps the order, so only a tie can mislead. Then what was rounded away decides.
    lost = scalar.select(rounded < 2.0**63, exact - rounded.astype(I64), -1)
    return scalar.select(x == y, op(lost, 0) if whole is a else op(0, lost), op(x, y))


def _integer_power(a: Any, b: Any) -> Any:
    """It is a float if the exponent is negative."""
    exponent = b
    if is_traced(b):  # within the arm for integers, it is not negative
        exponent = Scalar(np.maximum(b.read().astype(I64), 0).weakened(), None, bounds_of(b))
    low, high = bounds_of(b)
    return branch(
        b < 0 if low < 0 <= high else high < 0,
        lambda: _compute(operator.pow, np.power, a, b, in_floats=True),
        lambda: _compute(operator.pow, np.power, a, exponent if low < 0 else b),
    )


def _term(fn: Callable[..., Any], operands: Any) -> GuardedScalar | None:
    """Like `derived`. An error here is the plain function's, in calls that raise it too."""
    try:
        return derived(fn, operands)
    except (ArithmeticError, TypeError, ValueError) as error:
        same = derived(functools.partial(_raises, type(error), error.args, fn), operands)
        assert same
        recording().decide(same)
        recording().numpy_error = error
        raise


def _raises(kind: type, args: tuple[Any, ...], fn: Callable[..., Any], *numbers: Any) -> bool:
    try:
        fn(*numbers)
    except (ArithmeticError, TypeError, ValueError) as error:
        return type(error) is kind and error.args == args
    return False


def _constant(term: GuardedScalar | None) -> bool:
    """Whether a result is to be taken as a constant, as it must if no int64 could hold it."""
    return term is not None and (
        term.reads <= recording().pinned or np.asarray(term.example).dtype.kind in "uO"
    )


def _finished(
    term: GuardedScalar | None, compute: Callable[[], Value], limits: bounds.Bounds | None = None
) -> Any:
    if term and _constant(term):
        return recording().pin(term)
    return Scalar(compute().weakened(), term, limits)


def binary(op: Any, ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """An operator on two Python numbers, of which at least one is traced."""
    a, b = settled(a), settled(b)
    if (_is_size(a) or _is_size(b)) and (found := _on_sizes(op, a, b)) is not None:
        return found
    if op is operator.pow and _kind(b) == "i" and is_traced(b) and b.term:
        b = b if b.term.reads & recording().varying and b >= 0 else b.concrete()
    term, kinds = _term(op, (a, b)), {_kind(a), _kind(b)}
    big = any(type(x) is int and not -(2**63) <= x < 2**63 for x in (a, b)) and (
        kinds <= set("bi") or op in _COMPARISONS
    )
    if term and (big or _constant(term) or (type(term.example) is complex and "c" not in kinds)):
        return recording().pin(term)
    if big:
        raise refusal("arithmetic on a Python integer of more than 64 bits is not supported")
    if "i" in kinds and kinds <= set("bi") and (found := _wrapping(op, a, b)) is not None:
        found.term = term
        return found
    integral = op is operator.pow and kinds <= set("bi")
    if integral and not term:
        return _integer_power(a, b)
    found = _compute(op, ufunc, a, b, integral and bool(b < 0))
    found.term = term
    return found


def unary(op: Any, ufunc: np.ufunc, x: Scalar) -> Any:
    if isinstance(x.source, Expr):
        size = x.source
        return as_python(
            expr.maximum(size, -size)
            if op is abs
            else {operator.neg: -size, operator.pos: size}.get(op, -size - 1)
        )
    value = x.read().astype(I64) if x.type.dtype == BOOL else x.read()
    term, limits = _term(op, (x,)), None
    if _kind(x) in "bi":
        ends = [op(end) for end in bounds_of(x)]
        limits = 0 if op is abs else min(ends), min(max(ends), INT64[1])
        if op in (abs, operator.neg) and _may_be(x, _LEAST) and not _constant(term):
            _check(value != _LEAST, UnsupportedError, TOO_LARGE)
    if op is abs and _kind(x) == "c":
        _check(
            np.isfinite(abs(value)) | ~np.isfinite(value), OverflowError, "absolute value too large"
        )
    return _finished(term, lambda: call_numpy(ufunc, value), limits)


def as_number(kind: type, x: Any) -> Any:
    """`bool`, `int`, `float` or `complex` of a traced scalar."""
    if x.type.shape:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    if x.__class__ is kind:
        return x
    if _kind(x) == "c" and kind in (int, float):
        raise refusal(f"{kind.__name__}() of a complex number is not supported")

    def compute() -> Value:
        value = x.read()
        if kind is int and _kind(x) == "f":
            _check(value == value, ValueError, "cannot convert float NaN to integer")
        if kind is int and (_kind(x) == "f" or value.dtype == np.uint64):
            _check(_in_range(value.astype(F64)), UnsupportedError, TOO_LARGE)
        return scalar.cast(value, kind)

    whole = kind is int and _kind(x) in "biu" and type(x) is Scalar and x.type.dtype != np.uint64
    return _finished(_term(kind, (x,)), compute, bounds_of(x) if whole else None)


def pair(real: Any, imag: Any) -> Any:
    """`complex(real, imag)`."""
    parts = [as_value(operand(x), F64) for x in (real, imag)]
    return _finished(_term(complex, (real, imag)), lambda: scalar.make_complex(*parts))


def rounded(ufunc: np.ufunc, x: Any) -> Any:
    """`round`, `math.floor` and the like, which give integers."""
    if not is_python_number(x) and x.type.dtype != F64:
        # NumPy's other scalars have only `__round__`, and its booleans not even that.
        if ufunc is np.trunc or (ufunc is np.rint and _kind(x) == "b"):
            raise refusal(f"NumPy's {x.type.dtype} cannot be rounded in this way")
        x = x if ufunc is np.rint else as_number(float, x)
    if _kind(x) in "biu":
        return as_number(int, x)
    if _kind(x) == "c" or type(x) is not Scalar:
        raise refusal("only a real scalar can be rounded to an integer")
    return as_number(int, ufunc_call(ufunc, x))


def _math(fn: Any, ufunc: Any, error: type[Exception] | None, *args: Any) -> Any:
    if not any(map(is_traced, args)):
        return fn(*args)

    def compute() -> Value:
        if any(is_traced(x) and (x.type.shape or _kind(x) == "c") for x in args):
            raise TypeError("must be real number, not an array or a complex number")
        values = [as_value(operand(x), F64) for x in args]
        if len(values) != getattr(ufunc, "nin", len(values)):
            raise refusal(f"math.{fn.__name__} is given the wrong number of arguments")
        value = ufunc(*values)
        message = "math range error" if error is OverflowError else "math domain error"
        if fn is math.sqrt:
            _check(~(values[0] < 0), ValueError, message)
        elif error:
            _check(_is_no_error(value, *values), error, message)
        return value

    return _finished(_term(fn, args), compute)


def _log(x: Any, base: Any = None) -> Any:
    natural = functools.partial(_math, math.log, np.log, ValueError)
    if base is None or not (is_traced(x) or is_traced(base)):
        return natural(x) if base is None else math.log(x, base)
    return natural(x) / natural(base)


def _cmath(fn: Any, ufunc: Any, error: type[Exception], z: Any, *rest: Any) -> Any:
    if rest or not is_traced(z):
        return fn(z, *rest)

    def compute() -> Value:
        given = as_number(complex, z).read()
        value = ufunc(given)
        message = "math range error" if error is OverflowError else "math domain error"
        _check(np.isfinite(value) & np.isfinite(given), error, message)
        return value

    return _finished(_term(fn, (z,)), compute)


def _op(name: str) -> Callable[..., Value]:
    return lambda x: current().emit(name, [x], {})[0]


def _hypot(*values: Value) -> Value:
    return functools.reduce(np.hypot, values[1:], abs(values[0]))


PLAIN = {
    **{name: name for name in ("tanh", "cbrt", "fabs", "copysign")},
    **{name: name for name in ("isnan", "isinf", "isfinite", "degrees", "radians")},
    **{"atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh"},
}
PARTIAL = {
    **{name: name for name in ("sqrt", "sin", "cos", "tan", "log2", "log10", "log1p", "fmod")},
    **{
        "asin": "arcsin",
        "acos": "arccos",
        "acosh": "arccosh",
        "atanh": "arctanh",
        "pow": "float_power",
    },
}
GROWING = {name: name for name in ("exp", "exp2", "expm1", "sinh", "cosh")}


def _rounding(fn: Any, ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda x: rounded(ufunc, x) if is_traced(x) else fn(x)


MATH: dict[Any, Callable[..., Any]] = {
    **{
        getattr(math, name): functools.partial(_math, getattr(math, name), getattr(np, ours), error)
        for names, error in ((PLAIN, None), (PARTIAL, ValueError), (GROWING, OverflowError))
        for name, ours in names.items()
    },
    **{fn: functools.partial(_math, fn, _op(fn.__name__), None) for fn in (math.erf, math.erfc)},
    **{fn: _rounding(fn, getattr(np, fn.__name__)) for fn in (math.floor, math.ceil, math.trunc)},
    math.hypot: functools.partial(_math, math.hypot, _hypot, None),
    math.log: _log,
    **{
        getattr(cmath, name): functools.partial(
            _cmath, getattr(cmath, name), getattr(np, name), OverflowError
        )
        for name in ("exp", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    cmath.log: functools.partial(_cmath, cmath.log, np.log, ValueError),
    cmath.phase: functools.partial(_cmath, cmath.phase, np.angle, ValueError),
}


def extreme(fn: Any, a: Any, b: Any) -> Any:
    """Python's `min` or `max` of two things: the first, unless the second beats it."""
    a, b = settled(a), settled(b)
    numbers = is_python_number(a) and is_python_number(b) and _kind(a) == _kind(b)
    if (
        numbers
        and (_is_size(a) or _is_size(b))
        and all(_is_size(x) or _is_small(x) for x in (a, b))
    ):
        left, right = as_size(a, True), as_size(b, True)
        if (ordered := _known(right - left)) is not None:
            return a if ordered == (fn is builtins.min) else b
        return as_python((expr.minimum if fn is builtins.min else expr.maximum)(left, right))
    beats = b < a if fn is builtins.min else b > a
    if numbers and is_traced(beats):
        values, limits = [as_value(operand(x)) for x in (b, a)], None
        if _kind(a) == "i":
            low, high = map(fn, bounds_of(a), bounds_of(b))
            limits = low, high
        return _finished(_term(fn, (a, b)), lambda: scalar.select(beats.read(), *values), limits)
    return choose(beats, b, a)
