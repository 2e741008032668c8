"""The fusion tracker: the log of instructions that builds a kernel from its ops.

Lowering knows a kernel only by replaying its log, so a report of the log cannot drift from the
code. After any prefix, the patterns so far are smaller kernels that compute the same values.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import overload

from saturate.ir.index import IndexMap, Shape
from saturate.ir.program import Op, Var
from saturate.plan.nests.demand import Alignment
from saturate.plan.nests.nest import Nest, build_nest, domain_of
from saturate.plan.scheduling.cost import Blocks


class Form(enum.IntEnum):
    STORED = 0  # in memory, whole
    STAGED = 1  # a tile at a time, inside its consumers' outer loops
    INLINED = 2  # an element at a time, in a register


@dataclass(frozen=True)
class FusionGroup:
    """A kernel, whole or part-built. Its outer loops walk `space`, its anchor's domain."""

    ops: tuple[Op, ...]  # producers first
    forms: Mapping[Var, Form]
    roots: Mapping[Var, Alignment]  # the stored values
    space: Shape
    blocks: Blocks = ()

    @functools.cached_property
    def inlined(self) -> dict[Var, Op]:
        return {op.result: op for op in self.ops if self.forms[op.result] == Form.INLINED}

    @functools.cached_property
    def nests(self) -> list[Nest]:
        """Producers first. A staged value that padding hides altogether has none."""
        found, needed = [], set(self.roots)
        for op in reversed(self.ops):
            if op.result in needed:
                found.append(build_nest([op], self.inlined.get))
                needed.update(read.var for read in found[-1].reads)
        return found[::-1]

    @functools.cached_property
    def operands(self) -> tuple[Var, ...]:
        """The values that other steps must have stored."""
        return tuple({v: None for op in self.ops for v in op.operands if v not in self.forms})

    def text(self, names: Mapping[Var, str] | None = None) -> str:
        """Its space, and each op with its form."""
        show = _writer(names)
        ops = (f"  {self.forms[op.result].name.lower():<8}{show(op)}" for op in self.ops)
        return "\n".join([f"pattern over {show(self.space)}", *ops])

    __str__ = text


@dataclass(frozen=True)
class InitPattern:
    """An op becomes a pattern of its own, named by its result."""

    op: Op


@dataclass(frozen=True)
class Copy:
    """A shared producer is duplicated, so that one more consumer can recompute it."""

    pattern: Var


@dataclass(frozen=True)
class TrivialInline:
    """`upstream` is computed in a register wherever `downstream` needs an element."""

    upstream: Var
    downstream: Var
    rule: str | None = None


@dataclass(frozen=True)
class AxisTransform:
    """The view `upstream` dissolves into the indices of `downstream`, along `route`."""

    upstream: Var
    downstream: Var
    route: IndexMap
    rule: str | None = None


@dataclass(frozen=True)
class TmpTransform:
    """The loops of `upstream` move inside those of `downstream`, and fill a temporary tile."""

    upstream: Var
    downstream: Var
    rule: str | None = None


@dataclass(frozen=True)
class TrivialLoopAlign:
    """The axes of a pattern's root are renumbered as those of `space`."""

    pattern: Var
    space: Shape
    alignment: Alignment


@dataclass(frozen=True)
class Combine:
    """`sibling`, aligned to the same space, joins the loops of `pattern`."""

    pattern: Var
    sibling: Var
    rule: str | None = "merge_siblings"


@dataclass(frozen=True)
class Return:
    """The pattern is the kernel, with these outer loops."""

    pattern: Var
    blocks: Blocks


Instruction = (
    InitPattern
    | Copy
    | TrivialInline
    | AxisTransform
    | TmpTransform
    | TrivialLoopAlign
    | Combine
    | Return
)


@dataclass
class _Draft:
    forms: dict[Var, Form]
    roots: dict[Var, Alignment]
    space: Shape
    blocks: Blocks = ()
    spare: int = 0  # copies that are not fused yet


