"""Draws a plan's dataflow graph as SVG. Views and scalar constants are left out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from saturate.ir.program import Op, Var
from saturate.plan.plan import Kernel, Plan, Step
from saturate.plan.tracker import Form
from saturate.report import units
from saturate.report.html.layout import Box, Drawing, arrange
from saturate.report.html.markup import Markup, colour, joined, tag
from saturate.report.kernels import is_library_call, op_label, source_entry, working_ops

CHARACTER, LINE, PADDING, HEADER = 6.7, 13.0, 8.0, 20.0  # for the style sheet's 11px monospace
LONGEST_LABEL = 24


class _Drawn(NamedTuple):
    box: Box
    markup: Markup


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def _node(
    lines: Sequence[str],
    kind: str,
    reads: Iterable[Var],
    gives: Iterable[Var],
    op: Op | None = None,
) -> _Drawn:
    width = max(len(_short(line)) for line in lines) * CHARACTER + 2 * PADDING
    height, middle = LINE * len(lines) + 7, width / 2
    source = source_entry(op.source) if op else None
    about = [*lines, *map(str, (var.type for var in op.results if len(lines) < 2))] if op else lines
    hint = " ".join(about) + (f"\n{units.place(source)}  {source['text']}" if source else "")
    texts = (
        tag("text", _short(line), x=middle, y=LINE * at + 14, class_="type" if at else None)
        for at, line in enumerate(lines)
    )
    shape = tag("rect", width=width, height=height, rx=9 if kind in ("input", "output") else 4)
    line = str(op.source) if op and op.source else None
    return _Drawn(
        Box(width, height, dict.fromkeys(reads, middle), dict.fromkeys(gives, middle)),
        tag("g", tag("title", hint), shape, *texts, class_=f"node {kind}", data_source=line),
    )


def _moved(markup: Markup, x: float, y: float) -> Markup:
    return tag("g", markup, transform=f"translate({x:.1f} {y:.1f})")


def _edges(edges: Iterable[tuple[tuple[float, float], tuple[float, float]]]) -> Markup:
    curves = (
        f"M{x:.1f} {y:.1f}C{x:.1f} {(y + v) / 2:.1f} {u:.1f} {(y + v) / 2:.1f} {u:.1f} {v:.1f}"
        for (x, y), (u, v) in edges
    )
    return tag("path", class_="edge", d="".join(curves))


def _together(parts: Sequence[_Drawn], leaving: Sequence[Var] = ()) -> tuple[Drawing, Markup]:
    layout = arrange([part.box for part in parts], leaving)
    placed = (_moved(part.markup, part.box.x, part.box.y) for part in parts)
    return layout, joined([_edges(layout.edges), *placed])


def _cluster(title: str, layout: Drawing, inside: Markup, **attributes: object) -> _Drawn:
    """A frame around a graph. Its title stands to the left of the edges that enter."""
    label = len(title) * CHARACTER + 2 * PADDING
    left = max(PADDING, label - min(layout.reads.values(), default=label))
    width, height = max(left + layout.width + PADDING, label), layout.height + HEADER / 2
    reads, gives = (
        {v: x + left for v, x in ports.items()} for ports in (layout.reads, layout.gives)
    )
    frame = tag("rect", class_="frame", width=width, height=height, rx=7)
    heading = tag("text", title, class_="heading", x=PADDING, y=14)
    stubs = _edges(((x, 0.0), (x, HEADER / 2)) for x in reads.values())
    markup = tag("g", frame, heading, stubs, _moved(inside, left, HEADER / 2), **attributes)
    return _Drawn(Box(width, height, reads, gives), markup)


class _Drawing:
    """Kernels that `numbers` has are drawn as clusters, and the others as their bare ops."""

    def __init__(self, numbers: Mapping[Kernel, int]) -> None:
        self.numbers = numbers
        self.data: dict[Var, Op] = {}  # constants, which are drawn beside each of their readers
        self.hidden: dict[Var, list[Var]] = {}  # what each value that is left out stands for

    def shown(self, values: Iterable[Var]) -> list[Var]:
        return list({found: None for var in values for found in self.hidden.get(var, [var])})

    def op(self, op: Op, kind: str) -> _Drawn:
        types = [str(var.type) for var in op.results[:1] if kind != "inlined"]
        return _node([op_label(op), *types], kind, self.shown(op.operands), op.results, op)

    def constants(self, operands: Iterable[Var]) -> list[_Drawn]:
        return [self.op(self.data[var], "data") for var in self.shown(operands) if var in self.data]

    def kernel(self, kernel: Kernel) -> list[_Drawn]:
        pattern, working = kernel.pattern, set(working_ops(kernel.pattern.ops))
        parts = self.constants(kernel.operands)
        for op in pattern.ops:
            form = pattern.forms[op.result]
            if op in working or form == Form.STORED:
                parts.append(self.op(op, form.name.lower()))
            else:
                self.hidden[op.result] = self.shown(op.operands)
        if kernel not in self.numbers:
            return parts
        number = self.numbers[kernel]
        layout, inside = _together(parts, kernel.results)
        classes = f"kernel {colour(number)}"
        return [_cluster(f"#{number}", layout, inside, class_=classes, data_kernel=number)]

    def step(self, step: Step) -> list[_Drawn]:
        op = step.op
        if op.name == "view" or (op.name == "constant" and not op.result.type.shape):
            self.hidden[op.result] = self.shown(op.operands)
            return []
        if op.name == "constant":
            self.data[op.result] = op
            return []
        return self.constants(op.operands[:2] if op.name == "redo" else op.operands) + self.work(
            step
        )

    def work(self, step: Step) -> list[_Drawn]:
        op = step.op
        if op.name == "redo":  # it reads again all that the value came from
            return [self.op(op.replace(operands=op.operands[:2]), "step")]
        if not step.regions:
            kind = "library" if is_library_call(step) else "step"
            return [self.op(op, kind)]
        bodies = [_cluster(r.program.name, *self.plan(r), class_="region") for r in step.regions]
        runs = f" ×{step.repeats:.0f}" if "count" in op.attrs else ""
        box, markup = _cluster(op.name + runs, *_together(bodies), class_="region")
        ports = (
            dict.fromkeys(side, box.width / 2) for side in (self.shown(op.operands), op.results)
        )
        return [_Drawn(Box(box.width, box.height, *ports), markup)]  # type: ignore[arg-type]

    def plan(self, plan: Plan) -> tuple[Drawing, Markup]:
        program = plan.program
        parts = [
            _node([var.name or f"input {at}", str(var.type)], "input", (), [var])
            for at, var in enumerate(program.inputs)
        ]
        for step in plan.steps:
            parts += self.kernel(step) if isinstance(step, Kernel) else self.step(step)
        parts += self.constants(program.outputs)
        parts += [_node(["result"], "output", self.shown([var]), ()) for var in program.outputs]
        return _together(parts)


def graph(plan: Plan, numbers: Mapping[Kernel, int], label: str) -> Markup:
    layout, inside = _Drawing(numbers).plan(plan)
    width, height = layout.width + 2 * PADDING, layout.height
    box = f"{-PADDING} 0 {width:.1f} {height:.1f}"
    return tag("svg", inside, viewBox=box, width=width, height=height, role="img", aria_label=label)
