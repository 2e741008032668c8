"""The shape of a packed matrix product: which axes are rows and columns, and its block sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from saturate.ir.expr import Axis, hint, variables
from saturate.ir.index import axes
from saturate.ir.primitives import contraction_labels
from saturate.plan.nests.addresses import dense_address, stride
from saturate.plan.nests.nest import Access, Apply, Constant, Nest, NestValue, axis_atoms, reachable
from saturate.plan.nests.op_costs import cycles
from saturate.target.machine import Machine


@dataclass(frozen=True)
class Product:
    """`result[outer, rows, column] = sum(a[outer, rows, depth] * b[outer, depth, column])`.

    A register tile is `height` rows of `vectors` vectors. `b` is packed into panels as wide as
    that tile, `block_depth` by `block_width` at a time, which stay in the second-level cache while
    strips of `a` pass through the first.
    """

    a: NestValue
    b: NestValue
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    column: Axis
    depth: tuple[Axis, ...]
    lanes: int
    vectors: int
    height: int
    block_depth: int
    block_width: int
    in_pairs: bool  # whether words of bytes are widened, each to two pairs of 16-bit numbers

    @property
    def of_bytes(self) -> bool:
        """Whether the operands are words of four bytes, signed in one and unsigned in the other."""
        return self.a.dtype != self.b.dtype

    @property
    def width(self) -> int:
        return self.lanes * self.vectors


def product_of(nest: Nest, machine: Machine) -> Product:
    if "product" in nest.memo:
        return nest.memo["product"]
    left, right, result = contraction_labels(nest.op.attrs["spec"])
    terms = nest.stores[0].value.args
    a, b = terms[0].args if nest.op.name == "contract_bytes" else terms
    *kept, column = axis_atoms(axes(nest.domain)[: nest.rank])
    if result[column.position] in left:
        a, b, right = b, a, left
    lanes = machine.vector_bytes // a.dtype.itemsize
    needed = -(-hint(column.extent) // lanes)
    vectors = min(machine.vector_registers // 8, needed)
    # Each row of the tile takes an address register too, and x86 has few.
    height = min(6 if vectors > 1 else 8, (machine.vector_registers - vectors - 2) // vectors)
    if vectors == 2 and needed in (3, 9) and machine.has_fma and a.dtype.kind == "f":
        vectors, height = 3, 4  # a last panel of one vector would wait on latency
    in_pairs = a.dtype != b.dtype and machine.widens_bytes(lanes)
    if in_pairs and machine.vector_registers == 16:
        height = 4  # the widened bytes and their products take registers too
    # Depth amortizes the tile's loads and stores; a strip of `a` keeps half of the first level.
    block_depth = machine.l1 // 2 // (8 * 8)
    summed = axis_atoms(axes(nest.domain)[nest.rank :])
    depth = min(block_depth, math.prod(hint(axis.extent) for axis in summed))
    panels = max(1, machine.l2 // 2 // (depth * vectors * machine.vector_bytes))
    nest.memo["product"] = Product(
        a,
        b,
        tuple(axis for axis in kept if result[axis.position] in right),
        tuple(axis for axis in kept if result[axis.position] not in right),
        column,
        tuple(sorted(summed, key=lambda axis: (contiguous_along(a, axis, lanes), axis.position))),
        lanes,
        vectors,
        height,
        block_depth,
        panels * vectors * lanes,
        in_pairs,
    )
    return nest.memo["product"]


def widening(node: NestValue) -> tuple[Access | None, list[Apply]]:
    """The read of which an operand is a wider copy, and the few steps that lead from that to it."""
    steps: list[Apply] = []
    while isinstance(node, Apply) and node.name in ("cast", "bitcast", "left_shift"):
        if not all(isinstance(x, Constant) for x in node.args[1:]):
            break
        steps.insert(0, node)
        node = node.args[0]
    plain = not steps or (node.dtype.itemsize == 2 and len(steps) <= 3)
    return node if plain and isinstance(node, Access) else None, steps


def contiguous_along(node: NestValue, axis: Axis, lanes: int) -> bool:
    """Whether the arrays that an operand reads along `axis` are all dense along it."""
    reads = [n for n in reachable([node]) if isinstance(n, Access) and axis in n.free]
    return all(stride(dense_address(read), axis, lanes) in (0, 1) for read in reads)


def in_place(product: Product) -> bool:
    """Whether the register tile can read `a` where it lies."""
    a = product.a
    if not isinstance(a, Access) or a.guards or a.indirect or product.in_pairs:
        return False
    steps = [stride(dense_address(a), axis) for axis in product.depth]
    if any(step is None or any(isinstance(v, Axis) for v in variables(step)) for step in steps):
        return False
    return isinstance(steps[-1], int) and abs(steps[-1]) <= 8


def packing_cycles(node: NestValue, along: Sequence[Axis], lanes: int, machine: Machine) -> float:
    """For one element of an operand. It is fastest along `along[0]`, and transposed otherwise."""
    nodes = reachable([node])
    arithmetic = sum(
        cycles(n.name, tuple(arg.dtype for arg in n.args), n.attrs, machine)
        if isinstance(n, Apply)
        else 0.5 / lanes
        for n in nodes
    )
    for axis, moving in zip(along, (1.5, 3.5), strict=False):
        if contiguous_along(node, axis, lanes):
            return arithmetic + moving / lanes
    return arithmetic + 2.0
