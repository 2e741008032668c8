"""A `draw` op as a function that fills its result."""

from __future__ import annotations

from collections.abc import Callable

from saturate.calls.generators import state_type
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size
from saturate.ir.program import Op
from saturate.lower.draws import discrete, legacy, modern, standard
from saturate.lower.draws.bits import Stream
from saturate.lower.emit.builder import memory_type
from saturate.lower.emit.module import LlvmModule
from saturate.lower.emit.scalar_code import Word

_SAMPLERS = {
    "Generator": modern.SAMPLERS,
    "RandomState": legacy.SAMPLERS,
    "Random": standard.SAMPLERS,
}
_SPARE_WORDS = 32  # NumPy's set-up for a binomial has 17


def scratch_bytes(op: Op) -> Size:
    method = op.attrs["method"]
    if method == "weighted":
        return op.operands[-1].type.nbytes
    if method not in ("distinct", "sample"):
        return 0
    return 8 * discrete.scratch_words(op.results[-1].type.size, op.attrs["total"])


def drawing_function(module: LlvmModule, op: Op, looped: bool) -> str:
    """Its parameters are the two states, the result, its size, scratch memory, the `total`,
    and a pointer and a size for each parameter of the distribution."""
    family, method = op.attrs["family"], op.attrs["method"]
    types = [var.type for var in op.operands[len(op.results) - 1 :]]
    result = op.results[-1].type
    g = Stream(module, op.attrs["source"])
    out, count, scratch = g.parameter("ptr", "noalias"), g.parameter("i64"), g.parameter("ptr")
    total = g.parameter("i64")
    given = [(g.parameter("ptr"), g.parameter("i64")) for _ in types]
    scalars = [
        None if type.shape else data.at(0, memory_type(type.dtype)).get()
        for type, (data, _) in zip(types, given, strict=True)
    ]
    if not op.attrs["cached"]:
        g.spare = g.room(_SPARE_WORDS)
        g.fill(g.spare, 0, g.number(8 * _SPARE_WORDS))
    if method == "permutation":
        discrete.permutation(g, family, out, count)
    elif method == "weighted":
        discrete.weighted(g, family, out, count, scratch, *given[0])
    elif method in ("distinct", "sample"):
        with g.when(count <= total):
            getattr(discrete, method)(g, out, count, scratch, total, *scalars)
    else:
        sampler, state = _sampler(op), g.state
        words = int(state_type(g.source).size)
        in_registers = bool(result.shape) and not g.is_twister
        if in_registers:
            g.state = g.room(words)
            g.copy(g.state, state, 8 * words)
        for i in g.count(0, count) if result.shape else [g.number(0)]:
            parameters = [
                scalar or data.at(i, memory_type(type.dtype)).get()
                for scalar, type, (data, _) in zip(scalars, types, given, strict=True)
            ]
            out.at(i, memory_type(result.dtype)).set(sampler(g, *parameters))
        if in_registers:
            g.copy(state, g.state, 8 * words)
    return g.finish("alwaysinline" if looped and not result.shape else "noinline")


def _sampler(op: Op) -> Callable[..., Word]:
    family, method, dtype = op.attrs["family"], op.attrs["method"], op.results[-1].type.dtype
    if method == "integers":
        return discrete.integers(family, 1 if dtype.kind == "b" else 8 * dtype.itemsize)
    name = f"{method}.float32" if dtype.name == "float32" else method
    if name not in _SAMPLERS[family]:
        raise UnsupportedError(f"{family}.{name} has no native sampler", op.source)
    return _SAMPLERS[family][name]
