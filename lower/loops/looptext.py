"""Writes a kernel's loop tree as text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from saturate.ir.expr import Axis, Size, Symbol
from saturate.ir.primitives import identity
from saturate.ir.program import Var
from saturate.ir.types import DTYPE_NAMES
from saturate.lower.loops.looptree import LoopTree, Stage
from saturate.plan.nests.nest import (
    Access,
    Apply,
    Constant,
    Indexed,
    NestValue,
    Position,
    Reduce,
    Store,
    reachable,
)
from saturate.plan.scheduling.gemm_blocking import product_of
from saturate.plan.scheduling.schedule import Level
from saturate.plan.tracker import FusionGroup
from saturate.target.machine import Machine

INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "equal": "=="}
LONGEST = 48  # characters of an expression; a longer one gets a name of its own


def _size(size: Size | Axis | Symbol, indirect: Mapping[Symbol, str] | None = None) -> str:
    """Axes are i0, i1...; tile counters t0, t1...; an index that is data is written out."""
    data = {symbol.name: text for symbol, text in (indirect or {}).items()}
    text = re.sub(r"\$(\d+)", r"i\1", repr(size))
    return re.sub(r"@(\d+)", lambda found: data.get(found[0], f"t{found[1]}"), text)


def _indented(lines: Sequence[str], depth: int = 1) -> list[str]:
    return ["  " * depth + line for line in lines]


def _nested(loops: Sequence[str], body: Sequence[str]) -> list[str]:
    return [*("  " * at + loop for at, loop in enumerate(loops)), *_indented(body, len(loops))]


def _combined(target: str, combine: str, value: str) -> str:
    if combine in INFIX:
        return f"{target} {INFIX[combine]}= {value}"
    return f"{target} = {combine}({target}, {value})"


class _StageText:
    def __init__(self, stage: Stage, names: Mapping[Var, str], machine: Machine) -> None:
        self.stage, self.names, self.machine = stage, names, machine
        values = [store.value for store in stage.nest.stores]
        self.uses = Counter([*values, *(arg for node in stage.nest.nodes for arg in node.args)])
        self.known: dict[NestValue, str] = {}
        self.count, self.subscript = 0, ""

    def fresh(self, stem: str) -> str:
        self.count += 1
        return f"{stem}{self.count}{self.subscript}"

    def loop(self, kind: str, group: Sequence[Axis]) -> str:
        ranges = [self.stage.range(axis) for axis in group]
        spans = [
            f"{_size(r.start)} + 0..{_size(r.extent)}" if r.start != 0 else f"0..{_size(r.extent)}"
            for r in ranges
        ]
        return f"{kind} {', '.join(map(_size, group))} in {', '.join(spans)}:"

    def unrolled(self, axes: Sequence[Axis], reducing: bool) -> list[str]:
        return [self.loop("reduce " * reducing + "unrolled", [axis]) for axis in axes]

    def hoisted(self, roots: Sequence[NestValue], inner: set[Axis], level: Level) -> list[str]:
        """Computes what does not vary along the inner axes, once for each unrolled copy."""
        inner = inner.union(*(n.axes for n in reachable(roots) if isinstance(n, Reduce)))
        lines, seen, pending = [], set(self.known), list(roots)[::-1]
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            if node.free & inner or not isinstance(node, Apply | Reduce):
                pending += node.args[::-1]
                continue
            copies, outside = [a for a in level.unrolled if a in node.free], self.subscript
            self.subscript += f"[{', '.join(map(_size, copies))}]" * bool(copies)
            body: list[str] = []
            text = self.value(node, body)
            if text.endswith(")"):
                body.append(self.named(node, text))
            self.subscript = outside
            lines += _nested(self.unrolled(copies, False), body) if body else []
        return lines

    def loops(
        self,
        level: Level,
        reducing: bool,
        roots: Sequence[NestValue],
        body: Callable[[], list[str]],
    ) -> list[str]:
        """The loops of a level around `body`, which computes `roots`."""
        assert self.stage.schedule
        kinds = ["reduce" if reducing else "serial"] * len(level.loops)
        if level.vector:
            kinds[-1] = f"{'reduce ' * reducing}vector({self.stage.schedule.lanes})"
        if level.copies > 1 and kinds:
            kinds[-1] += f" unrolled({level.copies})"
        if level.rows > 1:
            kinds[-2] += f" unrolled({level.rows})"
        parts, outside = [], dict(self.known)
        for depth, (kind, group) in enumerate(zip(kinds, level.loops, strict=True)):
            inner = {axis for group in level.loops[depth:] for axis in group}
            parts.append(_indented(self.hoisted(roots, inner, level), depth))
            parts.append(_indented([self.loop(kind, group)], depth))
        parts.append(
            _indented(_nested(self.unrolled(level.unrolled, reducing), body()), len(kinds))
        )
        self.known = outside
        return [line for part in parts for line in part]

    def named(self, node: NestValue, text: str) -> str:
        self.known[node] = self.fresh("v")
        return f"{self.known[node]} = {_bare(text)}"

    def indexed(self, node: Indexed, lines: list[str]) -> str:
        data = {s: self.value(arg, lines) for s, arg in zip(node.indirect, node.args, strict=True)}
        index = ", ".join(_size(e, data) for e in node.index)
        guards = " and ".join(f"{_size(e, data)} >= 0" for e in node.guards)
        if not isinstance(node, Access):
            return f"({index if isinstance(node, Position) else guards})"
        buffer = self.stage.buffers.get(node.var)
        place = f".{buffer.place}" if buffer and node.var in self.names else ""
        return f"{self.names.get(node.var, node.var.name)}{place}[{index}]"

    def applied(self, node: Apply, lines: list[str]) -> str:
        args = [self.value(arg, lines) for arg in node.args]
        if node.name in INFIX:
            return f"({f' {INFIX[node.name]} '.join(args)})"
        name = DTYPE_NAMES[node.dtype] if node.name == "cast" else node.name
        return f"{name}({', '.join(map(_bare, args))})"

    def reduction(self, node: Reduce, lines: list[str]) -> str:
        assert self.stage.schedule
        total = self.fresh("acc")

        def body() -> list[str]:
            inside: list[str] = []
            term = " * ".join(self.value(arg, inside) for arg in node.args)
            return [*inside, f"accumulate {_combined(total, node.combine, _bare(term))}"]

        loops = self.loops(self.stage.schedule.reductions[node], True, node.args, body)
        lines += [f"init {total} = {identity(node.combine, node.dtype)}", *loops]
        return total

    def value(self, node: NestValue, lines: list[str]) -> str:
        """An expression for the node. The statements that it needs first are added to `lines`."""
        if node in self.known:
            return self.known[node]
        if isinstance(node, Constant):
            text = str(node.value.array[()])
        elif isinstance(node, Reduce):
            text = self.reduction(node, lines)
        elif isinstance(node, Indexed):
            text = self.indexed(node, lines)
        else:
            assert isinstance(node, Apply)
            text = self.applied(node, lines)
            if self.uses[node] > 1 or len(text) > LONGEST:
                lines.append(self.named(node, text))
                return self.known[node]
        self.known[node] = text
        return text

    def store(self, store: Store, lines: list[str]) -> None:
        value, target = _bare(self.value(store.value, lines)), self.indexed(store.target, lines)
        buffer = self.stage.buffers.get(store.target.var)
        combine = store.combine
        if buffer and buffer.place == "partial" and isinstance(store.value, Reduce):
            combine = store.value.combine
        lines.append(
            f"accumulate {_combined(target, combine, value)}" if combine else f"{target} = {value}"
        )

    def stores(self) -> list[str]:
        lines: list[str] = []
        for store in self.stage.nest.stores:
            self.store(store, lines)
        return lines

    def scan(self) -> list[str]:
        nest = self.stage.nest
        body: list[str] = []
        (store,), combine = nest.stores, nest.op.attrs["combine"]
        term = _bare(self.value(store.value, body))
        body.append(f"accumulate {_combined('running', combine, term)}")
        body.append(f"{self.indexed(store.target, body)} = running")
        along = [
            self.loop("serial", [a]) for a in self.stage.ranges if a.position in nest.serial_axes
        ]
        return [f"init running = {identity(combine, store.value.dtype)}", *_nested(along, body)]

    def product(self) -> list[str]:
        p = product_of(self.stage.nest, self.machine)
        lines: list[str] = []
        body: list[str] = []
        target = self.indexed(self.stage.nest.stores[0].target, lines)
        body.append(f"accumulate {target} += {self.value(p.a, body)} * {self.value(p.b, body)}")
        loops = [self.loop("serial", [axis]) for axis in p.outer]
        loops.append(self.loop(f"unrolled({p.height})", p.rows))
        loops.append(self.loop(f"vector({p.lanes}) unrolled({p.vectors})", [p.column]))
        depth = _nested([self.loop("reduce", p.depth)], body)
        lines.append(f"# a matrix product, in packed blocks of {p.block_depth} x {p.block_width}")
        buffer = self.stage.buffers.get(self.stage.nest.op.result)
        init = [] if buffer and buffer.place == "partial" else [f"init {target} = 0"]
        return lines + _nested(loops, init + depth)

    def lines(self) -> list[str]:
        if self.stage.schedule is None:
            return self.product()
        nest = self.stage.nest
        body = self.scan if nest.kind == "scan" else self.stores
        roots = [] if nest.kind == "scan" else [store.value for store in nest.stores]
        return self.loops(self.stage.schedule.top, False, roots, body)


def _bare(text: str) -> str:
    """Without parentheses that enclose the whole."""
    depth = 0
    for at, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if not depth:
            return text[1:-1] if 0 < at == len(text) - 1 else text
    return text


def _anchor(pattern: FusionGroup, names: Mapping[Var, str]) -> str:
    """The root whose domain the outer loops walk."""
    roots = [nest for nest in pattern.nests if nest.op.result in pattern.roots]
    op = next((nest for nest in roots if nest.domain == pattern.space), roots[0]).op
    return f"anchor {names[op.result]} = {op.name} over [{', '.join(map(_size, pattern.space))}]"


def tree_text(
    tree: LoopTree, pattern: FusionGroup, names: Mapping[Var, str], machine: Machine
) -> str:
    def stages(some: Sequence[Stage]) -> list[str]:
        found = []
        for stage in some:
            lines = _StageText(stage, names, machine).lines()
            if some is tree.stages and stage.depth < len(tree.loops):
                counters = [_size(loop.counter) for loop in tree.loops[: stage.depth]]
                lines = _nested([f"once for each {', '.join(counters) or 'thread'}:"], lines)
            found += lines
        return found

    kind = "parallel" if tree.threads > 1 else "serial"
    loops = [
        f"{kind} {_size(loop.counter)} in 0..{_size(loop.trips)}:"
        f"  # blocks of {loop.block} along axis {loop.axis}"
        for loop in tree.loops
    ]
    lines = [_anchor(pattern, names)]
    if tree.threads > 1:
        tasks = tree.tasks if isinstance(tree.tasks, int) else f"up to {tree.most_tasks}"
        lines.append(f"{tasks} tasks on {tree.threads} threads")
    if tree.init:
        lines += _nested(["init, in each task:"], stages(tree.init))
    lines += _nested(loops, stages(tree.stages))
    if tree.finish:
        lines += _nested(["after the last task:"], stages(tree.finish))
    return "\n".join(lines)
