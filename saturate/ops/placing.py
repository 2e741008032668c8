"""`reshard`, and the ops by which a program says where a value lies. They compute nothing."""

from __future__ import annotations

import dataclasses
from typing import Any

from saturate.ir.builder import building, decomposition, emit
from saturate.ir.composite import dispatch
from saturate.ir.distributed.distribution import Layout, checked_placements
from saturate.ir.distributed.mesh import Mesh
from saturate.ir.errors import expect
from saturate.ir.program import Definition, define
from saturate.ir.types import Type
from saturate.ir.value import Value, as_value


def _place_type(x: Type, *, layout: Layout, dims: int) -> Type:
    expect(isinstance(layout, Layout) and 0 < dims <= 32, "place takes a layout on a mesh")
    expect(layout.mesh is None or layout.mesh.ndim == dims, f"the mesh must have {dims} dimensions")
    layout.check(x, layout.mesh or Mesh((1,) * dims))
    return x


def _first(x: Any, *others: Any, **attrs: Any) -> Any:
    return x


def _place_back(cotangents: Any, results: Any, operands: Any, layout: Layout, dims: int) -> Any:
    there = emit("place", *cotangents, layout=dataclasses.replace(layout, partial=()), dims=dims)
    return [emit("place_like", there, *operands) if layout.mesh else there]


def _like_back(cotangents: Any, results: Any, operands: Any) -> Any:
    return [emit("place_like", *cotangents, operands[0]), None]


# place(x, layout, dims) is x in a layout, on the layout's mesh or else on its own, which has `dims`
# dimensions. place_like(x, other) is x on the mesh of the other, whose elements it does not read.
define(Definition("place", _place_type, None, _first, _place_back, body=decomposition))
define(Definition("place_like", lambda x, other: x, None, _first, _like_back, body=decomposition))


def reshard(x: Any, placements: Any, mesh: Mesh | None = None) -> Any:
    """`x` in these placements, on `mesh` or else on its own.

    In a function of sharded arrays the plan obeys that. On a plain array it is the identity.
    """

    def placed(x: Any) -> Value:
        x, count = as_value(x), len(placements) if isinstance(placements, list | tuple) else 1
        found = checked_placements(placements, x.type, Mesh((1,) * count) if mesh is None else mesh)
        layout = dataclasses.replace(Layout.of(found, x.ndim), mesh=mesh)
        return emit("place", x, layout=layout, dims=count)

    if building():
        return dispatch(placed, x)
    return x.reshard(placements, mesh) if hasattr(type(x), "__saturate_sharded__") else x
