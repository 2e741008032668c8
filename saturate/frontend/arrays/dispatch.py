"""A call of a NumPy function or ufunc in the user's code."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.arrays import mapped, views
from saturate.frontend.arrays.overlap import check_masked, check_store
from saturate.frontend.arrays.probing import Probe
from saturate.frontend.state import convert, layout, purity
from saturate.frontend.state.constants import data_of
from saturate.frontend.state.convert import compute, operand
from saturate.frontend.state.layout import Order
from saturate.frontend.state.recording import GuardedScalar, recording, refusal
from saturate.frontend.state.traced import (
    Array,
    Scalar,
    is_python_number,
    is_traced,
    numpy_error,
    python_shape,
    term_of,
)
from saturate.ir import scalar
from saturate.ir.elementwise import broadcast, broadcast_shapes
from saturate.ir.errors import UnsupportedError, from_signal
from saturate.ir.expr import product
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.registry import as_axes
from saturate.ops.numpy.warning import warns

# Their results stay symbolic although nothing traced goes in: they are large and simple.
_CREATING = {
    *(np.empty, np.zeros, np.ones, np.full, np.eye, np.identity, np.tri, np.arange, np.indices),
}
_LIKE = {np.empty_like, np.zeros_like, np.ones_like, np.full_like}
_ELEMENTWISE = {np.where, np.clip, np.round, np.around, np.nan_to_num, np.isclose, np.angle}
_ZERO_RANK_ARRAYS = {
    *(*_CREATING, *_LIKE, np.where, np.tensordot, np.select, np.tile, np.roll),
    *(np.block, np.cov, np.isin, np.pad, np.resize, np.asarray_chkfinite),
    *(np.unique, np.unique_all, np.unique_inverse, np.linalg.tensordot, np.linalg.tensorsolve),
    np.polyint,
}
# Even for row-major arguments, NumPy's results may have another order.
_REORDERING = {
    *(np.linspace, np.logspace, np.geomspace, np.delete, np.insert, np.compress),
    *(np.quantile, np.percentile, np.nanquantile, np.nanpercentile, np.take_along_axis),
    *(np.argwhere, np.unique, np.cross, np.histogram2d, np.histogramdd),
}
# Their results, if there are several, are the columns of one array.
_INTERLEAVING = {np.nonzero, np.where, np.unravel_index}
# With nothing to do, they return an argument itself.
_PASSING = {
    *(np.asarray_chkfinite, np.ix_, np.diff, np.polyder, np.polyint, np.linalg.matrix_power),
    *(np.histogram, np.histogram_bin_edges, np.histogram2d, np.histogramdd),
}
_FLOATING_POINT = re.compile("(divide by zero|overflow|underflow|invalid value) encountered in")
_PYTHON_BOOLS = {np.allclose, np.array_equal, np.array_equiv}
_WRITING = {np.put, np.putmask, np.place, np.fill_diagonal, np.put_along_axis}
_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_LOGICAL = {np.logical_and, np.logical_or, np.logical_xor}
# These take a list as the array of its items.
OF_LISTS = {np.stack, np.sum, np.mean, np.std, np.var, np.min, np.max, np.cumsum, np.diff}
# These look only at dtypes and ranks.
_OF_TYPES = {
    *(np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.ndim),
    *(np.isscalar, np.iterable, np.issubdtype, np.promote_types),
}


def _arrays(tree: Any) -> list[Array]:
    return [x for x in leaves(tree) if type(x) is Array]


def _result_order(operands: Any, ndim: int) -> Order | None:
    """The memory order of an elementwise result."""
    arrays = [x for x in operands if type(x) is Array and layout.has_order(x.type.shape)]
    if all(x.steps for x in arrays):
        return layout.common_order(ndim, tuple((x.type.shape, x.steps) for x in arrays))
    rows = tuple(range(ndim))  # wins every dispute, if one operand has it on all axes
    return rows if any(x.order == rows and 1 not in x.type.shape for x in arrays) else None


def _ufunc_order(operands: Any, ndim: int, order: Any) -> Order | None:
    """The same, given a ufunc's `order` argument."""
    rows, letter = tuple(range(ndim)), str(order or "K").upper()
    if letter in "CF":
        return rows[::-1] if letter == "F" else rows
    arrays = [x for x in operands if type(x) is Array]
    if letter == "K":
        return _result_order(operands, ndim)
    if any(x.layout is None for x in arrays):
        return rows if _plain(arrays) else None
    columns = all(x.is_dense(tuple(reversed(range(len(x.type.shape))))) for x in arrays)
    return rows[::-1] if columns else rows