@dataclass(frozen=True)
class Log:
    """An immutable sequence of instructions. Logs slice, concatenate with `+` and print."""

    instructions: tuple[Instruction, ...] = ()

    def __len__(self) -> int:
        return len(self.instructions)

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self.instructions)

    @overload
    def __getitem__(self, key: int) -> Instruction: ...
    @overload
    def __getitem__(self, key: slice) -> Log: ...
    def __getitem__(self, key: int | slice) -> Instruction | Log:
        return Log(self.instructions[key]) if isinstance(key, slice) else self.instructions[key]

    def __add__(self, other: Log) -> Log:
        return Log(self.instructions + other.instructions)

    @property
    def rules(self) -> list[str]:
        """The rules that were applied, in order."""
        return [rule for step in self if (rule := getattr(step, "rule", None))]

    def replay(self) -> list[FusionGroup]:
        """The patterns that stand after these instructions, producers first."""
        ops: dict[Var, Op] = {}
        drafts: dict[Var, _Draft] = {}
        done = []
        for step in self.instructions:
            match step:
                case InitPattern(op):
                    space, var = domain_of(op), op.result
                    ops[var] = op
                    drafts[var] = _Draft({var: Form.STORED}, {var: own_alignment(space)}, space)
                case Copy(var):
                    drafts[var].spare += 1
                case TrivialInline(up, down) | AxisTransform(up, down) | TmpTransform(up, down):
                    form = Form.STAGED if isinstance(step, TmpTransform) else Form.INLINED
                    drafts[down].forms |= {**drafts[up].forms, up: form}
                    drafts[up].spare -= 1
                    if drafts[up].spare < 0:
                        del drafts[up]
                case TrivialLoopAlign(var, space, alignment):
                    drafts[var] = replace(drafts[var], roots={var: alignment}, space=space)
                case Combine(var, sibling):
                    drafts[var].forms |= drafts[sibling].forms
                    drafts[var].roots |= drafts.pop(sibling).roots
                case Return(var, blocks):
                    done.append(_finish(replace(drafts.pop(var), blocks=blocks), ops))
                    ops = {v: op for v, op in ops.items() if drafts}
        return done + [_finish(drafts[var], ops) for var in ops if var in drafts]

    def text(self, names: Mapping[Var, str] | None = None) -> str:
        """One instruction a line. Values that `names` leaves out are numbered as they appear."""
        show = _writer(names)

        def line(step: Instruction) -> str:
            shown = ", ".join(show(x) for name, x in vars(step).items() if name != "rule")
            rule = getattr(step, "rule", None)
            return f"{type(step).__name__}({shown})" + (f"  # {rule}" if rule else "")

        return "\n".join(map(line, self))

    __str__ = text


def _writer(names: Mapping[Var, str] | None) -> Callable[[object], str]:
    known = dict(names or {})

    def show(x: object) -> str:
        if isinstance(x, Op):
            return f"{show(x.result)} = {x.name}({', '.join(map(show, x.operands))})"
        if isinstance(x, IndexMap):
            return f"{list(x.shape)} -> {list(x.index)}"
        if isinstance(x, Var):
            return known.setdefault(x, f"%{x.name or len(known)}")
        return str(list(x)) if isinstance(x, tuple) else str(x)

    return show


def own_alignment(space: Shape) -> Alignment:
    return tuple(range(len(space)))


def _finish(draft: _Draft, ops: Mapping[Var, Op]) -> FusionGroup:
    members = tuple(op for var, op in ops.items() if var in draft.forms)
    return FusionGroup(members, draft.forms, draft.roots, draft.space, draft.blocks)


def log_of(kernel: FusionGroup, derivation: Mapping[Var, str | None] | None = None) -> Log:
    """The log that builds a kernel. Its values fuse in the order of their `derivation`, each by the
    rule that this names, or else from the roots back. Then the roots combine."""
    steps: list[Instruction] = [InitPattern(op) for op in kernel.ops]
    ops = {op.result: op for op in kernel.ops}
    readers: dict[Var, list[Var]] = {}
    for op in kernel.ops:
        for operand in op.operands:
            readers.setdefault(operand, []).append(op.result)
    if derivation is None:
        derivation = {var: None for var in reversed(ops) if var not in kernel.roots}
    holders = {var: {var: None} for var in ops}  # the patterns that compute each value
    members = {var: [var] for var in ops}
    for var, rule in derivation.items():
        owners = {owner: None for reader in readers[var] for owner in holders[reader]}
        for member in members.pop(var):
            del holders[member][var]
            for owner in [owner for owner in owners if owner not in holders[member]]:
                holders[member][owner] = None
                members[owner].append(member)
        steps += [Copy(var)] * (len(owners) - 1)
        for owner in owners:
            if kernel.forms[var] == Form.STAGED:
                steps.append(TmpTransform(var, owner, rule))
            elif ops[var].name == "view":
                steps.append(AxisTransform(var, owner, ops[var].attrs["map"], rule))
            else:
                steps.append(TrivialInline(var, owner, rule))
    roots = [op for op in kernel.ops if op.result in kernel.roots]
    for op in roots:
        alignment, domain = kernel.roots[op.result], domain_of(op)
        if (kernel.space, alignment) != (domain, own_alignment(domain)):
            steps.append(TrivialLoopAlign(op.result, kernel.space, alignment))
    steps += [Combine(roots[0].result, op.result) for op in roots[1:]]
    return Log((*steps, Return(roots[0].result, kernel.blocks)))
