"""The methods of `random.Random`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.frontend.arrays import views
from saturate.frontend.control.lists import Growing
from saturate.frontend.draws import choices
from saturate.frontend.draws.stream import (
    TracedStream,
    given_out,
    length,
    parameter,
    require,
    require_size,
)
from saturate.frontend.state.traced import Array, Scalar, bounds_of, is_python_number
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.types import F64, I64, Type
from saturate.ir.value import Value


def _number(x: Any, kinds: str, dtype: np.dtype) -> Value:
    value = parameter(x, kinds, dtype)
    if value.shape or type(x) is Array:
        raise UnsupportedError("a parameter is no number")
    return value


def _real(stream: TracedStream, name: str, domain: Callable[..., Any] | None, *given: Any) -> Any:
    """A draw whose parameters are Python's numbers. Any other would decide the result's type."""
    if not all(map(is_python_number, given)):
        raise UnsupportedError("a parameter is no Python number; convert it with float()")
    parameters = [_number(x, "bif", F64) for x in given]
    if domain:
        require(domain, *parameters)
    drawn = stream.draw(name, parameters, Type(F64, ()), cached=name == "gauss")
    if name in ("lognormvariate", "paretovariate", "weibullvariate"):
        require(np.isfinite, drawn)  # Python raises OverflowError
    return given_out(drawn, None)


def _positive(a: Any, b: Any = 1.0) -> Any:
    return (a > 0) & (a < 1e300) & (b > 0) & (b < 1e300)


def _normal(name: str) -> Callable[..., Any]:
    # Adding -0.0 changes no number, not even the sign of a zero.
    return lambda stream, mu=0.0, sigma=1.0: mu + _real(stream, name, None, -0.0, 1.0) * sigma


def _triangular(stream: TracedStream, low: Any = 0.0, high: Any = 1.0, mode: Any = None) -> Any:
    def ordered(low: Any, high: Any, mode: Any = None) -> Any:
        exact = (low < high) & (low > -(2.0**52)) & (high < 2.0**52)  # as integers would be
        return exact if mode is None else exact & (low <= mode) & (mode <= high)

    if mode is None:
        return _real(stream, "triangular.even", ordered, low, high)
    return _real(stream, "triangular", ordered, low, high, mode)


def _getrandbits(stream: TracedStream, k: Any, /) -> Any:
    if type(k) is int and k > 63:
        raise UnsupportedError("the result does not fit in 64 bits")
    count = _number(k, "i", I64)
    require(lambda n: (n >= 0) & (n < 64), count)
    bounds = 0, 2 ** min(max(bounds_of(k)[1], 0), 63) - 1
    return given_out(stream.draw("getrandbits", [count], Type(I64, ())), None, True, bounds)


def _integer(x: Any) -> Any:
    """`operator.index`."""
    value = _number(x, "i", I64)
    if is_python_number(x):
        return x
    return Scalar(value.weakened(), None, bounds_of(x)) if type(x) is Scalar else int(x)


def _randrange(stream: TracedStream, start: Any, stop: Any = None, step: Any = 1) -> Any:
    if type(step) is Scalar and stop is not None:
        step = step.concrete()
    if type(step) is not int or not step or (stop is None and step != 1):
        raise UnsupportedError("the step must be a fixed integer, other than 0")
    start, stop = (0, _integer(start)) if stop is None else (_integer(start), _integer(stop))
    count = stop - start if step == 1 else -((start - stop) // step)
    drawn = choices.integers(stream, 0, count, None, int)
    return drawn if step == 1 and type(start) is int and not start else start + step * drawn


def _randint(stream: TracedStream, a: Any, b: Any) -> Any:
    return _randrange(stream, a, b + 1)


def _count(items: Any) -> Size:
    if type(items) is Growing:
        return items.rows.length
    if type(items) is Array and items.type.shape:
        return items.type.shape[0]
    if type(items) not in (list, tuple, range, str):
        raise UnsupportedError(f"the items are in a {items.__class__.__name__}")
    return len(items)


def _item(items: Any, index: Any) -> Any:
    if type(items) is Array:
        return views.getitem(items, index)
    if type(items) is Growing:
        return items[index]
    return (
        items.start + items.step * index if type(items) is range else choices.picked(items, index)
    )


def _choice(stream: TracedStream, seq: Any) -> Any:
    total = _count(seq)
    if isinstance(total, int) and not total:
        raise UnsupportedError("there is nothing to choose from")
    bounds = (0, total - 1) if isinstance(total, int) else None
    return _item(seq, given_out(choices.positions(stream, total, ()), None, True, bounds))


def _choices(stream: TracedStream, population: Any, weights: Any = None, *, k: Any = 1) -> Any:
    total, count = _count(population), operator.index(length(k))
    require_size(total - 1)
    if weights is None:
        drawn = stream.draw("random", [], Type(F64, (count,)))
        known = drawn.constant is not None and isinstance(total, int)
        scaled = (drawn.constant.array if known and drawn.constant else drawn) * total
        return choices.listed(population, parameter(scaled.astype(I64), "i"), _item)
    given = parameter(weights, "if")
    if given.ndim != 1 or given.dtype.itemsize != 8:
        raise UnsupportedError("the weights must be a sequence of 64-bit numbers")
    require_size(given.shape[0] - total)
    require_size(total - given.shape[0])
    most = 2.0**53 if given.dtype == I64 else 1e300  # integers are added exactly
    given = parameter(weights, "if", F64)
    require(lambda w: np.all(w >= 0) & (w.sum() > 0) & (w.sum() < most), given)
    return choices.listed(population, stream.draw("weighted", [given], Type(I64, (count,))), _item)


def _sample(stream: TracedStream, population: Any, k: Any) -> Any:
    if type(population) is Array:
        raise UnsupportedError("an array is no sequence")
    total, count = _count(population), operator.index(length(k))
    require_size(total - count)
    return choices.listed(population, stream.draw("sample", [], Type(I64, (count,)), total), _item)


def _shuffle(stream: TracedStream, x: Any) -> None:
    if type(x) is Array and len(x.type.shape) != 1:
        raise UnsupportedError("Python overwrites the rows of an array as it swaps them")
    choices.shuffle(stream, x)


METHODS: dict[str, Callable[..., Any]] = {
    "random": lambda stream: _real(stream, "random", None),
    "uniform": lambda stream, a, b: a + (b - a) * _real(stream, "random", None),
    "gauss": _normal("gauss"),
    "normalvariate": _normal("normalvariate"),
    "lognormvariate": lambda stream, mu, sigma: _real(stream, "lognormvariate", None, mu, sigma),
    "expovariate": lambda stream, lambd: _real(stream, "expovariate", None, 1.0) / lambd,
    "gammavariate": lambda stream, alpha, beta: _real(
        stream, "gammavariate", _positive, alpha, beta
    ),
    "betavariate": lambda stream, alpha, beta: _real(stream, "betavariate", _positive, alpha, beta),
    "paretovariate": lambda stream, alpha: _real(stream, "paretovariate", _positive, alpha),
    "weibullvariate": lambda stream, alpha, beta: _real(
        stream, "weibullvariate", _positive, alpha, beta
    ),
    "triangular": _triangular,
    "getrandbits": _getrandbits,
    "randrange": _randrange,
    "randint": _randint,
    "choice": _choice,
    "choices": _choices,
    "sample": _sample,
    "shuffle": _shuffle,
}
