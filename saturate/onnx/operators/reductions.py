"""Reductions, running sums and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.numbering import producer
from saturate.ir.program import Op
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
    return scalar.quotient(_sum(x.astype(f"{x.dtype.kind}8"), over), count)


def _log_sum_exp(x: Value, over: tuple[int, ...]) -> Value:
    """The largest term is 1, and is kept out of the sum, whose small terms it would round away."""
    x = widened(x)
    top = _combining("maximum")(x, over)
    shifted = x - np.expand_dims(top, over)
    others = _sum(np.where(shifted == 0, 0, np.exp(shifted)), over)
    ties = _sum((shifted == 0).astype(x.dtype), over) - 1
    return np.where(np.isfinite(top), top + np.log1p(others + ties), top)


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
    "ReduceLogSumExp": _log_sum_exp,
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


@operator("Log")
def log(x: Value) -> Value:
    """The logarithm of a sum of exponentials is taken without rounding the sum first."""
    chain: list[Op] = []
    value = x
    while (op := producer(value)) and op.name in ("view", "cast", "reduce") and len(chain) < 4:
        chain.append(op)
        value = Value(op.operands[0], value.builder)
    sums = [step for step in chain if step.name == "reduce"]
    exact = all(step.result.type.dtype.kind == "f" for step in chain)
    if not (
        op and op.name == "exp" and [step.attrs["combine"] for step in sums] == ["add"] and exact
    ):
        return np.log(x)
    y = Value(op.operands[0], value.builder)
    for step in reversed(chain):
        if step.name == "view":
            y = primitives.view(y, step.attrs["map"])
        elif step.name == "reduce":
            y = _log_sum_exp(y, step.attrs["axes"])
    return y.astype(x.dtype)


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
    if not a.ndim or b.ndim != 2:
        raise ValueError(f"it cannot multiply {a.type} by {b.type}")
    if dtype == np.float16:
        a, b = widened(a), widened(b)
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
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
