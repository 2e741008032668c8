"""When an update can reuse its base's memory."""

from __future__ import annotations

from collections.abc import Container, Sequence

from saturate.ir.expr import Axis, Size, nonnegative, substitute, variables
from saturate.ir.program import Op, Var
from saturate.plan.nests.demand import push_demand
from saturate.plan.nests.nest import Access, Nest
from saturate.plan.tracker import FusionGroup

_UNUSED_POSITIONS = 5000  # no nest has an axis from here on


def _elsewhere(e: Size) -> Size:
    """The index over fresh axes, so that it stands for any other iteration of any nest."""
    axes = (v for v in variables(e) if isinstance(v, Axis))
    return substitute(e, {v: Axis(v.position + _UNUSED_POSITIONS, v.extent).expr for v in axes})


def _disjoint(read: Access, target: Access) -> bool:
    return not read.indirect and any(
        nonnegative(_elsewhere(r) - w - 1) or nonnegative(w - _elsewhere(r) - 1)
        for r, w in zip(read.index, target.index, strict=True)
    )


def reads_own_writes(
    nests: Sequence[Nest], writer: Nest, base: Container[Var], tiled: bool
) -> bool:
    """Whether a kernel could read an element of `base` after `writer` has stored over it.

    `base` holds every name of that memory. In a kernel that is not `tiled`, each nest ends before
    the next begins.
    """
    target = writer.stores[0].target
    single = not target.free
    for nest in nests:
        if nests.index(nest) < nests.index(writer) and not tiled:
            continue
        for read in nest.reads:
            if read.var not in base or (nest is writer and single and writer.kind == "map"):
                continue
            if read.var.type != target.var.type or writer.kind != "map":
                return True
            same = nest is writer and read.index == target.index and not read.indirect
            if not same and not _disjoint(read, target):
                return True
    return False


def reads_only_ahead(kernel: FusionGroup, writer: Nest, base: Container[Var]) -> bool:
    """Whether each element of `base` is last read just before `writer` stores the same element."""
    target, nests = writer.stores[0].target, kernel.nests
    boxes = push_demand(nests, kernel.roots, kernel.space).domains
    return writer.kind == "map" and all(
        nests.index(nest) <= nests.index(writer)
        and boxes[nest.op.result] == boxes[writer.op.result]
        and (read.index, read.var.type) == (target.index, target.var.type)
        for nest in nests
        for read in nest.reads
        if read.var in base
    )


def fills_a_box(op: Op) -> tuple[tuple[Size, Size], ...] | None:
    """For an update of a plain slice, its start and extent along each axis of the base."""
    if op.name != "update":
        return None
    box, used = [], []
    for e in op.attrs["map"].index:
        axes = [v for v in variables(e) if isinstance(v, Axis)]
        start = e - sum(axis.expr for axis in axes)
        used += axes
        if len(axes) > 1 or not variables(start).isdisjoint(axes):
            return None
        box.append((start, axes[0].extent if axes else 1))
    walked = sum(n != 1 for n in op.attrs["map"].shape)
    return tuple(box) if len(used) == len(set(used)) == walked else None
