"""The array primitives: each one's type rule, NumPy reference and constructor.

Elementwise primitives are in `scalar.py`, and those with regions or effects in `control.py` and
`checks.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from saturate.ir import scalar
from saturate.ir.builder import emit
from saturate.ir.errors import UnsupportedError, expect
from saturate.ir.expr import Expr, Size, evaluate, hint, nonnegative, product, variables
from saturate.ir.index import IndexMap, Shape, axes
from saturate.ir.program import Definition, Kind, Op, Var, define
from saturate.ir.types import F32, I64, Tensor, Type
from saturate.ir.value import Value, as_value

# How `reduce`, `scan` and `scatter` may combine elements. On bool, add is or and multiply is and.
COMBINERS: dict[str, np.ufunc] = {
    ufunc.__name__: ufunc
    for ufunc in (np.add, np.multiply, np.maximum, np.minimum)
    + (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
}


def identity(combine: str, dtype: np.dtype) -> np.generic:
    """What a reduction starts from, and gives for no elements."""
    if combine not in ("maximum", "minimum"):
        return np.array(COMBINERS[combine].identity).astype(dtype)[()]
    ends: Any = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    if dtype.kind in "iu":
        ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    return dtype.type(ends[combine == "minimum"])


def _indices(map: IndexMap) -> tuple[np.ndarray, ...]:
    grid = np.indices(map.shape, sparse=True)
    return tuple(
        np.broadcast_to(evaluate(e, lambda axis: grid[axis.position]), map.shape) for e in map.index
    )


def _arithmetic(x: Type, combine: str) -> None:
    expect(combine in COMBINERS, f"unknown combiner {combine!r}")
    kinds = "biu" if combine.startswith("bitwise") else "biuf"
    expect(x.dtype.kind in kinds and x.dtype != np.float16, f"cannot {combine} over {x}")


def _constant_type(*, value: Tensor) -> Type:
    return value.type


def _constant_kind(op: Op) -> Kind:
    """A scalar is written into the code, and an array stays in memory."""
    return Kind.OPAQUE if op.result.type.shape else Kind.INDEXING


def _constant(*, value: Tensor) -> np.ndarray:
    return value.array


def _empty(*, type: Type) -> np.ndarray:
    return np.zeros(type.shape, type.dtype)  # type: ignore[arg-type]


define(Definition("constant", _constant_type, _constant, kind=_constant_kind, may_fail=False))
define(Definition("empty", lambda *, type: type, _empty, kind=Kind.OPAQUE, may_fail=False))


def empty(shape: Shape, dtype: DTypeLike) -> Value:
    """An array whose elements are unspecified until they are updated."""
    return emit("empty", type=Type(np.dtype(dtype), shape))


def full(shape: Shape, fill: Any, dtype: DTypeLike) -> Value:
    return view(as_value(fill, dtype), IndexMap(shape, ()))


def _iota_type(*, map: IndexMap) -> Type:
    expect(len(map.index) == 1, "the index map of an iota must have one expression")
    return Type(I64, map.shape)


def _iota(*, map: IndexMap) -> np.ndarray:
    return _indices(map)[0]


define(Definition("iota", _iota_type, _iota, kind=Kind.INDEXING, may_fail=False))


def iota(shape: Shape, index: Size) -> Value:
    """At each element, the int64 value of `index`, an expression over `axes(shape)`."""
    return emit("iota", map=IndexMap(shape, (index,)))


def _view_type(x: Type, *, map: IndexMap) -> Type:
    expect(len(map.index) == len(x.shape), f"{len(map.index)} indices do not match the rank of {x}")
    return Type(x.dtype, map.shape)


def _view(x: np.ndarray, *, map: IndexMap) -> np.ndarray:
    shape: Any = map.shape
    if 0 in shape:
        return np.empty(shape, x.dtype)
    layout: Any = map.strides(x.strides)
    if layout is None or not map.within(x.shape):
        return x[_indices(map)]
    first = x[(*(slice(i, None) for i in map.at((0,) * len(shape))), ...)]
    return np.lib.stride_tricks.as_strided(first, shape, layout[1], writeable=False)


define(Definition("view", _view_type, _view, kind=Kind.INDEXING, may_fail=False))


def view(x: Value, map: IndexMap) -> Value:
    """`result[i] = x[map(i)]`. The map must stay inside `x`."""
    if map.is_identity(x.shape):
        return x.weakened(False)
    if _may_repeat_no_times(map) and len(map.index) == x.ndim and not map.within(x.shape):
        # What is repeated is read once, ahead of the repeats. With none, it may not be there.
        return pad(x, map)
    return emit("view", x, map=map)


def _may_repeat_no_times(map: IndexMap) -> bool:
    return any(
        isinstance(n, Expr)
        and not nonnegative(n - 1)
        and all(variables(i).isdisjoint(variables(e)) for e in map.index)
        for i, n in zip(axes(map.shape), map.shape, strict=True)
    )


def _pad_type(x: Type, fill: Type, *, map: IndexMap) -> Type:
    expect(fill == Type(x.dtype, ()), f"cannot pad {x} with {fill}")
    return _view_type(x, map=map)


def _pad(x: np.ndarray, fill: np.ndarray, *, map: IndexMap) -> np.ndarray:
    index, result = _indices(map), np.full(map.shape, fill)
    inside = np.ones(result.shape, bool)
    for i, n in zip(index, x.shape, strict=True):
        inside &= (i >= 0) & (i < n)
    result[inside] = x[tuple(i[inside] for i in index)]
    return result


define(Definition("pad", _pad_type, _pad, kind=Kind.INDEXING, may_fail=False))


def pad(x: Value, map: IndexMap, fill: Any = 0) -> Value:
    """A view that gives the scalar `fill` wherever the map leaves `x`."""
    if map.within(x.shape):
        return view(x, map)
    return emit("pad", x, as_value(fill, x.dtype), map=map)


def _update_type(base: Type, value: Type, *, map: IndexMap) -> Type:
    expect(value == _view_type(base, map=map), f"cannot store {value} in {map.shape} of {base}")
    return base


def _update(base: np.ndarray, value: np.ndarray, *, map: IndexMap) -> np.ndarray:
    result = base.copy()
    if value.size:
        result[_indices(map)] = value if base.ndim else value.item()
    return result


def _base(op: Op) -> tuple[Var, ...]:
    return op.operands[:1]


define(
    Definition("update", _update_type, _update, kind=Kind.WRITE, may_fail=False, overwrites=_base)
)


def update(base: Value, value: Value, map: IndexMap) -> Value:
    """`base` with `result[map(i)] = value[i]`. The map must be one to one and stay inside."""
    return value if map.is_identity(base.shape) else emit("update", base, value, map=map)


def _gather_type(x: Type, *indices: Type) -> Type:
    expect(0 < len(indices) <= len(x.shape), f"cannot index {x} with {len(indices)} arrays")
    expect(set(indices) == {Type(I64, indices[0].shape)}, "indices must be i64 of one shape")
    return Type(x.dtype, indices[0].shape + x.shape[len(indices) :])


def _clamped(x: np.ndarray, indices: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    return tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, x.shape, strict=False))


def _gather(x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    if not x.size:
        return np.zeros(indices[0].shape + x.shape[len(indices) :], x.dtype)
    return x[_clamped(x, indices)]


define(Definition("gather", _gather_type, _gather, kind=Kind.ELEMENTWISE, may_fail=False))


def gather(x: Value, indices: Sequence[Value]) -> Value:
    """`x[indices]` on the leading axes. Indices are clamped: wrap and check them beforehand."""
    return emit("gather", x, *indices)


def _scatter_type(base: Type, value: Type, *indices: Type, combine: str | None) -> Type:
    expect(value == _gather_type(base, *indices), f"cannot scatter {value} into {base}")
    expect(combine is None or combine in COMBINERS, f"unknown combiner {combine!r}")
    return base


def _scatter(
    base: np.ndarray, value: np.ndarray, *indices: np.ndarray, combine: str | None
) -> np.ndarray:
    result = base.copy()
    if base.size and combine:
        COMBINERS[combine].at(result, _clamped(base, indices), value)
    elif base.size:
        flat = tuple(i.ravel() for i in _clamped(base, indices))
        result[flat] = value.reshape(flat[0].size, *base.shape[len(flat) :])
    return result


define(
    Definition("put", _scatter_type, _scatter, kind=Kind.WRITE, may_fail=False, overwrites=_base)
)


def scatter(
    base: Value, value: Value, indices: Sequence[Value], combine: str | None = None
) -> Value:
    """`base` with `value` stored at, or combined into, the clamped `indices`, in order."""
    return emit("put", base, value, *indices, combine=combine)


def _reduce_type(x: Type, *, combine: str, axes: tuple[int, ...]) -> Type:
    _arithmetic(x, combine)
    valid = sorted(set(axes) & set(range(len(x.shape))))
    expect(list(axes) == valid, f"axes {axes} must be distinct axes of {x}, in rising order")
    return Type(x.dtype, tuple(n for i, n in enumerate(x.shape) if i not in axes))


def _reduce(x: np.ndarray, *, combine: str, axes: tuple[int, ...]) -> np.ndarray:
    return COMBINERS[combine].reduce(x, axes, x.dtype, initial=identity(combine, x.dtype))


define(Definition("reduce", _reduce_type, _reduce, kind=Kind.REDUCTION, may_fail=False))


def _on_reals(name: str, x: Value, combine: str, **attrs: Any) -> Value:
    """float16 is combined in float32, and complex numbers are summed by parts."""

    def again(part: Value) -> Value:
        return _on_reals(name, part, combine, **attrs)

    if x.dtype == np.float16:
        return scalar.cast(again(scalar.cast(x, F32)), x.dtype)
    if x.dtype.kind != "c":
        return emit(name, x, combine=combine, **attrs)
    if combine != "add":
        raise UnsupportedError(f"{combine} cannot {name} complex numbers")
    return scalar.make_complex(again(scalar.real(x)), again(scalar.imag(x)))


def reduce(x: Value, combine: str, over: Sequence[int]) -> Value:
    """Combine along the axes `over`, which are dropped. The dtype stays."""
    return _on_reals("reduce", x, combine, axes=tuple(sorted(over)))


def _scan_type(x: Type, *, combine: str, axis: int) -> Type:
    _arithmetic(x, combine)
    expect(axis in range(len(x.shape)), f"{x} has no axis {axis}")
    return x


def _scan(x: np.ndarray, *, combine: str, axis: int) -> np.ndarray:
    return COMBINERS[combine].accumulate(x, axis, x.dtype)


define(Definition("scan", _scan_type, _scan, kind=Kind.SCAN, may_fail=False))


def scan(x: Value, combine: str, axis: int) -> Value:
    """The running combination along `axis`, in order and including each element."""
    return _on_reals("scan", x, combine, axis=axis)


def contraction_labels(spec: str) -> tuple[str, str, str]:
    operands, _, result = spec.partition("->")
    left, _, right = operands.partition(",")
    return left, right, result


def _contract_type(a: Type, b: Type, *, spec: str) -> Type:
    left, right, result = labels = contraction_labels(spec)
    _arithmetic(a, "add")
    expect(a.dtype == b.dtype, f"cannot contract {a} with {b}")
    ranks = len(a.shape), len(b.shape)
    expect((len(left), len(right)) == ranks, f"{spec} needs one label for each axis of {a} and {b}")
    expect(all(len(set(part)) == len(part) for part in labels), f"{spec} repeats a label")
    paired = set(left) ^ set(right) <= set(result) <= set(left + right)
    expect(paired, f"each label of {spec} must be in two of the operands and the result")
    sizes = dict(zip(left, a.shape, strict=True))
    for label, n in zip(right, b.shape, strict=True):
        expect(sizes.setdefault(label, n) == n, f"{a} and {b} differ along {label} of {spec}")
    return Type(a.dtype, tuple(sizes[label] for label in result))


def _contract(a: np.ndarray, b: np.ndarray, *, spec: str) -> np.ndarray:
    # einsum moves a broadcast factor out of the sum, where an infinity would meet no zero.
    a, b = (x.copy() if 0 in x.strides else x for x in (a, b))
    return np.einsum(spec, a, b, optimize=a.size * b.size > 1 << 16)


def label_sizes(op: Op) -> dict[str, Size]:
    left, right, _ = contraction_labels(op.attrs["spec"])
    a, b = op.operands
    return dict(zip(left + right, a.type.shape + b.type.shape, strict=True))


def _contract_kind(op: Op) -> Kind:
    """A matrix product if it reuses both operands enough to repay packing them."""
    left, right, result = contraction_labels(op.attrs["spec"])
    exact = label_sizes(op)
    if len(result) == len(exact):  # an outer product sums nothing
        return Kind.ELEMENTWISE
    sizes = {label: hint(n) for label, n in exact.items()}
    result = "".join(label for label in result if exact[label] != 1)
    if op.result.type.dtype.itemsize < 4 or not result or result[-1] in set(left) & set(right):
        return Kind.REDUCTION
    columns = left if result[-1] in left else right
    rows = product(exact[label] for label in result if label not in columns)
    # Other loops share a load among a few rows only if their number is fixed.
    m = rows if isinstance(rows, int) else 2 * hint(rows)
    k = hint(product(n for label, n in sizes.items() if label not in result))
    packs = min(m, sizes[result[-1]], k) >= 4 and m * sizes[result[-1]] * k >= 1024
    return Kind.PRODUCT if packs else Kind.REDUCTION


define(Definition("contract", _contract_type, _contract, kind=_contract_kind, may_fail=False))


def contract(a: Value, b: Value, spec: str) -> Value:
    """An einsum of two operands of one dtype, such as "ij,jk->ik".

    No operand repeats a label, and a summed label is in both. Labels are renamed in order of
    appearance, so equal contractions have equal attributes.
    """
    if a.dtype == np.float16:
        return scalar.cast(contract(scalar.cast(a, F32), scalar.cast(b, F32), spec), a.dtype)
    if a.dtype.kind == "c":
        (rr, ri), (ir, ii) = (
            [contract(p(a), q(b), spec) for q in (scalar.real, scalar.imag)]
            for p in (scalar.real, scalar.imag)
        )
        return scalar.make_complex(rr - ii, ri + ir)
    labels = dict.fromkeys("".join(contraction_labels(spec)))
    renamed = dict(zip(labels, LABELS, strict=False))
    return emit("contract", a, b, spec="".join(renamed.get(c, c) for c in spec))


LABELS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def arange(n: Size) -> Value:
    return iota((n,), axes((n,))[0])
