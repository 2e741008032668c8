"""One program under a choice of forms: its nests, its kernels and their costs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from saturate.ir.expr import hint
from saturate.ir.index import Shape
from saturate.ir.program import Kind, Op, Program, Var
from saturate.plan.nests.demand import Alignment
from saturate.plan.nests.nest import Apply, Nest, build_nest
from saturate.plan.overwrite import fills_a_box, reads_own_writes
from saturate.plan.plan import is_reshape
from saturate.plan.scheduling.bandwidth import Surroundings, copy_seconds
from saturate.plan.scheduling.cost import DISPATCH, Cost, kernel_cost
from saturate.plan.scheduling.summary import Summary, summarize
from saturate.plan.tracker import Form, FusionGroup, own_alignment
from saturate.rewrites.algebra import blocks
from saturate.rewrites.algebra.registry import TOPICS
from saturate.search.extract.emission import CHECK
from saturate.search.fusion.legality import Forms
from saturate.target.machine import Machine

# Beyond these sizes fusion saves next to nothing, while compiling slows down.
MOST_NESTS, MOST_INSTRUCTIONS, MOST_INLINED = 24, 600, 160
# Scheduling tries each reduction's loops inside every choice for the reductions around it.
MOST_NESTED_REDUCTIONS = 3

_BY_BLOCKS = {rule.name for rule in TOPICS[blocks]}


@functools.lru_cache(maxsize=1 << 11)
def _cost(summary: Summary, machine: Machine, thorough: bool) -> Cost:
    return kernel_cost(summary, machine, thorough)


@dataclass
class KnownKernels:
    """What one search has learnt, in all the programs that it compares."""

    outlines: dict[Hashable, int] = field(default_factory=dict)
    summaries: dict[Hashable, Summary] = field(default_factory=dict)


class FusionState:
    """The form chosen so far for each value of a program. Every value starts out stored."""

    def __init__(
        self, program: Program, legal: Forms, machine: Machine, known: KnownKernels
    ) -> None:
        self.program, self.legal, self.machine, self.known = program, legal, machine, known
        self.producer = {var: op for op in program.ops for var in op.results}
        self.position = {var: at for at, op in enumerate(program.ops) for var in op.results}
        self.kind = {var: op.kind for var, op in self.producer.items()}
        self.consumers: dict[Var, list[Op]] = {}
        self.overwritten_at: dict[Var, int] = {}
        for at, op in enumerate(program.ops):
            for var in dict.fromkeys(op.operands):
                self.consumers.setdefault(var, []).append(op)
            for var in op.overwritten:
                self.overwritten_at.setdefault(var, at)
        self.surroundings = Surroundings(program, machine)
        self.forms = dict.fromkeys(self.producer, Form.STORED)
        self.inlined: dict[Var, Op] = {}
        self.nests: dict[Var, Nest] = {}
        self.settled: dict[Var, float] = {}  # the time of each kernel, with the forms so far
        self.stored_because: dict[Var, str] = {}
        self.decided: dict[Var, int] = {}  # when each value got its form
        self._clock = itertools.count()

    def set_form(self, var: Var, form: Form) -> None:
        self.forms[var] = form
        self.decided[var] = next(self._clock)
        self.inlined.pop(var, None)
        if form == Form.INLINED:
            self.inlined[var] = self.producer[var]

    def is_kernel(self, var: Var) -> bool:
        stored = self.forms.get(var) == Form.STORED and self.kind[var] != Kind.OPAQUE
        return stored and not is_reshape(self.producer[var])

    def shares_a_pass(self, op: Op) -> bool:
        """Whether it is a self-check's norm of a large array, or what a rule keeps of its blocks.

        Fused into what follows it would read that array again, so it merges as a sibling.
        """
        if op.name not in ("reduce", "contract") or not op.result.type.shape:
            return False
        read, kept = (hint(var.type.nbytes) for var in (op.operands[0], op.result))
        if is_of_blocks(op):
            return (
                read > max(self.machine.l2, 4 * kept)
                and op.result.type.shape != op.operands[0].type.shape[1:]
            )
        return op.name == "reduce" and CHECK in op.rules and read > self.machine.l2 // 8

    def nest(self, var: Var) -> Nest:
        if var not in self.nests:
            self.nests[var] = build_nest([self.producer[var]], self.inlined.get)
        return self.nests[var]

    def members(self, roots: Iterable[Var]) -> list[Nest]:
        """The nests of the kernel that stores `roots`, in program order."""
        found, pending = set(), list(roots)
        while pending:
            var = pending.pop()
            if var not in found:
                found.add(var)
                reads = self.nest(var).reads
                pending += [r.var for r in reads if self.forms.get(r.var) == Form.STAGED]
        return [self.nest(var) for var in sorted(found, key=self.position.__getitem__)]

    def cost(
        self, nests: Sequence[Nest], roots: Mapping[Var, Alignment], space: Shape, thorough: bool
    ) -> Cost:
        """Kernels that differ only in their values, as those of repeated layers do, are
        scheduled and costed once."""
        numbers: dict[Var, int] = {}
        outlines = tuple(
            (outline, *[numbers.setdefault(var, len(numbers)) for var in values])
            for outline, values in map(self._outline, nests)
        )
        around, constants = self.surroundings.bandwidth, self.surroundings.constants
        places = tuple([(around(var), var in constants, roots.get(var)) for var in numbers])
        if (key := (outlines, places, space, self.machine)) not in self.known.summaries:
            self.known.summaries[key] = summarize(nests, roots, space, self.surroundings)
        return _cost(self.known.summaries[key], self.machine, thorough)

    def _outline(self, nest: Nest) -> tuple[int, list[Var]]:
        """A number that equal nests share, and the values that it reads and stores."""
        if "outline" not in nest.memo:
            numbers: dict[Var, int] = {}
            ops = tuple(
                (
                    op.name,
                    op.attrs,
                    *[numbers.setdefault(x, len(numbers)) for x in (op.result, *op.operands)],
                )
                for op in (nest.op, *map(self.producer.__getitem__, nest.inlined))
            )
            outlines, outline = self.known.outlines, (ops, *[var.type for var in numbers])
            values = [var for var in numbers if var not in nest.inlined]
            nest.memo["outline"] = outlines.setdefault(outline, len(outlines)), values
        return nest.memo["outline"]

    def seconds(self, root: Var) -> float:
        """The time of one root's kernel, with the copies that its reads force on updates."""
        nests = self.members([root])
        own = nests[-1]
        if len(nests) > MOST_NESTS or any(map(_too_large, nests)):
            return float("inf")
        cost = self.cost(nests, {root: own_alignment(own.domain)}, own.domain, False)
        here = self.position[root]
        late = {
            r.var for n in nests for r in n.reads if self.overwritten_at.get(r.var, here) < here
        }
        copies = sorted(hint(var.type.nbytes) for var in late)
        base = own.op.overwritten
        if base and reads_own_writes(nests, own, base, bool(cost.blocks)):
            kept = hint(own.op.operands[1].type.nbytes) if fills_a_box(own.op) else 0
            copies.append(max(hint(root.type.nbytes) - kept, 0))
        return cost.seconds + sum(copy_seconds(n, self.machine) for n in copies)

    def slack(self, values: Iterable[Var], seconds: float) -> float:
        """What fusing may lose: a small value gains nothing itself, but lets others follow it."""
        small = all(hint(var.type.nbytes) <= self.machine.l1 * 2 for var in values)
        return min(0.04 * seconds, 4 * DISPATCH / self.machine.hertz + 0.01 * seconds) * small

    def pattern(self, roots: Mapping[Var, Alignment], space: Shape) -> FusionGroup:
        forms, pending = dict.fromkeys(roots, Form.STORED), list(roots)
        while pending:
            op = self.producer[pending.pop()]
            for var in op.operands[len(op.overwritten) :]:
                form = Form.INLINED if var in self.inlined else self.forms.get(var, Form.STORED)
                if form != Form.STORED and var not in forms:
                    forms[var] = form
                    pending.append(var)
        ops = tuple(self.producer[var] for var in sorted(forms, key=self.position.__getitem__))
        return FusionGroup(ops, forms, roots, space)

    def derivation(self, kernel: FusionGroup) -> dict[Var, str]:
        """A kernel's fused values in the order of the decisions, each with its rules."""
        fused = sorted(
            kernel.forms.keys() - kernel.roots.keys(),
            key=lambda var: (self.decided.get(var, -1), self.position[var]),
        )
        names = (self.legal.get(var, {}).get(kernel.forms[var], ["inline_view"]) for var in fused)
        return {var: ", ".join(sorted(rules)) for var, rules in zip(fused, names, strict=True)}


def is_of_blocks(op: Op) -> bool:
    """Whether it stems from a rule that reduces an array by blocks, to read it once."""
    return not _BY_BLOCKS.isdisjoint(op.rules)


def _too_large(nest: Nest) -> bool:
    """One op alone is never too large, whatever it expands to."""
    several = sum(isinstance(node, Apply) for node in nest.nodes) > 1
    return (
        len(nest.inlined) > 2 * MOST_INLINED
        or (several and nest.instructions > MOST_INSTRUCTIONS)
        or max(nest.reduction_depths.values(), default=0) > MOST_NESTED_REDUCTIONS
    )
