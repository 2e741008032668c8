"""The backward rule of elementwise ops, from the derivatives that they declare.

A complex cotangent is `dL/dx + i dL/dy`, the direction of steepest ascent, so it is multiplied by
the conjugate of a derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.autodiff.hazards import FLOW, Hazard, tamed
from saturate.autodiff.node import TapeValue, backward, unbroadcast, widened
from saturate.ir import scalar
from saturate.ir.builder import Builder, current
from saturate.ir.program import Program, Var
from saturate.ir.structure import boundary
from saturate.ir.value import Value, as_value
from saturate.ops.chain import chain

# Ops whose derivative is 0 for an operand that they did not pick; that zero wins as well.
PICKING = ("maximum", "minimum", "fmax", "fmin")


def conjugate(x: Value) -> Value:
    return np.conjugate(x) if x.dtype.kind == "c" else x


def _number(x: Value) -> Any:
    """The value of a finite scalar constant, or None."""
    if x.constant is None or x.shape or not np.isfinite(x.constant.array):
        return None
    return x.constant.array[()]


def times(cotangent: Value, derivative: Value, finite: bool = False) -> Value:
    """The chain rule, with the guard for a zero cotangent only where it can matter."""
    derivative = scalar.cast(derivative, cotangent.dtype)
    g, d = _number(cotangent), _number(derivative)
    if g is not None and d is not None:
        with np.errstate(all="ignore"):
            return as_value(g * d)
    for factor, other in (d, cotangent), (g, derivative):
        if factor in (1, -1):
            return other if factor == 1 else -other
    if Hazard.STEEP in FLOW.get().arriving and not d:
        cotangent = tamed(cotangent, derivative == 0)
    if finite or d is not None or g:
        return cotangent * derivative
    return chain(cotangent, derivative)


def _is_finite(formula: Program) -> bool:
    """Whether a derivative is made only of comparisons and of constants of moderate size."""
    bounds: dict[Var, float] = {}
    for op in formula.ops:
        sizes, bound = [bounds.get(var, np.inf) for var in op.operands], np.inf
        if op.results and op.results[0].type.dtype.kind == "b":
            bound = 1
        elif op.name == "constant":
            bound = float(np.abs(op.attrs["value"].array).max(initial=0))
        elif op.name in ("add", "subtract", "negative", "cast", "view", "select"):
            bound = sum(sizes)
        elif op.name == "multiply":
            bound = sizes[0] * sizes[1]
        bounds.update(dict.fromkeys(op.results, bound))
    return bounds.get(formula.outputs[0], np.inf) <= float(np.finfo(np.float16).max)


def _partials(derivative: Callable[[], Sequence[Any]], dtype: np.dtype) -> list[Any]:
    """For each operand None, or its derivative and whether that is provably finite."""
    outer, inner = current(), Builder(current())
    with inner.active():
        found = [d if d is None else conjugate(as_value(d, dtype)) for d in derivative()]
    partials: list[Any] = []
    for value in found:
        if value is None:
            partials.append(None)
            continue
        formula = inner.finish([value]).pruned()
        used = {var for op in formula.ops for var in op.operands} | set(formula.outputs)
        if used.isdisjoint(formula.inputs) and not any(op.symbols for op in formula.ops):
            value = as_value(formula.replace(inputs=()).run())
        else:
            (value,) = outer.inline(formula, [outside for outside, _ in inner.captured.values()])
        partials.append((value, _is_finite(formula)))
    return partials


def pointwise(
    name: str,
    derivative: Callable[..., Any],
    g: Value,
    y: Value,
    *operands: TapeValue,
    **attrs: Any,
) -> None:
    g, y, values = widened(g), widened(y), [widened(x.compact.value) for x in operands]
    if name == "multiply" and operands[0] is operands[1]:
        operands, g = operands[:1], times(g, as_value(2))
    partials = _partials(lambda: derivative(y, *values, **attrs), y.dtype)
    for at, (x, partial) in enumerate(zip(operands, partials, strict=False)):
        if not x.active or partial is None:
            continue
        d, finite = partial
        if name in PICKING:
            _spread(x, y, chain(d, g))
        elif (name, at) == ("chain", 1):  # a zero on either side wins
            _spread(x, y, chain(scalar.select((g == 0) & ~np.isfinite(d), 0, d), g))
        else:
            _spread(x, y, times(g, d, finite))


def _spread(x: TapeValue, y: Value, cotangent: Value) -> None:
    x.compact.add(unbroadcast(cotangent, y.shape, x.compact.shape))


@backward("divide")
def _divide(g: Value, y: Value, a: TapeValue, b: TapeValue) -> None:
    """A divisor that was broadcast is inverted once, and applied after the sum."""
    g, y, divisor = widened(g), widened(y), b.compact
    ((inverse, finite),) = _partials(lambda: [1 / widened(divisor.value)], y.dtype)
    if a.active:
        _spread(a, y, times(g, inverse, finite))
    if b.active:
        total = unbroadcast(times(g, conjugate(y)), y.shape, divisor.shape)
        divisor.add(-times(total, inverse))


@backward("select")
def _select(g: Value, y: Value, condition: TapeValue, a: TapeValue, b: TapeValue) -> None:
    for x, picked in (a, (g, 0)), (b, (0, g)):
        if x.active:
            _spread(x, y, scalar.select(condition.compact.value, *picked))


@backward("cast", "real")
def _convert(g: Value, y: Value, x: TapeValue, dtype: Any = None) -> None:
    x.add(g)


@backward("boundary")
def _boundary(g: Value, y: Value, x: TapeValue) -> None:
    x.add(boundary(g))


@backward("imag")
def _imag(g: Value, y: Value, z: TapeValue) -> None:
    z.add(scalar.make_complex(0, g))


@backward("complex")
def _complex(g: Value, y: Value, real: TapeValue, imag: TapeValue) -> None:
    _spread(real, y, scalar.real(g))
    _spread(imag, y, scalar.imag(g))


def _scaled(g: Value, z: Value) -> Value:
    """A real cotangent along the complex direction `z`."""
    return scalar.make_complex(times(g, scalar.real(z)), times(g, scalar.imag(z)))


def _magnitude(g: Value, y: Value, z: TapeValue) -> None:
    z.add(_scaled(g, z.value / scalar.select(y == 0, 1, y)))


def _direction(g: Value, y: Value, z: TapeValue) -> None:
    size = abs(z.value)
    turn = scalar.select(size == 0, 0, scalar.imag(g * conjugate(y)) / size)
    z.add(_scaled(turn, y * 1j))


# The ops that are not holomorphic, on complex operands.
COMPLEX_RULES: dict[str, Callable[..., None]] = {"absolute": _magnitude, "sign": _direction}
