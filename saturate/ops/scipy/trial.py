"""Finds the types of a routine's results by calling it on made-up arrays."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import expr
from saturate.ir.attributes import list_items
from saturate.ir.errors import UnsupportedError, from_signal
from saturate.ir.expr import Expr, Size, Symbol
from saturate.ir.interpreter import concrete
from saturate.ir.program import Attrs, symbols_in
from saturate.ir.types import Tensor, Type, as_dtype
from saturate.ir.value import Value
from saturate.ops.scipy.library import RoutineCall, invoke, items_of
from saturate.ops.scipy.listening import Listener


class ResultItem(NamedTuple):
    """One array or number of a result. `kind` is its class, and `order` is "C", "F" or None."""

    type: Type
    kind: Any
    order: str | None


class TrialResult(NamedTuple):
    """`form` is the result's sequences, with `...` for each item."""

    form: Any
    items: tuple[ResultItem, ...]


def _typical(type: Type, variant: int) -> np.ndarray:
    """Vectors rise and square matrices are positive definite, which most routines accept."""
    shape: Any = type.shape
    dtype, size = type.dtype, int(type.size)
    if not shape:
        return np.array((0.3, 0.6)[variant] if dtype.kind in "fc" else 1 + variant, dtype)
    if len(shape) > 1 and shape[-1] == shape[-2]:
        return np.broadcast_to(1 + np.eye(shape[-1]), shape).astype(dtype, order="C")
    if dtype.kind not in "fc":
        return np.arange(size).reshape(shape).astype(dtype)
    if len(shape) == 1:
        return np.linspace(0.1, 0.9, size).astype(dtype)
    return np.random.default_rng(0).uniform(0.1, 0.9, shape).astype(dtype)


def _ones(type: Type, variant: int) -> np.ndarray:
    return np.ones(type.shape, type.dtype) if type.shape else _typical(type, variant)


def _zeros(type: Type, variant: int) -> np.ndarray:
    return np.zeros(type.shape, type.dtype) if type.shape else _typical(type, variant)


def _banded(row: int, type: Type, variant: int) -> np.ndarray:
    """The bands of a positive definite matrix, whose diagonal is in this row."""
    data = _ones(type, variant)
    if data.ndim == 2 and data.size:
        data[row] = 2 * len(data)
    return data


_SAMPLERS: tuple[Callable[..., Any], ...] = (
    _typical,
    _ones,
    *(functools.partial(_banded, row) for row in (0, -1)),
    _zeros,
)


def _form(result: Any) -> Any:
    if type(result) in (tuple, list):
        return type(result)(map(_form, result))
    return None if result is None else ...


def _item(path: str, x: Any, arrays: Sequence[np.ndarray]) -> ResultItem:
    plain = type(x) in (np.ndarray, bool, int, float, complex) or isinstance(x, np.generic)
    if not plain or (data := np.asarray(x)).dtype.kind not in "biufc":
        raise UnsupportedError(f"scipy.{path} gives a {type(x).__name__}, which cannot be compiled")
    if any(np.may_share_memory(data, other) for other in arrays):
        raise UnsupportedError(f"scipy.{path} returns a view of an argument here")
    order = "C" if data.flags.c_contiguous else "F" if data.flags.f_contiguous else None
    return ResultItem(Type(as_dtype(data.dtype), data.shape), type(x), order)


@functools.lru_cache(maxsize=256)
def _tried(attrs: Attrs, operands: tuple[Type | Tensor, ...], variant: int) -> TrialResult:
    call, problems = RoutineCall(**attrs), []
    for sample in _SAMPLERS:
        arrays = [x.array.view() if isinstance(x, Tensor) else sample(x, variant) for x in operands]
        for array in arrays:
            array.flags.writeable = False
        try:
            with Listener(), np.errstate(all="ignore"):
                result = invoke(call, arrays)
        except Exception as error:
            if from_signal(error):
                raise
            problems.append(f"{type(error).__name__}: {error}")
            continue
        if isinstance(result, tuple) and type(result) is not tuple:
            raise UnsupportedError(f"scipy.{call.routine} gives a {type(result).__name__}")
        items = tuple(_item(call.routine, x, arrays) for x in items_of(result))
        return TrialResult(_form(result), items)
    raise UnsupportedError(
        f"scipy.{call.routine} is not supported with these arguments ({problems[0]})"
    )


