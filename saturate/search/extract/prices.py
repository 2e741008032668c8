"""What a term costs, in cycles of one core, supposing that elementwise work will be fused.

Views and pads are free, elementwise ops and reductions cost their arithmetic, and what must be in
memory costs its traffic too. The planner costs the extracted programs properly.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import hint
from saturate.ir.index import IndexMap, axes
from saturate.ir.primitives import contraction_labels
from saturate.ir.program import Attrs, Family, OpTable
from saturate.ir.routine import cycles_of
from saturate.ir.types import Type
from saturate.plan.nests.op_costs import cycles
from saturate.plan.plan import HOST_SECONDS, HOST_SECONDS_A_BYTE
from saturate.rewrites.labels import moving
from saturate.search.egraphs.terms import DONE, INPUT, RESULT, Head, elements
from saturate.target.machine import Machine

STEP = 0.01  # any op, so that of two forms that are otherwise equal the shorter wins
KERNEL = 100.0  # a loop nest of its own
CHECK = 1500.0  # a self-check: its reduction, and the wait for it


def traffic(type: Type, machine: Machine) -> float:
    """Reading or writing an array once."""
    return elements(type) * type.dtype.itemsize / machine.l3_bandwidth


def _arithmetic(name: str, types: tuple[Type, ...], attrs: Attrs, machine: Machine) -> float:
    try:
        return cycles(name, tuple(type.dtype for type in types), attrs, machine)
    except UnsupportedError:  # the back end reports it with the user's line, if it is still there
        return KERNEL


def _crosses_rows(map: IndexMap, source: Type) -> bool:
    """Whether neighbours in a view lie in different rows of its source."""
    long = [i for i, n in zip(map.index, source.shape, strict=True) if n != 1]
    inner = moving(axes(map.shape))[-1:]
    return bool(inner) and inner[0] in moving(long[:-1]) and inner[0] not in moving(long[-1:])


PRICES: OpTable[Callable[[Head, Machine], float]] = OpTable("price")


def price(head: Head, machine: Machine) -> float:
    return STEP if head.name in (INPUT, RESULT, DONE) else PRICES[head.name](head, machine)


@PRICES.register("constant")
def _free(head: Head, machine: Machine) -> float:
    return 0.0


@PRICES.register("iota", "pad", "bind", "write_back", "loop", "each", "branch", "draw", "hand_back")
def _nominal(head: Head, machine: Machine) -> float:
    """The first two vanish into their readers, and every form of a program has the others.

    What the trips of a loop cost is in `estimates.py`.
    """
    return STEP


@PRICES.register(Family.ELEMENTWISE)
def _elementwise(head: Head, machine: Machine) -> float:
    lanes = machine.vector_bytes // 8  # a scalar takes as long as a vector
    return STEP + _arithmetic(head.name, head.operands, head.attrs, machine) * max(head.size, lanes)


@PRICES.register("contract", "contract_bytes")
def _contraction(head: Head, machine: Machine) -> float:
    (a, b), (left, right, _) = head.operands, contraction_labels(head.attrs["spec"])
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    terms = math.prod(map(hint, sizes.values()))
    moved = sum(traffic(type, machine) for type in (a, b, *head.results))
    # Two fused multiply-adds of whole vectors a cycle.
    return KERNEL + terms * a.dtype.itemsize / (2 * machine.vector_bytes) + moved


@PRICES.register("reduce", "scan")
def _combining(head: Head, machine: Machine) -> float:
    (x,) = head.operands
    each = _arithmetic(head.attrs["combine"], (x, x), Attrs(), machine)
    return STEP + each * elements(x) + head.size + traffic(x, machine) / 2


@PRICES.register("view")
def _view(head: Head, machine: Machine) -> float:
    crosses = _crosses_rows(head.attrs["map"], head.operands[0])
    return STEP + crosses * min(traffic(t, machine) for t in (*head.operands, *head.results)) / 4


@PRICES.register("update", "put")
def _write(head: Head, machine: Machine) -> float:
    """A write is never fused into its readers, so what it stores is read back too."""
    return STEP + 3 * traffic(head.operands[1], machine)


@PRICES.register(Family.HOST, "redo")
def _call(head: Head, machine: Machine) -> float:
    moved = sum(elements(type) * type.dtype.itemsize for type in (*head.operands, *head.results))
    return (HOST_SECONDS + HOST_SECONDS_A_BYTE * moved) * machine.hertz


@PRICES.register(Family.ROUTINE)
def _routine(head: Head, machine: Machine) -> float:
    count, each = cycles_of(head.name, head.operands, head.attrs, machine.vector_bytes)
    return count * each + sum(traffic(type, machine) for type in (*head.operands, *head.results))


@PRICES.register("empty")
def _one_pass(head: Head, machine: Machine) -> float:
    return STEP + traffic(head.results[0], machine) if head.size > 1 else 0.0


@PRICES.register("gather")
def _lookups(head: Head, machine: Machine) -> float:
    """Each index is a load of its own, which takes about a cycle."""
    return STEP + max(traffic(head.results[0], machine), elements(head.operands[1]))


def scale_price(head: Head, machine: Machine) -> float:
    """Estimating an op's rounding errors: about four instructions for each vector that it reads."""
    if head.name not in ("contract", "reduce", "multiply", "divide", "add", "subtract"):
        return 0.0
    read = head.results if head.elementwise else head.operands
    return 2 * sum(elements(type) * type.dtype.itemsize for type in read) / machine.vector_bytes


def check_price(head: Head, machine: Machine, stable: bool = False) -> float:
    """Checking the result of an op: it is stored and read twice, and fusion stops there."""
    if stable:  # only for NaNs and infinities
        return KERNEL + 2 * traffic(head.results[0], machine)
    unfused = traffic(head.operands[0], machine) if head.name == "reduce" else 0.0
    return CHECK + 3 * traffic(head.results[0], machine) + unfused / 2
