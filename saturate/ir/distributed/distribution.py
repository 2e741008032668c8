"""The distributed attributes of an op: its mesh, and the layouts of its operands and results."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from saturate.ir.attributes import record
from saturate.ir.builder import decomposition
from saturate.ir.distributed.mesh import REDUCTIONS, Mesh, Partial, Placements, Replicate, Shard
from saturate.ir.program import Definition, Op, Var, define
from saturate.ir.types import Type

# reshard(x, kind=name) is x. Its distribution says from which layout to which.
define(Definition("reshard", lambda x, *, kind: x, None, lambda x, *, kind: x, body=decomposition))


@record
@dataclass(frozen=True)
class Layout:
    """Placements by tensor axis: the mesh dimension that splits each, or -1.

    `partial` pairs mesh dimensions with their reductions. `mesh` is None for that of the op.
    """

    dims_mapping: tuple[int, ...]
    partial: tuple[tuple[int, str], ...] = ()
    mesh: Mesh | None = None

    @staticmethod
    def of(placements: Placements, ndim: int) -> Layout:
        dims = {p.axis: dim for dim, p in enumerate(placements) if isinstance(p, Shard)}
        partial = [(dim, p.reduction) for dim, p in enumerate(placements) if isinstance(p, Partial)]
        return Layout(tuple(dims.get(axis, -1) for axis in range(ndim)), tuple(partial))

    def placements(self, mesh: Mesh) -> Placements:
        found: dict[int, Any] = {dim: Shard(axis) for axis, dim in enumerate(self.dims_mapping)}
        found |= {dim: Partial(reduction) for dim, reduction in self.partial}
        return tuple(found.get(dim, Replicate()) for dim in range((self.mesh or mesh).ndim))

    def check(self, type: Type, mesh: Mesh) -> None:
        own = self.mesh or mesh
        if not isinstance(own, Mesh) or not set(own.process_ids) <= set(mesh.process_ids):
            raise ValueError(f"the mesh of a value, {own}, is outside the op's, {mesh}")
        if len(self.dims_mapping) != len(type.shape):
            raise ValueError(f"the dims mapping {self.dims_mapping} does not fit {type}")
        split, partial = [dim for dim in self.dims_mapping if dim != -1], dict(self.partial)
        for dim in (*split, *partial):
            if dim not in range(own.ndim):
                raise ValueError(f"a mesh of shape {own.shape} has no dimension {dim}")
            if split.count(dim) > 1:
                raise ValueError(f"mesh dimension {dim} is mapped to two tensor axes")
            if dim in split and dim in partial:
                raise ValueError(f"mesh dimension {dim} is both sharded and partial")
        if len(partial) < len(self.partial):
            raise ValueError(f"a mesh dimension has two reductions in {self.partial}")
        for reduction in partial.values():
            kinds = {"avg": "fc", "any": "b", "all": "b"}.get(reduction, "biufc")
            if reduction not in REDUCTIONS or type.dtype.kind not in kinds:
                raise ValueError(f"an array of {type.dtype} cannot be a partial {reduction}")


@record
@dataclass(frozen=True)
class Distribution:
    """A layout, or None if it is left open, for each operand and result of an op.

    The members of a list operand have one each, and an optional operand that is absent has none.
    `chunk` numbers the stage of a pipeline that the op belongs to.
    """

    mesh: Mesh | None = None
    operands: tuple[Layout | None, ...] = ()
    results: tuple[Layout | None, ...] = ()
    chunk: int = 0

    def check(self, op: Op) -> None:
        if not isinstance(self.mesh, Mesh):
            raise ValueError("its distribution has no mesh")
        if type(self.chunk) is not int or self.chunk < 0:
            raise ValueError(f"a chunk is numbered from 0, not {self.chunk!r}")
        for name, layouts in ("operands", self.operands), ("results", self.results):
            variables = getattr(op, name)
            if not isinstance(layouts, tuple) or len(layouts) != len(variables):
                raise ValueError(f"its distribution needs a layout for each of its {name}")
            for layout, var in zip(layouts, variables, strict=True):
                if isinstance(layout, Layout):
                    layout.check(var.type, self.mesh)
                elif layout is not None:
                    raise ValueError(f"{layout!r} is not a Layout")


def checked_placements(placements: Any, type: Type, mesh: Mesh) -> Placements:
    """The user's placements for an array, with their axes counted from the front."""
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh, not {mesh!r}")
    given = list(placements) if isinstance(placements, list | tuple) else [placements]
    ndim = len(type.shape)
    if not all(isinstance(p, Replicate | Shard | Partial) for p in given):
        raise TypeError(f"placements are Shard(axis), Replicate() or Partial(...), not {given}")
    if len(given) != mesh.ndim:
        raise ValueError(f"a mesh of shape {mesh.shape} needs {mesh.ndim} placements, not {given}")
    axes = [p.axis for p in given if isinstance(p, Shard)]
    if not all(-ndim <= axis < ndim for axis in axes):
        raise ValueError(f"{given} splits an axis that {type} does not have")
    if len({axis % ndim for axis in axes}) < len(axes):
        raise ValueError(f"{given} splits one axis along two mesh dimensions")
    found = tuple(Shard(p.axis % ndim) if isinstance(p, Shard) else p for p in given)
    Layout.of(found, ndim).check(type, mesh)
    return found


def inherited(
    ops: Sequence[Op], origin: Op, operands: Sequence[Var | None], results: Sequence[Var | None]
) -> Sequence[Op]:
    """Ops that stand for a distributed one, on its mesh and in its chunk.

    `operands` and `results` are the values among theirs that take the layouts of `origin`'s.
    """
    if (given := origin.distribution) is None:
        return ops
    known = dict(zip((*operands, *results), (*given.operands, *given.results), strict=True))

    def marked(op: Op) -> Op:
        reads, gives = (tuple(map(known.get, side)) for side in (op.operands, op.results))
        return op.replace(distribution=Distribution(given.mesh, reads, gives, given.chunk))

    return [op if op.distribution else marked(op) for op in ops]


def adjoint_layouts(origin: Op) -> Op:
    """The op with the layouts that its cotangents have: that of a partial value is whole."""
    given = origin.distribution
    operands, results = (
        tuple(layout and dataclasses.replace(layout, partial=()) for layout in side)
        for side in (given.operands, given.results)
    )
    return origin.replace(distribution=Distribution(given.mesh, operands, results, given.chunk))


def meshes_in(ops: Iterable[Op]) -> list[Mesh]:
    """The meshes that these ops name, and those in their regions, in order."""
    found: list[Mesh | None] = []
    for op in ops:
        if op.name == "place":
            found.append(op.attrs["layout"].mesh)
        if (given := op.distribution) is not None:
            found += [given.mesh, *(x.mesh for x in (*given.operands, *given.results) if x)]
        found += meshes_in(inner for region in op.inner for inner in region.ops)
    return list(dict.fromkeys(filter(None, found)))
