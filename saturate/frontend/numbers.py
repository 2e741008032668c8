"""Python's own arithmetic on numbers that are known only at run time.

Where Python would raise, so does the program. Where Python would go on with a big integer or a
complex number, the program raises OverflowError.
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

from saturate.frontend.convert import operand
from saturate.frontend.dispatch import derived, ufunc_call
from saturate.frontend.recording import Term, recording, refusal
from saturate.frontend.traced import (
    TOO_LARGE,
    Scalar,
    as_python,
    as_size,
    is_python_number,
    is_traced,
    settled,
    term_of,
)
from saturate.ir import control, expr, scalar
from saturate.ir.builder import current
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
_LEAST = -(2**63)  # the one int64 whose negation is none


def _is_size(x: Any) -> bool:
    return type(x) is Scalar and isinstance(x.source, Expr)


def _kind(x: Any) -> str:
    return (x.type.dtype if is_traced(x) else np.dtype(type(x))).kind


def _known(condition: Size) -> bool | None:
    if expr.variables(condition) <= current().root.argument_symbols:
        return expr.decide(condition)
    return expr.nonnegative(condition) or (False if expr.nonnegative(-condition - 1) else None)


def _on_sizes(op: Any, a: Any, b: Any) -> Any:
    """The result as an expression or as a decided comparison, or else None."""
    if not all(_kind(x) == "i" and (_is_size(x) or term_of(x)) for x in (a, b)):
        return None
    if op in _SIZE_ARITHMETIC or (op is operator.pow and not is_traced(b) and b in (0, 1, 2)):
        left, right = as_size(a, True), as_size(b, True)
        if op in (operator.floordiv, operator.mod) and not _known(right - 1):
            return None
        size = op(left, right)
        # Array sizes have no stated bound; memory keeps them small, unless they are scaled up.
        ends = [*expr.limits(size), *(c << 24 for _, c in expr.terms_of(size))]
        return as_python(size) if all(end is None or abs(end) < 2**63 for end in ends) else None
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
        control.check(condition, error, message)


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
    if modulo or (op is operator.and_ and masks):
        return Scalar(value.weakened())
    fits = [n.fits for n in (a, b) if is_traced(n) and n.fits is not None]
    # Counting in small steps cannot leave the range in any time that a program runs.
    counting = any(not is_traced(n) and abs(n) < 1 << 16 for n in (a, b))
    if op is operator.lshift:
        if is_traced(b) or b < 0:
            _check(y >= 0, ValueError, "negative shift count")
        fits.append((value >> y) == x)
    elif op is operator.mul:
        fits.append(_in_range(x.astype(F64) * y.astype(F64)))
    elif op in (operator.add, operator.sub) and not counting:
        fits.append((x ^ value) & (y ^ value if op is operator.add else x ^ y) >= 0)
    result = Scalar(value.weakened())
    result.fits = functools.reduce(operator.and_, fits) if fits else None
    return result


def _compute(op: Any, ufunc: np.ufunc, a: Any, b: Any) -> Value:
    kinds = {_kind(a), _kind(b)}
    logical = kinds == {"b"} and op in (operator.and_, operator.or_, operator.xor)
    dtype = np.dtype(complex if "c" in kinds else F64 if "f" in kinds else BOOL if logical else I64)
    negative_power = op is operator.pow and dtype == I64 and not is_traced(b) and b < 0
    dtype = F64 if negative_power or (op is operator.truediv and dtype == I64) else dtype
    x, y = as_value(operand(a), dtype), as_value(operand(b), dtype)
    value = call_numpy(ufunc, x, y if is_traced(b) or op is not operator.pow else b)
    if op in (operator.truediv, operator.floordiv, operator.mod) and (is_traced(b) or not b):
        _check(y != 0, ZeroDivisionError, "division by zero")
    if op is operator.floordiv and dtype == I64 and (is_traced(b) or b == -1):
        _check((x != _LEAST) | (y != -1), OverflowError, TOO_LARGE)
    if op is operator.rshift and (is_traced(b) or b < 0):
        _check(y >= 0, ValueError, "negative shift count")
    if op is not operator.pow:
        return value
    if is_traced(b) or b.real < 0:
        _check((x != 0) | ~(y.real < 0), ZeroDivisionError, "zero to a negative power")
    if dtype == F64 and (is_traced(b) or b % 1):
        real = "a Python power came out complex, which compiled code cannot follow"
        _check(~(x < 0) | ~(np.floor(y) < y), OverflowError, real)
    if dtype == I64:
        _check(y >= 0, OverflowError, "a negative power of an integer is not an integer")
        _check(_in_range(x.astype(F64) ** (y if is_traced(b) else b)), OverflowError, TOO_LARGE)
    return value


def _term(fn: Callable[..., Any], operands: Any) -> Term | None:
    """Like `derived`. An error here is the error of the plain function."""
    try:
        return derived(fn, operands)
    except (ArithmeticError, TypeError, ValueError) as error:
        recording().numpy_error = error
        raise


def _constant(term: Term | None) -> bool:
    """Whether a result is to be taken as a constant, as it must if no int64 could hold it."""
    return term is not None and (
        term.reads <= recording().pinned or np.asarray(term.example).dtype.kind in "uO"
    )


def _finished(term: Term | None, compute: Callable[[], Value]) -> Any:
    if term and _constant(term):
        return recording().pin(term)
    return Scalar(compute().weakened(), term)


def binary(op: Any, ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """An operator on two Python numbers, of which at least one is traced."""
    a, b = settled(a), settled(b)
    if (_is_size(a) or _is_size(b)) and (found := _on_sizes(op, a, b)) is not None:
        return found
    if op is operator.pow and _kind(b) == "i" and is_traced(b) and b.term:
        b = b if b.term.reads & recording().varying and b >= 0 else b.concrete()
    term, kinds = _term(op, (a, b)), {_kind(a), _kind(b)}
    big = kinds <= set("bi") and any(type(x) is int and not -(2**63) <= x < 2**63 for x in (a, b))
    if term and (big or _constant(term) or (type(term.example) is complex and "c" not in kinds)):
        return recording().pin(term)
    if big:
        raise refusal("arithmetic on a Python integer of more than 64 bits is not supported")
    if "i" in kinds and kinds <= set("bi") and (found := _wrapping(op, a, b)) is not None:
        found.term = term
        return found
    return Scalar(_compute(op, ufunc, a, b).weakened(), term)


def unary(op: Any, ufunc: np.ufunc, x: Scalar) -> Any:
    if isinstance(x.source, Expr):
        size = x.source
        return as_python(
            expr.maximum(size, -size)
            if op is abs
            else {operator.neg: -size, operator.pos: size}.get(op, -size - 1)
        )
    value = x.read().astype(I64) if x.type.dtype == BOOL else x.read()
    if op in (abs, operator.neg) and x.type.dtype == I64 and not x.term:
        _check(value != _LEAST, OverflowError, TOO_LARGE)
    return _finished(_term(op, (x,)), lambda: call_numpy(ufunc, value))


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
            _check(_in_range(value.astype(F64)), OverflowError, TOO_LARGE)
        return scalar.cast(value, kind)

    return _finished(_term(kind, (x,)), compute)


def pair(real: Any, imag: Any) -> Any:
    """`complex(real, imag)`."""
    parts = [as_value(operand(x), F64) for x in (real, imag)]
    return _finished(_term(complex, (real, imag)), lambda: scalar.make_complex(*parts))


def rounded(ufunc: np.ufunc, x: Any) -> Any:
    """`round`, `math.floor` and the like, which give integers."""
    if _kind(x) in "biu":
        return as_number(int, x)
    return as_number(int, ufunc_call(ufunc, x))


def _math(fn: Any, ufunc: Any, error: type[Exception] | None, *args: Any) -> Any:
    if not any(map(is_traced, args)):
        return fn(*args)

    def compute() -> Value:
        if any(is_traced(x) and (x.type.shape or _kind(x) == "c") for x in args):
            raise TypeError("must be real number, not an array or a complex number")
        values = [as_value(operand(x), F64) for x in args]
        value = ufunc(*values)
        message = "math range error" if error is OverflowError else "math domain error"
        if fn is math.sqrt:
            _check(~(values[0] < 0), ValueError, message)
        elif error:
            odd = functools.reduce(operator.or_, (~np.isfinite(x) for x in values))
            _check(np.isfinite(value) | odd, error, message)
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
        _check(np.isfinite(value) | ~np.isfinite(given), error, message)
        return value

    return _finished(_term(fn, (z,)), compute)


def _op(name: str) -> Callable[..., Value]:
    return lambda x: current().emit(name, [x], {})[0]


def _hypot(*values: Value) -> Value:
    return functools.reduce(np.hypot, values[1:], abs(values[0]))


_PLAIN = {
    **{name: name for name in ("sin", "cos", "tan", "tanh", "cbrt", "fabs", "copysign")},
    **{name: name for name in ("isnan", "isinf", "isfinite", "degrees", "radians")},
    **{"atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh"},
}
_PARTIAL = {
    **{name: name for name in ("sqrt", "log2", "log10", "log1p", "fmod")},
    **{"asin": "arcsin", "acos": "arccos", "acosh": "arccosh", "atanh": "arctanh", "pow": "power"},
}
_GROWING = {name: name for name in ("exp", "exp2", "expm1", "sinh", "cosh")}


def _rounding(fn: Any, ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda x: rounded(ufunc, x) if is_traced(x) else fn(x)


MATH: dict[Any, Callable[..., Any]] = {
    **{
        getattr(math, name): functools.partial(_math, getattr(math, name), getattr(np, ours), error)
        for names, error in ((_PLAIN, None), (_PARTIAL, ValueError), (_GROWING, OverflowError))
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


def extreme(fn: Any, a: Any, b: Any, choose: Callable[[Any, Any, Any], Any]) -> Any:
    """Python's `min` or `max` of two things: the first, unless the second beats it."""
    a, b = settled(a), settled(b)
    numbers = is_python_number(a) and is_python_number(b) and _kind(a) == _kind(b)
    if numbers and (_is_size(a) or _is_size(b)) and all(_is_size(x) or term_of(x) for x in (a, b)):
        left, right = as_size(a, True), as_size(b, True)
        if (ordered := _known(right - left)) is not None:
            return a if ordered == (fn is builtins.min) else b
        return as_python((expr.minimum if fn is builtins.min else expr.maximum)(left, right))
    beats = b < a if fn is builtins.min else b > a
    if numbers and is_traced(beats):
        values = [as_value(operand(x)) for x in (b, a)]
        return _finished(_term(fn, (a, b)), lambda: scalar.select(beats.read(), *values))
    return choose(beats, b, a)
