"""NumPy's functions that apply one of the user's to each element, row or piece of an array."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.arrays import views
from saturate.frontend.arrays.dispatch import function_call
from saturate.frontend.control import flow
from saturate.frontend.control.cases import widest
from saturate.frontend.state.convert import Replacement, real, stand_in
from saturate.frontend.state.recording import refusal
from saturate.frontend.state.traced import Mixed, numpy_error
from saturate.ir.errors import user_source

VECTORIZE_SETTINGS = ("pyfunc", "otypes", "excluded", "signature")


def reaching(block: Any, fn: Any) -> Any:
    return flow.reaching(block, fn, (user_source(), block.__code__))


def repeat(body: Callable[[Any], None], fn: Any, *shape: Any) -> None:
    flow.for_loop(flow.sequence(np.ndindex, shape), reaching(body, fn), None, (), ())


def _first(call: Callable[[], Any], advice: str) -> Any:
    """The first result, from which NumPy takes the dtype of all."""
    result = call()
    if any(type(x) is Mixed and len(x.held) > 1 for x in leaves(result)):
        raise refusal(f"the dtype of the function's result may depend on data; {advice}")
    return map_leaves(widest, result)


def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = function_call(np.moveaxis, views.asarray(arr), axis, -1)
    outer = rows.shape[:-1]
    if not all(outer):
        raise numpy_error(ValueError("Cannot apply_along_axis when any iteration dimensions are 0"))
    start = rows[(0,) * len(outer) + (...,)]
    first = views.asarray(
        _first(lambda: func1d(start, *args, **kwargs), "return one type on every path")
    )
    out = function_call(np.zeros, outer + first.shape, first.dtype)
    flat, at = out.reshape(math.prod(outer), *first.shape), axis % rows.ndim
    flat[0] = first

    def body(trip: Any) -> None:
        index, rest = [], trip[0] + 1
        for n in reversed(outer):
            index.append(rest % n)
            rest //= n
        flat[trip[0] + 1] = func1d(rows[(*index[::-1], ...)], *args, **kwargs)

    repeat(body, func1d, flat.shape[0] - 1)
    axes = list(range(out.ndim))
    return out.transpose(axes[:at] + axes[len(outer) :] + axes[at : len(outer)])


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x, funclist = views.asarray(x), list(funclist)
    if not x.ndim:
        raise refusal("np.piecewise of a scalar is not supported; use `if`")
    several = function_call(np.ndim, condlist[0]) > 0
    masks = [views.asarray(mask, bool) for mask in (condlist if several else [condlist])]
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(lambda a, b: a | b, masks))
    elif len(funclist) != len(masks):
        n = len(masks)
        message = f"with {n} condition(s), either {n} or {n + 1} functions are expected"
        raise numpy_error(ValueError(message))
    y = function_call(np.zeros_like, x)

    def fill(mask: Any, piece: Any) -> None:
        def store() -> None:
            y[mask] = piece(x[mask], *args, **kwargs)

        flow.branch(mask.any(), reaching(store, piece), flow.nothing)

    for mask, piece in zip(masks, funclist, strict=True):
        if callable(piece):
            fill(mask, piece)
        else:
            y[mask] = piece
    return y


def _elementwise(fn: Any, dtypes: list[np.dtype] | None, /, *args: Any, **kwargs: Any) -> Any:
    if not args and not kwargs:
        return fn()
    arrays = [views.asarray(x) for x in (*args, *kwargs.values())]
    arrays = function_call(np.broadcast_arrays, *arrays)
    shape = arrays[0].shape

    def call(items: list[Any]) -> tuple[Any, ...]:
        found = fn(*items[: len(args)], **dict(zip(kwargs, items[len(args) :], strict=True)))
        return found if isinstance(found, tuple) else (found,)

    if dtypes is None:
        if not all(shape):
            message = "cannot call `vectorize` on size 0 inputs unless `otypes` is set"
            raise numpy_error(ValueError(message))
        first = _first(lambda: call([x[(0,) * len(shape)] for x in arrays]), "give otypes=")
        dtypes = [views.asarray(x).dtype for x in first]
    outs = [function_call(np.empty, shape, dtype) for dtype in dtypes]

    def along(index: tuple[Any, ...]) -> None:
        if len(index) < len(shape):
            return repeat(lambda trip: along(index + trip), fn, shape[len(index)])
        # NumPy passes the elements as Python numbers.
        for out, item in zip(outs, call([x[index].item() for x in arrays]), strict=True):
            out[index] = item

    reaching(along, fn)(())
    return outs[0] if len(outs) == 1 else tuple(outs)


def vectorize(
    pyfunc: Any = None,
    otypes: Any = None,
    doc: Any = None,
    excluded: Any = None,
    cache: bool = False,
    signature: Any = None,
) -> Any:
    if pyfunc is None:
        return lambda fn: vectorize(fn, otypes, doc, excluded, cache, signature)
    dtypes = None if otypes is None else [np.dtype(real(kind)) for kind in otypes]
    if excluded or signature or any(dtype.kind not in "biufc" for dtype in dtypes or ()):
        raise refusal("np.vectorize compiles only for numbers, without excluded= and signature=")
    return functools.partial(_elementwise, pyfunc, dtypes)


# By the `id` of what they replace.
REPLACED: dict[int, Any] = {
    id(np.apply_along_axis): Replacement(np.apply_along_axis, _apply_along_axis),
    id(np.piecewise): Replacement(np.piecewise, _piecewise),
    id(np.vectorize): stand_in(np.vectorize, vectorize),
}
