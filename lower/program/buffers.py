"""Buffer planning: where each stored value lies, and when its memory can be used again."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from saturate.ir.expr import Size, hint, limits
from saturate.ir.program import Program, Var
from saturate.lower.emit.builder import LlvmValue
from saturate.lower.loops.arguments import Argument, HeldArguments
from saturate.plan.plan import Kernel, Plan, Step, is_reshape
from saturate.target.machine import LINE

PAGE = 4096


@dataclass(eq=False)
class Storage:
    """A block of memory. Until the code is complete, a temporary may still be placed elsewhere.

    It stands in the code at the point where its pointer is defined, as `definition`.
    """

    pointer: LlvmValue
    nbytes: Size
    start: int = 0
    end: int = 0
    temporary: bool = False
    definition: str = ""  # LLVM text; a parameter needs none
    size: LlvmValue | None = None  # of a temporary, in bytes
    parts: list[Storage] = field(default_factory=list)  # the pointer is one of theirs
    argument: Argument | None = None  # the written input whose memory this is
    origin: HeldArguments = HeldArguments()
    is_scalar: bool = False

    def __str__(self) -> str:
        return self.definition

    @property
    def holds(self) -> HeldArguments:
        """An argument's own memory is up to date, whatever was stored there."""
        own = frozenset([self.argument] if self.argument else [])
        return HeldArguments(self.origin.copied | own, self.origin.mixed - own)

    def receive(self, origin: HeldArguments) -> None:
        if self.is_scalar:  # an element that is read and stored again is written
            origin = HeldArguments(
                *(frozenset(a for a in x if a.var.type.size == 1) for x in origin)
            )
        self.origin = self.origin.join(origin)

    def touch(self, time: int) -> None:
        self.end = time
        for part in self.parts:
            part.touch(time)

    def place(self, other: Storage) -> None:
        """Make this temporary another name for `other`."""
        self.temporary, self.parts = False, [other]
        other.receive(self.holds.mix())
        self.definition = f"{self.pointer.text} = getelementptr i8, {other.pointer}, i64 0"

    def may_be(self, other: Storage) -> bool:
        return self is other or any(part.may_be(other) for part in self.parts)

    @property
    def static_bytes(self) -> int | None:
        """A constant bound on its size, unless that would waste much."""
        most = limits(self.nbytes)[1]
        return (
            max(most, 0)
            if most is not None and most <= max(8 * hint(self.nbytes), 1 << 20)
            else None
        )


class Liveness:
    """The storage of each value of one region, and whether it may be overwritten."""

    def __init__(self, plan: Plan, inputs: Sequence[Storage], owned: Iterable[Storage]) -> None:
        self.storage: dict[Var, Storage] = {}
        self.names: dict[Storage, list[Var]] = {}
        self.owned = set(owned)
        self.now = 0
        self.last_use = {var: at for at, step in enumerate(plan.steps) for var in _uses(step)}
        kept = [op.operands[1] for op in plan.program.ops if op.name == "write_back"]
        self.last_use |= dict.fromkeys((*plan.program.outputs, *kept), len(plan.steps))
        for var, storage in zip(plan.program.inputs, inputs, strict=True):
            self.assign(var, storage)

    def assign(self, var: Var, storage: Storage) -> None:
        self.storage[var] = storage
        self.names[storage] = [*self.live_names(storage), var]

    def live_names(self, storage: Storage) -> list[Var]:
        return [
            var for var in self.names.get(storage, ()) if self.last_use.get(var, -1) >= self.now
        ]

    def is_free(self, storage: Storage) -> bool:
        """Whether the current step may overwrite it."""
        later = any(self.last_use[var] > self.now for var in self.live_names(storage))
        return storage in self.owned and not later

    def can_take(self, var: Var, operands: Sequence[Var]) -> bool:
        """Whether a step may overwrite `var` and still read its other operands."""
        storage = self.storage[var]
        return self.is_free(storage) and sum(self.storage[v] is storage for v in operands) == 1


def _uses(step: Kernel | Step) -> tuple[Var, ...]:
    skipped = isinstance(step, Step) and step.op.name == "write_back"
    return () if skipped else step.operands


def origins(region: Program) -> list[int | None]:
    """For each output, the input whose memory it keeps if every update is made in place."""
    origin: dict[Var, int | None] = {var: at for at, var in enumerate(region.inputs)}
    for op in region.ops:
        sources: Sequence[Var | None] = op.operands if is_reshape(op) else op.overwritten
        if op.name == "branch":
            sources = [
                None if at is None else op.operands[1 + at] for at in branch_origins(op.regions)
            ]
        origin |= {
            result: origin.get(source) if source else None
            for result, source in zip(op.results, sources, strict=False)
        }
    return [origin.get(var) for var in region.outputs]


def branch_origins(arms: Sequence[Program]) -> list[int | None]:
    return [b if a is None else a for a, b in zip(*map(origins, arms), strict=True)]


def arena_offsets(blocks: Sequence[Storage]) -> tuple[dict[Storage, int], int]:
    """First-fit offsets for blocks in order of their start, and the size of the arena."""
    offsets: dict[Storage, int] = {}
    live: list[tuple[int, int, int]] = []  # start, stop, and the time it ends
    total = 0
    for block in blocks:
        live = [item for item in live if item[2] >= block.start]
        size = -(-(block.static_bytes or 1) // LINE) * LINE
        # Streams that are a whole number of pages apart contend for the same cache sets.
        size += 5 * LINE * (size % PAGE == 0)
        offset = 0
        for start, stop, _ in live:
            if offset + size <= start:
                break
            offset = stop
        bisect.insort(live, (offset, offset + size, block.end))
        offsets[block], total = offset, max(total, offset + size)
    return offsets, total


def slot_numbers(blocks: Sequence[Storage]) -> dict[Storage, int]:
    """Run-time slots, from 1 up, for blocks in order of their start."""
    slots: dict[Storage, int] = {}
    busy: list[tuple[int, int]] = []
    for block in blocks:
        slot = heapq.heappop(busy)[1] if busy and busy[0][0] < block.start else len(busy) + 1
        slots[block] = slot
        heapq.heappush(busy, (block.end, slot))
    return slots
