"""One process's place in a mesh, and the reshards as the ops that it runs there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir import primitives
from saturate.ir.builder import current
from saturate.ir.distributed.mesh import (
    REDUCTIONS,
    Coordinates,
    Mesh,
    Partial,
    Placements,
    Shard,
    block,
    extents,
    span,
)
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import Type
from saturate.ir.value import Value
from saturate.sharding import collectives  # noqa: F401 (defines their ops)
from saturate.sharding.job import line


def neutral(combine: str, dtype: np.dtype) -> np.generic:
    """What leaves a value's bits as they are; in a sum that is minus zero."""
    start = primitives.identity(combine, dtype)
    return -start if combine == "add" and dtype.kind in "fc" else start


def window(x: Value, spans: Sequence[tuple[Any, Any]], fill: Any = 0) -> Value:
    """The part of `x` between these starts and stops, which may lie outside it."""
    shape = extents(spans)
    if 0 in (*shape, *x.shape):
        return primitives.full(shape, fill, x.dtype)
    index = (i + start for i, (start, _) in zip(axes(shape), spans, strict=True))
    return primitives.pad(x, IndexMap(shape, tuple(index)), fill)


def along(x: Value, axis: int, part: tuple[Any, Any], fill: Any = 0) -> Value:
    return window(x, [part if i == axis else (0, n) for i, n in enumerate(x.shape)], fill)


class Seat(NamedTuple):
    mesh: Mesh
    at: Coordinates

    def spans(self, type: Type, placements: Placements) -> list[Any]:
        return block(type.shape, self.mesh, placements, self.at)

    def local(self, type: Type, placements: Placements) -> Type:
        return Type(type.dtype, extents(self.spans(type, placements)))

    def collective(
        self,
        name: str,
        dim: int | None,
        operands: Sequence[Value],
        types: Sequence[Type],
        **attrs: Any,
    ) -> list[Value]:
        """Emit a collective along one dimension, or on the whole mesh."""
        everyone = tuple(sorted(self.mesh.process_ids))
        ranks = everyone if dim is None else line(self.mesh, self.at, dim)
        return current().emit(name, operands, {"ranks": ranks, "types": tuple(types), **attrs})

    def resharded(self, x: Value, type: Type, source: Placements, target: Placements) -> Value:
        """The block of a value of `type`, after a step along at most one dimension."""
        dim = next(
            (i for i, pair in enumerate(zip(source, target, strict=True)) if len(set(pair)) > 1),
            None,
        )
        if dim is None or self.mesh.shape[dim] == 1:
            return x
        before, after, parts = source[dim], target[dim], self.mesh.shape[dim]

        def sent(name: str, **attrs: Any) -> Value:
            return self.collective(name, dim, [x], [self.local(type, target)], **attrs)[0]

        def part(axis: int) -> tuple[int, int]:
            return span(type.shape[axis], parts, self.at[dim])

        match before, after:
            case Partial(reduction), _:
                scatter = {"axis": after.axis} if isinstance(after, Shard) else {}
                name = "reduce_scatter" if scatter else "all_reduce"
                total = sent(name, combine=REDUCTIONS[reduction], **scatter)
                return total / parts if reduction == "avg" else total
            case Shard(axis), Shard(other):
                return sent("all_to_all", join=axis, split=other)
            case Shard(axis), Partial(reduction):
                start, fill = part(axis)[0], neutral(REDUCTIONS[reduction], x.dtype)
                return along(x, axis, (-start, type.shape[axis] - start), fill)
            case Shard(axis), _:
                return sent("all_gather", axis=axis)
            case _, Shard(axis):
                return along(x, axis, part(axis))
            case _, Partial("sum" | "prod" as reduction) if self.at[dim]:
                return primitives.full(x.shape, neutral(REDUCTIONS[reduction], x.dtype), x.dtype)
        return x
