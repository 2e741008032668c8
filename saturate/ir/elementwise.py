"""How an elementwise op is declared, and how its operands are promoted and broadcast."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir import expr
from saturate.ir.builder import at_run_time, build, building, emit
from saturate.ir.checks import bind
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr, Size
from saturate.ir.index import IndexMap, Shape
from saturate.ir.program import DEFINITIONS, Attrs, Definition, Program, define
from saturate.ir.types import F32, Type, as_dtype
from saturate.ir.value import Value, as_value, implements, is_weak

ELEMENTWISE: dict[str, Elementwise] = {}


class Elementwise:
    """An op that maps scalars to a scalar. Each operand has the result's shape, or is a scalar.

    `reference` is its NumPy version; a ufunc also lends its name and its promotion. The back end
    knows the op on the `native` dtype kinds. For the others it inlines an expansion into simpler
    elementwise ops, registered with `on`. `derivative(result, *operands)` gives the partial
    derivative, or None, for each operand. `result(*dtypes, **attrs)` is the result's dtype. An op
    that is no ufunc may promote `like` one.
    """

    def __init__(
        self,
        reference: Callable[..., Any],
        name: str | None = None,
        *,
        native: str = "",
        derivative: Callable[..., Sequence[Any]] | None = None,
        result: Callable[..., np.dtype] | None = None,
        like: np.ufunc | None = None,
    ) -> None:
        self.name = name or reference.__name__
        self.ufunc = reference if isinstance(reference, np.ufunc) and not result else None
        self.native, self.derivative, self._result = native, derivative, result
        self._like = like or self.ufunc
        self.expansions: dict[str, Callable[..., Any]] = {}
        define(Definition(self.name, self._infer, reference, may_fail=False, elementwise=True))
        ELEMENTWISE[self.name] = self
        if self.ufunc:
            implements(self.ufunc)(self)

    def on(self, kinds: str) -> Callable[[Callable[..., Any]], Elementwise]:
        """Register the expansion for operands of these dtype kinds; "e" is float16."""

        def register(fn: Callable[..., Any]) -> Elementwise:
            self.expansions.update(dict.fromkeys(kinds, fn))
            return self

        return register

    def _infer(self, *operands: Type, **attrs: Any) -> Type:
        shapes = {t.shape for t in operands if t.shape}
        if len(shapes) > 1:
            raise TypeError(f"{self.name} on {', '.join(map(str, operands))}: shapes differ")
        dtypes = tuple(t.dtype for t in operands)
        if self._result:
            dtype = self._result(*dtypes, **attrs)
        elif self._like:
            *wanted, dtype = _resolve(self._like, dtypes)
            if tuple(wanted) != dtypes or (self.native and len(set(dtypes)) > 1):
                raise TypeError(f"{self.name} does not take {', '.join(map(str, operands))}")
        else:
            dtype = dtypes[0]
        return Type(dtype, shapes.pop() if shapes else ())

    def __call__(self, *operands: Any, **attrs: Any) -> Value:
        """Without a ufunc, Python scalars take the dtype of the last operand that is an array."""
        for x in operands:
            if hasattr(x, "__saturate_call__"):  # a traced array of the front end
                return x.__saturate_call__(self, operands, attrs)
        if not building():
            return build(lambda: self(*operands, **attrs)).run()
        if self._like:
            values, attrs = promote(self._like, *operands, **attrs), {}
        else:
            strong = [x.dtype for x in operands if not is_weak(x)]
            values = [as_value(x, strong[-1] if strong and is_weak(x) else None) for x in operands]
        shape = broadcast_shapes(*(value.shape for value in values))
        values = [broadcast(value, shape) if value.shape else value for value in values]
        return emit(self.name, *values, **attrs)


def elementwise(
    reference: Callable[..., Any], name: str | None = None, *, kinds: str = "f", **options: Any
) -> Callable[[Callable[..., Any]], Elementwise]:
    """Declare an elementwise op by its expansion for operands of the dtype `kinds`."""
    return Elementwise(reference, name, **options).on(kinds)


@functools.lru_cache(maxsize=1 << 12)
def expansion(name: str, dtypes: tuple[np.dtype, ...], attrs: Attrs) -> Program | None:
    """One step of an elementwise op's definition on scalars; None if the back end knows it."""
    op, types = ELEMENTWISE[name], [Type(dtype, ()) for dtype in dtypes]
    result = DEFINITIONS[name].infer(*types, **attrs).dtype
    present = {"e" if dtype == np.float16 else dtype.kind for dtype in (*dtypes, result)}
    kind = next(kind for kind in "cefiub" if kind in present)
    if kind in op.expansions:
        return build(
            lambda *xs: as_value(op.expansions[kind](*xs, **attrs), result), *types
        ).pruned()
    if kind in op.native:
        return None
    if kind != "e":
        raise UnsupportedError(f"{name} is not supported for {', '.join(map(str, dtypes))}")

    def in_float32(*xs: Value) -> Value:
        wide = [x.astype(F32) if x.dtype == np.float16 else x for x in xs]
        return emit(name, *wide, **attrs).astype(result)

    return build(in_float32, *types)