def _hints(call: RoutineCall, operands: Sequence[Value]) -> dict[Symbol, int]:
    symbols = symbols_in((tuple(call), *(x.type for x in operands)))
    return {s: expr.hint(s.expr) for s in sorted(symbols, key=lambda s: s.name)}


def tried(
    call: RoutineCall,
    operands: Sequence[Value],
    sizes: dict[Symbol, int] | None = None,
    variant: int = 0,
) -> TrialResult:
    """What the routine returns when the symbols have these sizes, or else their typical ones."""
    sizes = _hints(call, operands) if sizes is None else sizes
    given = tuple(concrete(x.type, sizes) if x.constant is None else x.constant for x in operands)
    return _tried(Attrs(concrete(call, sizes)._asdict()), given, variant)


def tried_on_one_element(call: RoutineCall, operands: Sequence[Value]) -> TrialResult:
    given = tuple(Type(x.dtype, (1,) * x.ndim) for x in operands)
    return _tried(Attrs(call._asdict()), given, 0)


def _formulas(sizes: Sequence[Size], first: int) -> Iterator[Size]:
    """The table of shapes: how a result's size may follow from the arguments' sizes."""
    yield first
    yield from sizes
    for n in sizes:
        yield n + first - expr.hint(n)  # differences and convolutions with a fixed kernel
        yield from (n // 2 + 1, 2 * n - 2, 2 * n - 1)  # real transforms, autocorrelations
        yield n * (n - 1) // 2  # pairs
    for m, n in itertools.permutations(sizes, 2):
        yield from (m + n, m + n - 1, m - n + 1, m * n)


def _general(call: RoutineCall, operands: Sequence[Value], first: TrialResult) -> list[Type] | None:
    """The types in terms of the symbols, if formulas fit at three different sets of sizes."""
    hints = _hints(call, operands)
    points = [
        {s: n + (2 * at + 1) * step for at, (s, n) in enumerate(hints.items())} for step in (1, 6)
    ]
    try:
        others = [tried(call, operands, point) for point in points]
    except UnsupportedError:
        return None
    outlines = [[(x.type.dtype, len(x.type.shape)) for x in r.items] for r in (first, *others)]
    if not outlines[0] == outlines[1] == outlines[2]:
        return None
    given = (*(n for x in operands for n in x.shape), *list_items(tuple(call)))
    sizes = list(dict.fromkeys(n for n in given if isinstance(n, Expr)))
    types = []
    for items in zip(first.items, *(other.items for other in others), strict=True):
        shape = []
        for seen in zip(*(item.type.shape for item in items), strict=True):
            fitting = (
                n
                for n in _formulas(sizes, seen[0])
                if tuple(concrete(n, point) for point in (hints, *points)) == seen
            )
            if (n := next(fitting, None)) is None:
                return None
            if not expr.nonnegative(n):
                n = expr.maximum(n, 0)
            shape.append(n)
        types.append(Type(items[0].type.dtype, tuple(shape)))
    return types


def result_types(call: RoutineCall, operands: Sequence[Value]) -> list[Type]:
    """The types for all sizes. Failing that, the program is specialized on the present ones."""
    first = tried(call, operands)
    types = [item.type for item in first.items]
    scalars = any(not x.shape and x.constant is None for x in operands)
    if scalars and types != [item.type for item in tried(call, operands, variant=1).items]:
        raise UnsupportedError(f"the shape that scipy.{call.routine} returns depends on data")
    if not (hints := _hints(call, operands)):
        return types
    if (general := _general(call, operands, first)) is not None:
        return general
    for symbol in hints:
        operator.index(symbol.expr)
    return types
