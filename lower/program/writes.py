"""Follows a region's stores into the arguments' memory, and makes them exact and undoable."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

from saturate.ir.expr import Size, product, variables
from saturate.ir.index import IndexMap
from saturate.ir.program import Var
from saturate.lower.emit.builder import NULL, UNLIKELY
from saturate.lower.kernel import undo
from saturate.lower.loops.arguments import (
    Argument,
    HeldArguments,
    InPlace,
    handed_on,
    is_select,
    origin_of,
)
from saturate.lower.loops.looptree import LoopTree
from saturate.lower.program.buffers import Liveness, Storage
from saturate.lower.program.frame import Frame
from saturate.plan.nests.nest import NestValue, domain_of
from saturate.plan.plan import Kernel


class Changes(NamedTuple):
    """A value is an argument, as it was after `stores` stores, but for these written parts."""

    argument: Argument
    stores: int
    parts: tuple[IndexMap, ...]


class Writes:
    """`repeats` is how often the region runs, as far as the arguments' sizes tell."""

    def __init__(self, frame: Frame, live: Liveness, repeats: Size) -> None:
        self.frame, self.live, self.repeats = frame, live, repeats
        self.changes: dict[Var, Changes] = {}

    def argument_at(self, var: Var) -> Argument | None:
        memory = self.live.storage.get(var)
        return memory.argument if isinstance(memory, Storage) else None

    def guarded(self, kernel: Kernel, tree: LoopTree) -> LoopTree:
        """The tree of a kernel that is about to run, told which of its roots are in arguments."""
        if not self.frame.written:
            return tree
        staged: dict[Var, HeldArguments] = {}

        def of_var(var: Var) -> HeldArguments:
            memory = self.live.storage.get(var)
            return memory.holds if isinstance(memory, Storage) else staged.get(var, HeldArguments())

        # A nest that is cut into pieces may have lost its select in each of them.
        selects = {n.op.result for n in kernel.pattern.nests if is_select(n.stores[0].value)}
        in_place: dict[Var, InPlace] = {}
        targets: dict[Var, Argument] = {}
        stored: dict[Var, HeldArguments] = {}
        for nest in (stage.nest for stage in tree.stages):
            origin = functools.partial(
                origin_of, of_var=of_var, known=dict[NestValue, HeldArguments]()
            )
            for store in nest.stores:
                var, found = store.target.var, origin(store.value)
                found = found.mix() if var in selects else found
                stored[var] = stored.get(var, HeldArguments()).join(found)
                if argument := self.argument_at(var):
                    reads = (read.var for stage in tree.stages for read in stage.nest.reads)
                    names = frozenset(v for v in reads if self.argument_at(v) is argument)
                    chosen = var in selects or is_select(store.value)
                    for other in map(origin, handed_on(store.value, names)):
                        argument.private |= argument in (other.mix() if chosen else other).mixed
                    targets[var] = argument
                    log = argument.log if self.frame.may_fail else None
                    in_place[var] = InPlace(names, log, tree.threads > 1)
                memory = self.live.storage.get(var)
                if not isinstance(memory, Storage):
                    staged[var] = stored[var]
                else:
                    memory.receive(found.join(memory.holds).mix() if nest.op.overwritten else found)
        for op in dict.fromkeys(stage.nest.op for stage in tree.stages):
            if op.name == "update" and op.result in stored and op.result not in in_place:
                self._note_change(op.result, op.operands[0], op.attrs["map"], stored[op.result])
        sizes = {s.nest.op.result: product(domain_of(s.nest.op)) for s in tree.stages}
        entries: dict[Argument, Size] = {}
        for var, argument in targets.items():
            size = sizes.get(var, var.type.size)
            entries[argument] = entries.get(argument, 0) + size
        for argument, count in entries.items():
            self._reserve(argument, count)
        stages = (dataclasses.replace(stage, in_place=in_place) for stage in tree.stages)
        return dataclasses.replace(tree, stages=tuple(stages))

    def _note_change(self, result: Var, base: Var, part: IndexMap, value: HeldArguments) -> None:
        argument = self.argument_at(base)
        before = Changes(argument, argument.stores, ()) if argument else self.changes.get(base)
        if before and before.argument not in value.mixed:
            self.changes[result] = before._replace(parts=(*before.parts, part))

    def _reserve(self, argument: Argument, entries: Size) -> None:
        frame, fn = self.frame, self.frame.fn
        frame.stores_to(argument, logged=frame.may_fail)
        if not frame.may_fail:
            return
        known = variables(entries) <= frame.given
        argument.expected += self.repeats * (entries if known else 1)
        log = frame.logs[argument.log].pointer
        with (
            fn.when(fn.binary("icmp ne", log, NULL), UNLIKELY),
            frame.failing(undo.lacks_room(fn, log, entries), undo.LOG_FULL - argument.number),
        ):
            pass

    def parts_to_commit(self, var: Var, argument: Argument) -> tuple[IndexMap, ...] | None:
        """Where a value differs from what an argument now holds, if that is known."""
        found = self.changes.get(var)
        return found.parts if found and found[:2] == (argument, argument.stores) else None
