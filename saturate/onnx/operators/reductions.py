"""Reductions, running sums and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from saturate import ops
from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.value import Value
from saturate.onnx.folding import integer, ints
from saturate.onnx.registry import operator
from saturate.ops.nn.conventions import widened
from saturate.ops.numpy.slicing import shifted

Reduction = Callable[[Value, tuple[int, ...]], Value]


def _combining(combine: str) -> Reduction:
    return lambda x, over: primitives.reduce(x, combine, over) if over else x


_sum = _combining("add")


def _mean(x: Value, over: tuple[int, ...]) -> Value:
    count = expr.product(x.shape[i] for i in over)
    if x.dtype.kind == "f":
        return _sum(widened(x), over) / count
    return scalar.quotient(_sum(x, over), count)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _sum,
    "ReduceProd": _combining("multiply"),
    "ReduceMax": _combining("maximum"),
    "ReduceMin": _combining("minimum"),
    "ReduceMean": _mean,
    "ReduceL1": lambda x, over: _sum(abs(x), over),
    "ReduceL2": lambda x, over: np.sqrt(_sum(np.square(widened(x)), over)),
    "ReduceSumSquare": lambda x, over: _sum(x * x, over),
    "ReduceLogSum": lambda x, over: np.log(_sum(widened(x), over)),
    "ReduceLogSumExp": lambda x, over: ops.logsumexp(x, over) if over else x,
}


def _reducing(reduction: Reduction) -> Callable[..., Value]:
    def convert(
        x: Value, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        over = normalize_axis_tuple([] if axes is None else ints(axes), x.ndim)
        if not over and not noop_with_empty_axes:
            over = tuple(range(x.ndim))
        result = reduction(x, over).astype(x.dtype)
        return np.expand_dims(result, over) if keepdims else result

    return convert


for _name, _reduction in _REDUCTIONS.items():
    operator(_name)(_reducing(_reduction))


def _locating(find: Any) -> Callable[..., Value]:
    def convert(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        if select_last_index:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return find(x, axis, keepdims=bool(keepdims))

    return convert


operator("ArgMax")(_locating(np.argmax))
operator("ArgMin")(_locating(np.argmin))


def _running(combine: str) -> Callable[..., Value]:
    def convert(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        along = normalize_axis_index(integer(axis), x.ndim)
        x = np.flip(x, along) if reverse else x
        if exclusive:
            x = shifted(x, along, 1, primitives.identity(combine, x.dtype))
        result = primitives.scan(x, combine, along)
        return np.flip(result, along) if reverse else result

    return convert


operator("CumSum")(_running("add"))
operator("CumProd")(_running("multiply"))


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return a @ b


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    dtype = a.dtype
    if (a.ndim, b.ndim) != (2, 2):
        raise ValueError(f"it multiplies matrices, not {a.type} and {b.type}")
    if dtype == np.float16:
        a, b = widened(a), widened(b)
    y = (a.T if transA else a) @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta:
        y = y + broadcast(c if beta == 1 else c * beta, y.shape)
    return y.astype(dtype)


@operator("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return np.einsum(equation, *operands).astype(operands[0].dtype)


@operator("Det")
def determinant(x: Value) -> Value:
    return np.linalg.det(widened(x)).astype(x.dtype)
