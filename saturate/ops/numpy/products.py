"""Products of vectors, matrices and tensors, all of them contractions."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast, broadcast_shapes, result_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import as_dtype
from saturate.ir.value import Value
from saturate.ops.numpy.joining import stack
from saturate.ops.numpy.registry import array, as_axes, as_axis, provides, sample
from saturate.ops.numpy.shapes import moveaxis, ravel, reshape, transpose, with_rank
from saturate.ops.numpy.sizes import as_items, conform, resized, settled, shown
from saturate.ops.numpy.warning import is_numpy_from, warns

Labels = Sequence[Hashable]


class Factor(NamedTuple):
    """An operand of an einsum, with a label for each axis."""

    x: Value
    labels: Labels


def conjugate(x: Value) -> Value:
    return scalar.make_complex(scalar.real(x), -scalar.imag(x)) if x.dtype.kind == "c" else x


def _plain(factor: Factor, sizes: dict[Hashable, Size]) -> Factor:
    """The factor without axes that only broadcast, and with diagonals for repeated labels."""
    x, labels = factor
    real = [
        n == sizes[k] or expr.hint(n) != 1 or not _is_one(n)
        for k, n in zip(labels, x.shape, strict=True)
    ]
    x = broadcast(
        x, tuple(sizes[k] if r else n for k, n, r in zip(labels, x.shape, real, strict=True))
    )
    kept = list(dict.fromkeys(itertools.compress(labels, real)))
    shape = tuple(sizes[k] for k in kept)
    index = (axes(shape)[kept.index(k)] if r else 0 for k, r in zip(labels, real, strict=True))
    return Factor(primitives.view(x, IndexMap(shape, tuple(index))), kept)


def _is_one(n: Size) -> bool:
    return settled(1 - n) is True and settled(n - 1) is True


def _summed(factor: Factor, wanted: set[Hashable]) -> Factor:
    over = [i for i, k in enumerate(factor.labels) if k not in wanted]
    x = primitives.reduce(factor.x, "add", over) if over else factor.x
    return Factor(x, [k for k in factor.labels if k in wanted])


def _pair(a: Factor, b: Factor, result: Labels) -> Factor:
    every = dict.fromkeys((*a.labels, *b.labels))
    if len(every) > len(primitives.LABELS):
        raise UnsupportedError(f"a product of more than {len(primitives.LABELS)} axes")
    if not (a.labels and b.labels):
        order = [list(every).index(k) for k in result]
        return Factor(transpose(a.x * b.x, order), result)
    letters = dict(zip(every, primitives.LABELS, strict=False))
    left, right, out = ("".join(letters[k] for k in ks) for ks in (a.labels, b.labels, result))
    return Factor(primitives.contract(a.x, b.x, f"{left},{right}->{out}"), result)


def multiply_out(factors: Sequence[Factor], result: Labels, dtype: Any = None) -> Value:
    """The product of the factors, summed over the labels that `result` lacks.

    An einsum has no written order, so the search starts from the smallest products first.
    """
    dtype = result_type(*(f.x for f in factors)) if dtype is None else as_dtype(dtype)
    sizes: dict[Hashable, Size] = {}
    for x, labels in factors:
        for k, n in zip(labels, x.shape, strict=True):
            (sizes[k],) = broadcast_shapes((sizes.get(k, 1),), (n,))
    wide = np.float32 if dtype == np.float16 else dtype
    rest = [_plain(Factor(x.astype(dtype).astype(wide), labels), sizes) for x, labels in factors]

    def wanted(*without: int) -> set[Hashable]:
        return set(result).union(*(f.labels for i, f in enumerate(rest) if i not in without))

    def output(pair: tuple[int, int]) -> list[Hashable]:
        both, needed = (*rest[pair[0]].labels, *rest[pair[1]].labels), wanted(*pair)
        return [k for k in dict.fromkeys(both) if k in needed]

    def size(pair: tuple[int, int]) -> int:
        return expr.hint(expr.product(sizes[k] for k in output(pair)))

    rest = [_summed(factor, wanted(i)) for i, factor in enumerate(rest)]
    while len(rest) > 2:
        i, j = min(itertools.combinations(range(len(rest)), 2), key=size)
        rest[i] = _pair(rest[i], rest[j], output((i, j)))
        del rest[j]
    x, labels = _pair(rest[0], rest[1], result) if len(rest) == 2 else rest[0]
    return transpose(x, [labels.index(k) for k in result]).astype(dtype)


def _aligned(a: Value, i: int, b: Value, j: int, title: str) -> Value:
    """`b`, whose axis `j` must be as long as axis `i` of `a`."""
    problem = f"{title}: shapes {shown(a.shape)} and {shown(b.shape)} not aligned"
    return conform(b, resized(b.shape, j % b.ndim, a.shape[i]), problem)


def _batched(title: str, a: Value, left: str, b: Value, right: str, out: str, dtype: Any) -> Value:
    """A product of the last axes that sums over `k`, broadcast over the axes before them."""
    if a.ndim < len(left) or b.ndim < len(right):
        raise ValueError(f"{title}: Input operand does not have enough dimensions")
    if dtype is not None and not all(np.can_cast(x.dtype, dtype, "same_kind") for x in (a, b)):
        raise TypeError(f"{title} cannot cast {a.dtype} and {b.dtype} to {np.dtype(dtype)}")
    b = _aligned(a, left.index("k") - len(left), b, right.index("k") - len(right), title)
    ranks = a.ndim - len(left), b.ndim - len(right)
    broadcast_shapes(a.shape[: ranks[0]], b.shape[: ranks[1]])
    factors = [Factor(a, [*range(-ranks[0], 0), *left]), Factor(b, [*range(-ranks[1], 0), *right])]
    return multiply_out(factors, [*range(-max(ranks), 0), *out], dtype)


@provides(np.matmul, np.linalg.matmul)
def matmul(x1: Value, x2: Value, out: None = None, *, dtype: Any = None) -> Value:
    m, n = "m" * (x1.ndim > 1), "n" * (x2.ndim > 1)
    return _batched("matmul", x1, f"{m}k", x2, f"k{n}", m + n, dtype)


@provides(np.matvec)
def matvec(x1: Value, x2: Value, out: None = None, *, dtype: Any = None) -> Value:
    return _batched("matvec", x1, "mk", x2, "k", "m", dtype)


@provides(np.vecmat)
def vecmat(x1: Value, x2: Value, out: None = None, *, dtype: Any = None) -> Value:
    return _batched("vecmat", conjugate(x1), "k", x2, "kn", "n", dtype)


@provides(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Value, x2: Value, out: None = None, *, axis: int = -1, dtype: Any = None) -> Value:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    return _batched("vecdot", conjugate(a), "k", b, "k", "", dtype)


@provides(np.tensordot, np.linalg.tensordot)
def tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    if not isinstance(axes, list | tuple):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    left, right = (as_axes(as_items(side), x.ndim) for side, x in zip(axes, (a, b), strict=True))
    if len(left) != len(right):
        raise ValueError("shape-mismatch for sum")
    for i, j in zip(left, right, strict=True):
        b = _aligned(a, i, b, j, "dot")
    labels = [left[right.index(j)] if j in right else a.ndim + j for j in range(b.ndim)]
    result = [k for k in (*range(a.ndim), *labels) if k not in left]
    return multiply_out([Factor(a, range(a.ndim)), Factor(b, labels)], result)


@provides(np.dot)
def dot(a: Value, b: Value, out: None = None) -> Value:
    if a.ndim >= 2 and b.ndim > 2 and is_numpy_from("2.6.0"):
        warns("dot of arrays with these ranks is deprecated")
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@provides(np.inner)
def inner(a: Value, b: Value) -> Value:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@provides(np.vdot)
def vdot(a: Value, b: Value) -> Value:
    if a.shape != b.shape:
        a, b = ravel(a), ravel(b)
    return tensordot(conjugate(a), b, a.ndim)


@provides(np.outer)
def outer(a: Value, b: Value, out: None = None) -> Value:
    return tensordot(ravel(a), ravel(b), 0)


@provides(np.linalg.outer)
def outer_of_vectors(x1: Value, x2: Value) -> Value:
    if (x1.ndim, x2.ndim) != (1, 1):
        raise ValueError("Input arrays must be one-dimensional")
    return outer(x1, x2)


@provides(np.kron)
def kron(a: Value, b: Value) -> Value:
    rank = max(a.ndim, b.ndim)
    a, b = with_rank(a, rank), with_rank(b, rank)
    factors = [Factor(a, range(0, 2 * rank, 2)), Factor(b, range(1, 2 * rank, 2))]
    shape = [m * n for m, n in zip(a.shape, b.shape, strict=True)]
    return reshape(multiply_out(factors, range(2 * rank)), shape)


def _subscripts(sublist: Any) -> str:
    """NumPy orders the integer labels of an implicit result as it does A to Z and a to z."""
    letters = dict(enumerate(sorted(primitives.LABELS)))
    return "".join("..." if k is ... else letters[operator.index(k)] for k in sublist)


def _labels(term: str, broadcast_axes: int) -> list[Hashable]:
    before, dots, after = term.partition("...")
    return [*before, *range(-broadcast_axes * bool(dots), 0), *after]


@provides(np.einsum)
def einsum(
    *operands: Any,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Value:
    if isinstance(operands[0], str):
        spec, arrays = operands[0].replace(" ", ""), [array(x) for x in operands[1:]]
    else:
        spec = ",".join(map(_subscripts, operands[1::2]))
        spec += f"->{_subscripts(operands[-1])}" if len(operands) % 2 else ""
        arrays = [array(x) for x in operands[:-1:2]]
    # NumPy judges the subscripts and the casts, and gives the result's dtype and rank.
    model = np.einsum(spec, *map(sample, arrays), dtype=dtype, casting=casting)
    inputs, arrow, result = spec.partition("->")
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, inputs))
        result = "..." + "".join(sorted(k for k, n in counts.items() if n == 1))
    factors = [
        Factor(x, _labels(term, x.ndim - len(term.replace("...", ""))))
        for term, x in zip(inputs.split(","), arrays, strict=True)
    ]
    for x, labels in factors:
        shape = tuple(x.shape[labels.index(k)] for k in labels)
        conform(x, shape, "dimensions in an operand for collapsing an index don't match")
    labels = _labels(result, model.ndim - len(result.replace("...", "")))
    return multiply_out(factors, labels, model.dtype)


@provides(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: None = None) -> Value:
    values = [array(x) for x in arrays]
    if len(values) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(values) > 2 and (
        any(x.ndim != 2 for x in values[1:-1]) or {values[0].ndim, values[-1].ndim} - {1, 2}
    ):
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    while len(values) > 1:  # the search starts from the cheapest products first
        work = [
            expr.hint(a.size * expr.product(b.shape[1:])) for a, b in itertools.pairwise(values)
        ]
        at = work.index(min(work))
        values[at : at + 2] = [dot(values[at], values[at + 1])]
    return values[0]


@provides(np.cross)
def cross(
    a: Value, b: Value, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = result_type(a, b)
    u, v = (list(moveaxis(x.astype(dtype), i, 0)) for x, i in ((a, axisa), (b, axisb)))
    if {len(u), len(v)} - {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if 2 in (len(u), len(v)):
        warns("Arrays of 2-dimensional vectors are deprecated")

    def component(i: int, j: int) -> Value:
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] - u[j] * v[i] if j < len(u) and i < len(v) else u[i] * v[j]

    if len(u) == len(v) == 2:
        return component(0, 1)
    parts = [component(1, 2), component(2, 0), component(0, 1)]
    return stack(parts, as_axis(axisc, parts[0].ndim + 1))


@provides(np.linalg.cross)
def cross_in_space(x1: Value, x2: Value, *, axis: int = -1) -> Value:
    if not all(expr.equal(x.shape[axis], 3) for x in (x1, x2)):
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)
