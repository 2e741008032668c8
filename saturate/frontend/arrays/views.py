"""Indexing, and the NumPy functions whose results share memory with their arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.arrays import mapped
from saturate.frontend.arrays.overlap import check_store
from saturate.frontend.arrays.probing import Probe
from saturate.frontend.state import convert, layout
from saturate.frontend.state.convert import compute, operand, sized
from saturate.frontend.state.layout import Order
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array, PerhapsMapped, Scalar, is_traced, numpy_error
from saturate.ir import expr, scalar
from saturate.ir.builder import current, decomposition
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes, unflatten
from saturate.ir.numbering import history
from saturate.ir.program import Op, Var, symbols_in
from saturate.ir.types import as_dtype
from saturate.ir.value import Value, call_numpy
from saturate.ops.numpy.indexing import fitted
from saturate.ops.numpy.sizes import as_integer
from saturate.ops.numpy.slicing import basic_index

_strides = np.lib.stride_tricks
READ_ONLY = {
    *(np.broadcast_to, np.diagonal, np.linalg.diagonal, np.diag),
    _strides.sliding_window_view,
}
VIEWS = READ_ONLY | {
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.rot90),
    *(np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.atleast_3d, np.unstack),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.trim_zeros),
    *(np.flip, np.flipud, np.fliplr, np.linalg.matrix_transpose, np.einsum, np.broadcast_arrays),
}
# With nothing to do, these return their argument itself.
_PASSING = {np.squeeze, np.broadcast_arrays, np.atleast_1d, np.atleast_2d, np.atleast_3d}
# These call their argument's own method, which for a NumPy scalar gives a scalar.
_KEEP_SCALARS = {np.squeeze, np.transpose, np.moveaxis, np.trim_zeros}


def _is_numpy_scalar(x: Any) -> bool:
    return type(x) is Scalar and not x.weak


def _map_from(producers: dict[Var, Op], var: Var, source: Var) -> IndexMap | None:
    """The map by which `var` is a view of `source`, if it is one."""
    found = IndexMap.identity(var.type.shape)
    while var is not source:
        op = producers.get(var)
        if op is None or not op.operands:
            return None
        step = op.attrs["map"] if op.name == "view" else None
        if op.definition.decompose:
            body = decomposition(op)
            inner = {result: made for made in body.ops for result in made.results}
            step = _map_from(inner, body.outputs[op.results.index(var)], body.inputs[0])
        if step is None:
            return None
        found, var = found.through(step), op.operands[0]
    return found


def map_of(value: Value, array: Array) -> IndexMap | None:
    builder = current()
    return _map_from(history(builder).producers, builder.var(value), builder.var(array.read()))


def _as_zeros(args: tuple[Any, ...], size: Callable[[Size], int]) -> list[Any]:
    return [
        np.broadcast_to(0.0, [*map(size, x.type.shape)])
        if type(x) is Array
        else map_leaves(convert.example, x)
        for x in args
    ]


def _einsum_probe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Probe:
    """With `optimize`, the real sizes choose the steps."""
    if optimize := kwargs.get("optimize"):
        path = np.einsum_path(*_as_zeros(args, expr.hint), optimize=optimize)[0]
        kwargs = kwargs | {"optimize": path}
    return Probe(np.einsum, args, kwargs)


def _einsum_gives_scalar(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """With `optimize`, that depends on NumPy's last step, and on which sizes are 1."""
    operands = [x for x in args if type(x) is Array]
    # Among more than two operands the sizes choose the steps, so they must be known.
    exact = operator.index if len(operands) > 2 else expr.hint
    path = np.einsum_path(*_as_zeros(args, exact), optimize=kwargs["optimize"])[0]
    found = np.einsum(*_as_zeros(args, lambda n: 1 if expr.equal(n, 1) else 2), optimize=path)
    return type(found) is not np.ndarray


