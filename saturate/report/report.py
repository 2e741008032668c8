"""The Report of one program."""

from __future__ import annotations

import copy
import dataclasses
import functools
import html
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from saturate import compiler
from saturate.ir.errors import Error
from saturate.ir.program import Program, Var, symbols_in
from saturate.ir.text.printer import Printer
from saturate.lower.loops.looptext import tree_text
from saturate.lower.loops.looptree import build_tree
from saturate.options import Options
from saturate.plan.plan import Kernel, Plan
from saturate.plan.tracker import Log
from saturate.report import kernels, rules, totals
from saturate.report.absence import why_not
from saturate.report.loops import loop_entries
from saturate.report.prefixes import cut_short
from saturate.report.stages import PlanPrinter
from saturate.report.text import report_text

if TYPE_CHECKING:
    from saturate.report.calls import Call

VERSION = 1  # of `to_dict`: keys may be added, but those that are there keep their meaning
STAGES = ("program", "plan", "fusion", "loops", "llvm", "asm")


class Report:
    """What the search makes of a program. `fast.explain(*args)` gives one."""

    def __init__(self, program: Program, options: Options, call: Call | None = None) -> None:
        self.program, self._planned, self._call = program, program, call
        self._search = compiler.search(program, options)
        self._printer = PlanPrinter(self._search.plan)
        self._measured: dict[str, Any] | None = None
        self._kernel_seconds: dict[Kernel, float] = {}

    @property
    def logs(self) -> list[Log]:
        """The instructions that build each kernel. `log[:k].replay()` gives it part-built."""
        return [kernel.log for kernel in self._printer.numbers]

    @property
    def names(self) -> dict[Var, str]:
        """What this report calls each value, for `log.text(names)` and `pattern.text(names)`."""
        return dict(self._printer.names)

    @functools.cached_property
    def _written(self) -> Plan:
        return totals.plan_as_written(self._planned, self._search.machine)

    @functools.cached_property
    def _data(self) -> dict[str, Any]:
        search, names = self._search, self._printer.names
        plan, machine, rewritten = search.plan, search.machine, search.rewritten
        symbols = symbols_in(tuple(var.type for var in self._planned.inputs))
        return {
            "version": VERSION,
            "name": self.program.name,
            "inputs": [
                {"name": var.name or names[var], "type": str(var.type), "placements": []}
                for var in plan.program.inputs
            ],
            "symbols": {symbol.name: symbol.hint for symbol in sorted(symbols)},
            "numerics": search.options.numerics,
            "machine": {"cpu": machine.cpu, "threads": machine.threads},
            "mesh": None,
            "before": totals.totals(self._written),
            "after": totals.totals(plan),
            "search": {
                "stop_reason": rewritten.stop_reason,
                "iterations": rewritten.iterations,
                "enodes": rewritten.enodes,
                "seconds": search.seconds,
            },
            "rules": rules.rule_names(search),
            "rewrites": rules.rewrite_entries(search),
            "loops": loop_entries(self._planned, search),
            "kernels": kernels.kernel_entries(plan, names),
            "library_calls": kernels.library_entries(plan),
            "collectives": [],
        }

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for `json.dumps`."""
        data: dict[str, Any] = copy.deepcopy({**self._data, "measured": self._measured})
        for entry, kernel in zip(data["kernels"], self._printer.numbers, strict=True):
            entry["measured_seconds"] = self._kernel_seconds.get(kernel)
        return data

    def text(self, whole: bool = False) -> str:
        """One screen, or with `whole` every kernel and rewrite."""
        return report_text(self.to_dict(), whole)

    __str__ = __repr__ = text

    def why_not(self, rule: str) -> str:
        """Why the plan does not use this rule. The first word is "no match", "guard" or "cost";
        or else "used", "disabled" or "numerics"."""
        return why_not(self._search, rule)

    def run(self, prefix: Log, *arrays: Any) -> list[Any]:
        """The outputs of `program`, with a kernel built by only a prefix of one of the `logs`."""
        from saturate.report.measure import loaded

        kernels = (k for k in self._printer.numbers if k.log[: len(prefix)] == prefix)
        counts = dict.fromkeys(kernels, len(prefix))
        if not counts:
            raise ValueError("this is not the start of any of the report's logs")
        plan = cut_short(self._search.plan, counts)
        return loaded(dataclasses.replace(self._search, plan=plan))(*arrays)

    def to_html(self) -> str:
        """One page that needs no other file."""
        from saturate.report.html.page import page

        loops = [self._loops(kernel) for kernel in self._printer.numbers]
        return page(self.to_dict(), self._written, self._printer, loops, self._search.machine)

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and script stay out of the notebook's."""
        return (
            '<iframe title="saturate report" sandbox="allow-scripts"'
            f' style="width:100%;height:720px;border:0" srcdoc="{html.escape(self.to_html())}">'
            "</iframe>"
        )

    def _loops(self, kernel: Kernel) -> str:
        machine = self._search.machine
        return tree_text(build_tree(kernel, machine), kernel.pattern, self._printer.names, machine)

    def show(self, stage: str) -> str:
        """The text of a stage: "program", "plan", "fusion", "loops", "llvm" or "asm"."""
        printer, search = self._printer, self._search
        if stage not in STAGES:
            raise ValueError(f"a stage is one of {', '.join(STAGES)}, not {stage!r}")
        if stage == "program":
            return Printer().code([self.program]).rstrip()
        if stage == "plan":
            return "\n".join(printer.steps(search.plan))
        if stage == "fusion":
            return printer.each_kernel(lambda kernel: kernel.log.text(printer.names))
        if stage == "loops":
            return printer.each_kernel(self._loops)
        from saturate.lower.jit import assembly

        lowered = search.lowered()
        if stage == "llvm":
            return lowered.text
        return assembly(lowered.text, search.machine, lowered.has_loops)

    def measure(self, progress: Callable[[str], object] = str) -> Report:
        """Time the call, each kernel and NumPy, and compare the results. Returns this report.

        Arrays that the program writes are left as they were. `progress` is told of each step.
        """
        from saturate.report.measure import time_call, time_kernels

        if self._call is None:
            raise Error("only a call with plain arrays can be measured, not types or shards")
        self._measured = time_call(self._search, self._call, progress)
        self._kernel_seconds = time_kernels(self._search, self._call.inputs(), progress)
        return self