def _promotes_as(x: Any) -> Any:
    """A dtype, or for a weak scalar its Python type."""
    if isinstance(x, Expr):
        return int
    if not is_weak(x):
        return x.dtype if isinstance(x, Value | np.ndarray | np.generic) else as_value(x).dtype
    if isinstance(x, Value):
        return {"i": int, "f": float, "c": complex}.get(x.dtype.kind, x.dtype)
    return np.dtype(bool) if type(x) is bool else type(x)


def promote(
    ufunc: np.ufunc,
    *operands: Any,
    dtype: Any = None,
    signature: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> list[Value]:
    """The operands, converted to the dtypes of the loop that NumPy picks for this call."""
    if len(operands) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} operands, not {len(operands)}")
    if dtype is not None:
        signature = (None,) * ufunc.nin + (as_dtype(dtype),) * ufunc.nout
    dtypes = _resolve(ufunc, tuple(map(_promotes_as, operands)), signature, casting)
    return [as_value(x, wanted) for x, wanted in zip(operands, dtypes, strict=False)]


def promoted(*ufuncs: np.ufunc) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Implement ufuncs that need no op of their own, by a function of the promoted operands."""

    def register(fn: Callable[..., Any]) -> Callable[..., Any]:
        for ufunc in ufuncs:
            implements(ufunc)(functools.partial(call_promoted, fn, ufunc))
        return fn

    return register


def call_promoted(fn: Callable[..., Any], ufunc: np.ufunc, *operands: Any, **options: Any) -> Any:
    return fn(*promote(ufunc, *operands, **options))


def _resolve(
    ufunc: np.ufunc, dtypes: tuple[Any, ...], signature: Any = None, casting: str = "same_kind"
) -> tuple[np.dtype, ...]:
    # Python's scalar types equal their default dtypes, so the cache needs them told apart.
    keyed = tuple((d, isinstance(d, type)) for d in dtypes)
    return _resolve_cached(ufunc, keyed, signature, casting)


@functools.lru_cache(maxsize=1 << 12)
def _resolve_cached(
    ufunc: np.ufunc, keyed: tuple[Any, ...], signature: Any, casting: Any
) -> tuple[np.dtype, ...]:
    dtypes = [np.dtype(d) if all(weak for _, weak in keyed) else d for d, _ in keyed]
    options = {"casting": casting} | ({} if signature is None else {"signature": signature})
    return tuple(map(as_dtype, ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout), **options)))


def result_type(*operands: Any) -> np.dtype:
    """NumPy's promotion of arrays, Values and weak scalars."""
    kinds = map(_promotes_as, operands)
    return as_dtype(np.result_type(*(k() if isinstance(k, type) else k for k in kinds)))


def may_match(a: Size, b: Size) -> bool:
    """Whether two sizes are equal, taking those known only at run time to be so."""
    return at_run_time(a - b) or expr.equal(a, b)


def _may_stretch(have: Size, want: Size) -> bool:
    """Whether to allow for a run-time size of 1, at the price of a slower read.

    A count, such as a mask's, is often 1 beside a known size. A slice's length seldom is.
    """
    count = isinstance(have, Expr) and have == have.atoms()[0].expr and not at_run_time(want)
    return (
        at_run_time(have)
        and expr.nonnegative(want - 1)
        and (count or expr.hint(have) == 1 != expr.hint(want))
    )


def _is_one(size: Size, other: Size) -> bool:
    """Beside a run-time size, a plan serves an argument's size either when it is 1 or when not."""
    return size == 1 or (at_run_time(other) and not at_run_time(size) and expr.equal(size, 1))


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    result: list[Size] = [1] * rank
    for shape in shapes:
        for at, n in enumerate(shape, rank - len(shape)):
            if n == result[at] or _is_one(n, result[at]):
                continue
            if _is_one(result[at], n):
                result[at] = n
            elif may_match(n, result[at]):
                known = isinstance(n, int) or (at_run_time(result[at]) and not at_run_time(n))
                result[at] = n if known else result[at]
            elif expr.equal(result[at], 1):
                result[at] = n
            elif not expr.equal(n, 1):
                listed = " ".join(str(tuple(map(expr.hint, s))).replace(" ", "") for s in shapes)
                raise ValueError(f"operands could not be broadcast together with shapes {listed} ")
    return tuple(result)


def broadcast(x: Value, shape: Shape) -> Value:
    """`x` viewed with `shape`. Sizes that are known only at run time are compared then."""
    if x.shape == shape:
        return x
    problem = f"could not broadcast an array of shape {x.shape} to {shape}"
    if x.ndim > len(shape):
        raise ValueError(problem)
    index = list(IndexMap.broadcast(x.shape, shape).index)
    for at, (have, want) in enumerate(zip(x.shape, shape[len(shape) - x.ndim :], strict=True)):
        if have == want or have == 1:
            continue
        if _is_one(have, want) or not may_match(have, want):
            if not expr.equal(have, 1):
                raise ValueError(problem)
            index[at] = 0
        elif _may_stretch(have, want):
            size = as_value(have)
            last = emit("select", (size == 1) | (size == want), size - 1, as_value(-1))
            index[at] = expr.minimum(index[at], bind(last, 0, have - 1, 0, ValueError, problem))
        elif at_run_time(have - want):
            low, high = expr.maximum(0, have - want), expr.minimum(0, have - want)
            index[at] += bind(0, low, high, 0, ValueError, problem)
    return emit("view", x, map=IndexMap(shape, tuple(index)))