def view_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Results that are only views of an argument share its memory."""
    arrays = [x for x in leaves((args, kwargs)) if type(x) is Array]
    several = function in (np.broadcast_arrays, np.atleast_1d, np.atleast_2d, np.atleast_3d)
    if function in (np.diag, np.einsum) and (len(arrays) != 1 or not arrays[0].type.shape):
        arrays = []
    if function is np.diag and arrays and len(arrays[0].type.shape) == 1:
        arrays = []

    def shared(value: Any, candidates: list[Any]) -> Any:
        for array in candidates:
            if type(array) is Array and type(value) is Value and (found := map_of(value, array)):
                if function in (np.unstack, np.flip) and not found.shape:
                    break
                if function in _PASSING and found.is_identity(array.type.shape):
                    return array
                doubtful = function is np.broadcast_arrays or kwargs.get("writeable")
                return array.through(found, None if doubtful else function not in READ_ONLY)
        if function is np.einsum and not value.shape and kwargs.get("optimize", False) is not False:
            return convert.result(value, _einsum_gives_scalar(args, kwargs))
        kept = function in _KEEP_SCALARS and _is_numpy_scalar(next(leaves((args, kwargs))))
        made = convert.result(value, kept or function in (np.einsum, np.unstack, np.flip))
        if function is np.einsum and layout.has_order(value.shape):
            made = _einsum_probe(args, kwargs).array(value)
        if function is np.broadcast_to:
            made.writeable = False
        return made

    results = compute(function, args, kwargs)
    if several and len(args) > 1:
        return tuple(shared(value, [arg]) for value, arg in zip(results, args, strict=True))
    return map_leaves(lambda value: shared(value, arrays[:1]), results)


def _window(array: Array, key: Any) -> IndexMap | None:
    """The view that a basic key takes; None for an advanced one."""
    items = key if type(key) is tuple else (key,)
    if any(type(item) is Array for item in items):
        return None
    converted, builder = map_leaves(sized, items), current()
    start = len(builder.ops)
    try:
        window = basic_index(array.type.shape, converted)
    except Exception as error:
        raise convert.diagnosis(error, operator.getitem, (array, key), {}) from None
    if recording().counts and any(op.binds for op in builder.ops[start:]):
        # A loop whose count is an argument can index without checks once the count is known.
        recording().specialize(symbols_in(tuple(leaves(converted))))
    return window


def getitem(array: Any, key: Any) -> Any:
    array = as_array(array)
    window = _window(array, key)
    items = key if type(key) is tuple else (key,)
    element = not any(item is ... for item in items)
    if window is None:
        # NumPy lays out the result of a leading index array like any new array.
        ordered = array.is_dense() and all(type(x) is slice for x in items[1:])
        ordered = ordered and (type(items[0]) is not Array or items[0].is_dense())
        value = compute(operator.getitem, (array, key), {})
        if ordered or not value.shape:
            return convert.result(value, element)
        return Probe(operator.getitem, (array, key), {}).array(value)
    view = array.through(window)
    return Scalar(view.read()) if element and not window.shape else mapped.sliced(array, view)


def setitem(array: Array, key: Any, value: Any) -> None:
    window = _window(array, key)
    if window is None:
        key = map_leaves(sized, key)
        array.write(compute(operator.setitem, (array, key, value), {}, operand))
        return
    target = array.through(window)
    same = type(value) is Array and (value.storage, value.map) == (target.storage, target.map)
    if same and target.writeable:  # the second half of `a[key] += b`
        return
    try:
        new = convert.converted(value, array.type.dtype)
        dots = any(item is ... for item in (key if type(key) is tuple else (key,)))
        if new.shape and not window.shape and not dots:
            raise ValueError("setting an array element with a sequence.")
        new = fitted(new, window.shape)
    except Exception as error:
        raise convert.diagnosis(error, operator.setitem, (array, key, value), {}) from None
    check_store(target, value)
    target.write(new)


def as_array(x: Any) -> Array:
    return x if type(x) is Array else asarray(x)


def order_for(array: Array, order: Any) -> Order | None:
    """The axes in the memory order that an `order` argument asks for; None if unknown."""
    rows = tuple(range(len(array.type.shape)))
    letter = "K" if order is None else str(order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise numpy_error(ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})"))
    if letter in "CF" or len(rows) < 2 or array.is_dense():
        return rows[::-1] if letter == "F" else rows
    if array.layout is None:
        return array.order if letter == "K" or array.order == rows else None
    if array.is_dense(rows[::-1]):
        return rows[::-1]
    return rows if letter == "A" else layout.by_stride(array.layout.strides)


def _known_order(array: Array, order: Any) -> Order:
    found = order_for(array, order)
    if found is None:
        raise refusal(f"order={order!r} needs a memory order that is not known; use 'C' or 'F'")
    return found


def _transposed(array: Array, order: Order) -> Array:
    return array.through(IndexMap.transpose(array.type.shape, order))


def perhaps_copy(array: Array, value: Value, order: Order | None, gaps: bool = False) -> Array:
    """An array that NumPy may give as a view of `array` or as a copy."""
    twin = Array.new(value, order, gaps and value.ndim > 1)
    twin.storage.may_be(array.storage.aliases())
    twin.kind = np.ndarray if array.kind is np.ndarray else PerhapsMapped
    return twin


def reshape(a: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    array = as_array(a)
    letter, own = str(order or "C").upper(), tuple(range(len(array.type.shape)))
    if letter == "K":
        raise numpy_error(ValueError("order 'K' is not permitted for reshaping"))
    if _known_order(array, letter) != own or letter == "F":
        mirrored = tuple(shape)[::-1] if isinstance(shape, tuple | list) else shape
        flipped = reshape(_transposed(array, own[::-1]), mirrored, copy=copy)
        return _transposed(flipped, tuple(range(len(flipped.type.shape)))[::-1])
    value = compute(np.reshape, (array, shape), {})
    found, rows = map_of(value, array), tuple(range(value.ndim))
    if found is None or copy:
        return mapped.copied(array, Array.new(value, rows))
    # Strides with no common factor allow only the reshapes that every layout allows.
    generic = layout.Strides(0, tuple(1_000_003**i + 1 for i in range(len(array.type.shape))))
    if layout.viewed(array.layout or generic, found):
        return array.through(found)
    if copy is False and array.layout:
        raise numpy_error(ValueError("Unable to avoid creating a copy while reshaping."))
    if array.layout is None or expr.variables(value.size):
        # A copy is row-major, and so is a view of an array that is.
        known = array.layout or array.order == own
        return perhaps_copy(array, value, rows if known else None, gaps=True)
    return mapped.copied(array, Array.new(value, rows))


def reshape_any(a: Any, *args: Any, **kwargs: Any) -> Any:
    """`reshape`, which keeps a NumPy scalar that gains no axes."""
    found = reshape(a, *args, **kwargs)
    return a if _is_numpy_scalar(a) and not found.type.shape else found


def ravel(a: Any, order: Any = "C") -> Array:
    array = as_array(a)
    axes = _known_order(array, order or "C")
    if order in ("K", "k") and array.layout:  # unlike in a copy, a repeating axis keeps its place
        axes = layout.common_order(len(axes), ((array.type.shape, array.layout.strides),))
    array = _transposed(array, axes)
    if array.is_dense():
        return reshape(array, -1)
    value = array.read().reshape(-1)
    certain = array.layout and not expr.variables(value.size)
    if not certain:
        return perhaps_copy(array, value, None)
    return mapped.copied(array, Array.new(value, None))


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    if hasattr(type(object), "__saturate_value__"):
        object = object.value
    source, dtype = object, None if dtype is None else convert.real(dtype)
    if type(source) is not Array:
        if not any(is_traced(x) or type(x) is Value for x in leaves(source)):
            return convert.result(np.array(source, dtype, copy=copy, order=order, ndmin=ndmin))
        source = convert.result(compute(np.array, (source, dtype), {}, operand), scalar=False)
    dtype = source.type.dtype if dtype is None else as_dtype(dtype)
    anyhow = str(order).upper() in ("K", "A", "NONE")
    wanted = order_for(source, "K" if anyhow and dtype != source.type.dtype else order)
    if copy or dtype != source.type.dtype:
        source = Array.new(convert.converted(source, dtype), wanted)
    elif not anyhow and not source.is_dense(wanted):
        if source.layout is None or expr.variables(source.type.size):
            source = perhaps_copy(source, source.read(), wanted)
        else:
            source = Array.new(source.read(), wanted)
    if copy is False and source is not object:
        raise refusal("with copy=False, NumPy raises an error if it needs a copy; use copy=None")
    if type(object) is Array and object.kind is not np.ndarray:
        if source is object and not subok:
            source = source.through(IndexMap.identity(source.type.shape))
        source.kind = object.kind if subok else np.ndarray
    extra = operator.index(ndmin) - len(source.type.shape)
    return getitem(source, (*[None] * extra, ...)) if extra > 0 else source


def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **rest: Any) -> Any:
    return array(a, dtype, copy=copy, order=order)


def astype(
    x: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if casting != "unsafe":
        problem = convert.diagnosis(
            TypeError(), np.ndarray.astype, (as_array(x), dtype), {"casting": casting}
        )
        if not isinstance(problem, UnsupportedError):
            raise problem
        if casting == "same_value":
            raise refusal("casting='same_value' is not supported")
    if str(order).upper() == "A" and type(x) is Array:  # here it means C or F, not any
        order = "C" if _known_order(x, order) == tuple(range(len(x.type.shape))) else "F"
    converted = array(x, np.dtype(dtype), copy=copy or None, order=order, subok=subok)
    return converted if type(x) is Array else getitem(converted, ())


def _astype_function(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    if not (type(x) is Array or _is_numpy_scalar(x)) or device not in (None, "cpu"):
        raise convert.diagnosis(TypeError(), np.astype, (x, dtype), {"device": device})
    return astype(x, dtype, copy=copy)


def reinterpret(a: Any, dtype: Any = None, *kind: Any, **named: Any) -> Any:
    """`ndarray.view`."""
    source = as_array(a)
    if kind or named or (isinstance(dtype, type) and issubclass(convert.real(dtype), np.ndarray)):
        raise refusal("a view as another array type is not supported")
    if dtype is None or np.dtype(dtype) == source.type.dtype:
        return a if type(a) is Scalar else source.through(IndexMap.identity(source.type.shape))
    kinds = {np.dtype(dtype).kind, source.type.dtype.kind}
    if (
        np.dtype(dtype).itemsize != source.type.dtype.itemsize
        or not np.dtype(dtype).isnative
        or kinds - set("iuf")
    ):
        raise refusal(f"a view of {source.type.dtype} as {np.dtype(dtype)} is not supported")
    twin = perhaps_copy(source, scalar.bitcast(source.read(), dtype), source.order, gaps=True)
    return twin if a is source else getitem(twin, ())


def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    """Only within the elements of a contiguous array, where NumPy checks nothing."""
    x = asarray(x)
    size, place = x.type.dtype.itemsize, x.layout
    if subok or place is None or not x.is_dense():
        raise refusal("as_strided is supported only on a contiguous array")
    shape, strides = map_leaves(
        sized,
        (x.type.shape if shape is None else shape, place.strides if strides is None else strides),
    )
    if not all(isinstance(n, int | np.integer | expr.Expr) for n in (*shape, *strides)):
        raise refusal("the shape and the strides of as_strided must not depend on data")
    shape, strides = (tuple(map(as_integer, each)) for each in (shape, strides))
    steps = [n // size for n in strides]
    last = sum((n - 1) * step for n, step in zip(shape, steps, strict=False))
    whole = len(shape) == len(steps) and all(
        n * size == m for n, m in zip(steps, strides, strict=True)
    )
    if not (whole and all(n >= 0 for n in (*steps, *shape)) and last < x.type.size):
        raise refusal("as_strided reaches outside its array, or between its elements")
    at = sum(i * step for i, step in zip(axes(shape), steps, strict=True))
    view = x.through(IndexMap(shape, unflatten(at, x.type.shape)), None if writeable else False)
    view.layout = place._replace(strides=strides)
    return view


def _part(function: Any) -> Callable[[Any], Any]:
    def part(val: Any) -> Any:
        if type(val) is Scalar:
            value = call_numpy(function, val.read())
            return Scalar(value.weakened(val.weak))
        if type(val) is not Array:
            return function(val)
        if val.type.dtype.kind == "c":
            return perhaps_copy(val, call_numpy(function, val.read()), val.order, gaps=True)
        if function is np.real:
            return val
        zeros = Array.new(np.imag(val.read()), order_for(val, "K"))
        zeros.writeable = False
        return mapped.copied(val, zeros)

    return part


SHARING: dict[Any, Callable[..., Any]] = {
    np.reshape: reshape_any,
    np.ravel: ravel,
    _strides.as_strided: as_strided,
    np.array: array,
    np.asarray: asarray,
    np.asanyarray: lambda a, dtype=None, order=None, *, copy=None, **rest: array(
        a, dtype, copy=copy, order=order, subok=True
    ),
    np.ascontiguousarray: lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1),
    np.asfortranarray: lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1),
    np.copy: lambda a, order="K", subok=False: array(a, order=order, subok=subok),
    np.astype: _astype_function,
    np.real: _part(np.real),
    np.imag: _part(np.imag),
}