def store(target: Any, value: Value, where: Any = True, casting: Any = "same_kind") -> None:
    """Write a result to an `out` argument."""
    if type(target) is not Array:
        raise refusal("`out` must be an array that the traced function was given or has made")
    dtype, shape = target.type
    if not np.can_cast(value.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data from {value.dtype!r} to {dtype!r}")
    value = convert.converted(value.weakened(False), dtype)
    if where is not True:
        mask = as_value(map_leaves(operand, where))
        if mask.dtype != bool:
            raise TypeError(f"Cannot cast array data from {mask.dtype!r} to dtype('bool')")
        value = scalar.select(mask, value, target.read())
    target.write(broadcast(value, shape))


def _exact_operands(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operands, with Python integers made ready for where their value matters."""
    if ufunc is np.power and all(x.__class__ is int for x in inputs):
        # Unlike `**`, the ufunc refuses a negative exponent.
        inputs = Scalar(as_value(operand(inputs[0]), I64), term_of(inputs[0])), inputs[1]
    term = inputs[1].term if ufunc is np.power and type(inputs[1]) is Scalar else None
    if term and inputs[1].type.dtype.kind in "iu" and not term.reads & recording().varying:
        return inputs[0], inputs[1].concrete()
    if ufunc in _COMPARISONS and all(
        getattr(x, "dtype", I64).kind in "biu" for x in inputs if not is_python_number(x)
    ):
        return tuple(
            Scalar(x.read().weakened(False), x.term)
            if type(x) is Scalar and x.weak and x.type.dtype == I64
            else x
            for x in inputs
        )
    return inputs


def derived(fn: Callable[..., Any], operands: Any) -> GuardedScalar | None:
    """The term of `fn(*operands)`, if they all follow from scalar arguments."""
    terms = [term for x in operands if (term := term_of(x))]
    if len(terms) < len(operands):
        return None
    with np.errstate(all="ignore"):
        return GuardedScalar.of(fn(*(term.example for term in terms)), fn, terms)


def ufunc_call(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Any:
    inputs, given = args[: ufunc.nin], dict(kwargs)
    out = kwargs.pop("out", None) if len(args) <= ufunc.nin else args[ufunc.nin :]
    outs = out if type(out) is tuple else (out,) * ufunc.nout
    where, order = kwargs.pop("where", True), kwargs.pop("order", "K")
    kwargs.pop("subok", None)
    if where is not True and len(args) <= ufunc.nin and "out" not in given:
        with convert.heeding_warnings():
            warns("'where' used without 'out'")
    if ufunc in _LOGICAL and any(type(x) is int and x.bit_length() > 63 for x in inputs):
        raise refusal(f"{ufunc.__name__} of an integer beyond 64 bits is not supported")
    scalars = any(type(x) is Scalar for x in inputs)
    exact = _exact_operands(ufunc, inputs) if scalars and len(inputs) == 2 else inputs
    try:
        found = compute(ufunc, exact, kwargs, operand)
    except UnsupportedError as error:
        return _on_constants(error, ufunc, args, given)
    except ValueError as error:
        if out is None:
            raise
        # The rank of `out` can change which axes of its operands a matmul contracts.
        raise convert.diagnosis(error, ufunc, args, given) from None
    results = []
    for value, target in zip(found if ufunc.nout > 1 else (found,), outs, strict=True):
        if where is not True:
            check_masked(target, value.dtype, _arrays(inputs))
        if target is not None:
            try:
                store(target, value, where, kwargs.get("casting", "same_kind"))
            except (TypeError, ValueError) as error:
                if error is recording().numpy_error:
                    raise
                raise convert.diagnosis(error, ufunc, args, given) from None
            results.append(target)
        elif value.shape or where is not True:
            value = (
                broadcast(value, broadcast_shapes(value.shape, as_value(operand(where)).shape))
                if where is not True
                else value
            )
            rows = tuple(range(value.ndim))
            if not ufunc.signature or order in ("C", "F"):
                results.append(Array.new(value, _ufunc_order(inputs, value.ndim, order)))
            elif (ufunc is np.matmul and value.ndim == 2) or _plain(inputs):
                results.append(Array.new(value, rows))
            else:
                results.append(Probe(ufunc, args, given).array(value, len(results)))
        else:
            term = derived(ufunc, inputs) if ufunc.nout == 1 and not kwargs else None
            results.append(Scalar(value.weakened(False) if value.weak else value, term))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _plain(operands: Any) -> bool:
    """Whether all are row-major, and so the results of most functions are."""
    return all(x.order == tuple(range(len(x.type.shape))) for x in _arrays(operands))


def ufunc_method(ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if method == "__call__":
        return ufunc_call(ufunc, *args, **kwargs)
    if method == "at":
        target, key, *rest = args
        return views.as_array(target).write(
            compute(
                "at",
                (ufunc, target, map_leaves(convert.sized, key), *rest),
                {},
                operand,
                _method(method),
            )
        )
    position = {"reduce": 3, "accumulate": 3, "reduceat": 4}.get(method)
    if position is not None and len(args) > position:
        names = ("out", "keepdims", "initial", "where")
        args, kwargs = args[:position], dict(zip(names, args[position:], strict=False)) | kwargs
    return _general(method, _method(method), (ufunc, *args), kwargs)


def _method(name: str) -> Callable[..., Any]:
    def method(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, name)(*args, **kwargs)

    method.__name__ = f"ufunc.{name}"
    return method


@functools.cache
def _parameters(function: Any) -> tuple[str, ...]:
    """The names of the parameters that may be given by position."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return ()
    return tuple(p.name for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD)


def _by_name(function: Any, first: str, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The arguments, with `first` and those after it passed by name."""
    names = _parameters(function)
    if first not in names or not names.index(first) < len(args) <= len(names):
        return args, kwargs
    at = names.index(first)
    return args[:at], dict(zip(names[at:], args[at:], strict=False)) | kwargs


def function_call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function in _SPECIAL:
        return _SPECIAL[function](*args, **kwargs)
    return mapped.classify(function, args, kwargs, _computed(function, args, kwargs))


def _computed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (
        function in (np.nanmin, np.nanmax)
        and "where" in kwargs
        and type((*args, kwargs.get("a"))[0]) is not Array
    ):
        # Without an array NumPy takes another way, on which `initial` does not replace a NaN.
        raise refusal(f"{function.__name__} with where= is supported only on an array")
    found = list(leaves((args, kwargs)))
    if function in _OF_TYPES:
        return function(*map_leaves(_specimen, args), **map_leaves(_specimen, kwargs))
    if (
        function not in _CREATING
        and function is not np.broadcast_to
        and not any(
            is_traced(x) or type(x) is Value or hasattr(type(x), "__saturate_value__")
            for x in found
        )
    ):
        return compute_now(function, args, kwargs)
    if isinstance(function, np.ufunc):
        return ufunc_call(function, *args, **kwargs)
    if function in _WRITING:
        target = args[0] if args else kwargs[_parameters(function)[0]]
        if type(target) is Scalar:
            raise refusal(f"{function.__name__} needs an array to write to")
        return views.as_array(target).write(compute(function, args, kwargs))
    if function in views.VIEWS and kwargs.get("out") is None:
        try:
            return views.view_call(function, args, kwargs)
        except UnsupportedError as error:
            return _on_constants(error, function, args, kwargs)
    args, kwargs = _by_name(function, "out", args, kwargs)
    if function in _CREATING | _LIKE:
        args, kwargs = _by_name(function, "order", args, kwargs)
    return _general(function, function, args, kwargs)


def _general(key: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    given, out = dict(kwargs), kwargs.pop("out", None)
    out = out[0] if type(out) is tuple else out
    order = kwargs.pop("order", None) if key in _CREATING | _LIKE else None
    names = _parameters(function)
    if type(out) is Array and "dtype" in names[len(args) :] and kwargs.get("dtype") is None:
        kwargs["dtype"] = np.promote_types(out.type.dtype, views.as_array(args[0]).type.dtype)
    try:
        found = compute(
            key, args, kwargs, operand if key in _ELEMENTWISE else convert.sized, function
        )
    except UnsupportedError as error:
        return _on_constants(error, function, args, given)
    if out is not None:
        if type(out) is Array and found.ndim and not out.type.shape:
            # NumPy is not asked for its error: `cumsum` and its kin crash on such an `out`.
            raise refusal("`out` has no axes, and the result has")
        try:
            if type(out) is Array and found.ndim != len(out.type.shape):
                raise ValueError("output parameter has the wrong number of dimensions")
            store(out, found, casting="same_kind" if key in _ELEMENTWISE else "unsafe")
        except (TypeError, ValueError) as error:
            raise convert.diagnosis(error, function, args, given) from None
        return out

    probe, places = Probe(function, args, given), itertools.count()

    def wrapped(value: Any) -> Any:
        place = next(places)
        passing = key in _PASSING or (key is np.meshgrid and not kwargs.get("copy", True))
        for array in _arrays((args, kwargs)) if passing and type(value) is Value else ():
            if same := views.map_of(value, array):
                if key not in (np.ix_, np.meshgrid) and same.is_identity(array.type.shape):
                    return array
                return array.through(same, value.size == array.type.size or None)
        if type(value) is not Value or not value.shape:
            if type(value) is Value and key not in _PYTHON_BOOLS:
                value = value.weakened(False)
            # Without coefficients, polyval returns the zeros that it starts from.
            zeros = key is np.polyval and _size(args[0] if args else kwargs["p"]) == 0
            return convert.result(value, key not in _ZERO_RANK_ARRAYS and not zeros)
        rows = tuple(range(value.ndim))
        if key in _INTERLEAVING and type(found) is tuple and len(found) > 1:
            return Array.new(value, rows, gaps=True)
        if (
            key in _LIKE
            and args
            and type(args[0]) is Array
            and len(args[0].type.shape) == len(rows)
        ):
            return Array.new(value, views.order_for(args[0], order))
        if key in _CREATING | _LIKE:
            return Array.new(value, rows[::-1] if order in ("F", "f") else rows)
        if key in _ELEMENTWISE:
            if key in (np.round, np.around) and args and type(args[0]) is Array:
                kept, plain = (views.order_for(args[0], letter) for letter in "KA")
                # If they differ, `decimals` decides.
                return Array.new(value, kept) if kept and kept == plain else probe.array(value)
            return Array.new(value, _ufunc_order(args, value.ndim, kwargs.get("order")))
        odd = key in _REORDERING or getattr(key, "__module__", "numpy") != "numpy"
        if odd or not _plain((args, kwargs)):
            return probe.array(value, place)
        return Array.new(value, rows)

    if key is np.diag_indices_from:  # one array, once for each axis
        return (wrapped(found[0]),) * len(found)
    return map_leaves(wrapped, found)


def compute_now(function: Any, args: Any, kwargs: Any) -> Any:
    """A library's pure function, on arguments that depend on no data."""
    name = getattr(function, "__name__", function)
    arrays = {id(x): (x, x.concrete()) for x in _arrays((args, kwargs))}

    def plain(x: Any) -> Any:
        x = (
            arrays[id(x)][1]
            if id(x) in arrays
            else x.concrete()
            if is_traced(x)
            else convert.real(x)
        )
        if not (purity.is_data(x) or type(x) is np.ndarray or purity.is_pure(x)):
            raise refusal(f"{name} is not supported with a {x.__class__.__name__}")
        return x

    def traced(x: Any) -> Any:
        made = convert.result(x)
        if type(made) is not Array and not purity.is_data(made):
            raise refusal(f"{name} gives a {type(x).__name__}, which cannot be compiled")
        for source, data in arrays.values() if type(made) is Array else ():
            if x is data:
                return source
            if np.may_share_memory(x, data):
                made.storage.may_be(source.storage.aliases())
        if type(made) is Array and not x.flags.writeable:
            made.writeable = False  # if only because our copy is, Python will make the write
        if type(made) is Array and not x.transpose(convert.order_of(x)).flags.c_contiguous:
            made.layout, made.rough = None, made.layout
        return made

    args, kwargs = map_leaves(plain, (args, kwargs))
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            results = function(*args, **kwargs)
    except Exception as error:
        if from_signal(error):
            raise
        if arrays:  # it may have tried to write to our copy, which is read-only
            raise refusal(f"{name} is not supported with these arguments ({error})") from None
        raise numpy_error(error) from None
    for warning in warned or ():
        # Compiled code raises none of the floating-point warnings, which all read like this.
        if not _FLOATING_POINT.match(str(warning.message)):
            with convert.heeding_warnings():
                try:
                    warns(str(warning.message))
                except UnsupportedError as error:
                    raise refusal(error.cause) from None
    return map_leaves(traced, results)


def _on_constants(error: UnsupportedError, function: Any, args: Any, kwargs: Any) -> Any:
    """What we cannot compile can still be computed now, if it depends on no data."""
    traced = [x for x in leaves((args, kwargs)) if is_traced(x)]
    if any(not term_of(x) and data_of(x.read()) is None for x in traced):
        recording().refusal = recording().refusal or error
        raise error
    return compute_now(function, args, kwargs)


def _specimen(x: Any) -> Any:
    if not is_traced(x):
        return convert.real(x)
    data = np.zeros((1,) * len(x.type.shape), x.type.dtype)
    return data if type(x) is Array else data.item() if x.weak else data[()]


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if type(dst) is type(src) is Array and (dst.storage, dst.map) == (src.storage, src.map):
        return  # NumPy does not even ask whether it is writeable
    try:
        weak = is_python_number(src)
        kind = np.result_type(dst.dtype, _specimen(src)) if weak else None
        value = convert.converted(src, kind)
        value = views.fitted(value, dst.type.shape)
        check_store(dst, src)
        store(dst, value, where, casting)
    except (AttributeError, TypeError, ValueError) as error:
        raise convert.diagnosis(error, np.copyto, (dst, src, casting, where), {}) from None


def _nan_to_num(x: Any, copy: bool = True, *args: Any, **kwargs: Any) -> Any:
    if not copy and (type(x) is not Array or not x.type.shape):
        raise refusal("nan_to_num in place needs an array with axes")
    found = _general(np.nan_to_num, np.nan_to_num, (x, True, *args), kwargs)
    if copy:
        return found
    x.write(found.read())
    return x


def _shares_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    if type(a) is not Array or type(b) is not Array:
        return False
    if not (a.storage.external and b.storage.external) and a.storage not in b.storage.aliases():
        return False
    raise refusal("whether two arrays share memory is not known while tracing")


def _size(a: Any, axis: Any = None) -> Any:
    shape = views.as_array(a).type.shape
    return python_shape((product(shape[i] for i in as_axes(axis, len(shape))),))[0]


_SPECIAL: dict[Any, Callable[..., Any]] = {
    **views.SHARING,
    np.copyto: _copyto,
    np.nan_to_num: _nan_to_num,
    np.shape: lambda a: views.as_array(a).shape,
    np.size: _size,
    np.shares_memory: _shares_memory,
    np.may_share_memory: _shares_memory,
}
