"""What became of each loop that the user wrote."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from saturate.compiler import Search
from saturate.ir.passes.proof import facts_of
from saturate.ir.program import Program, walk
from saturate.plan.plan import Plan, Step
from saturate.report.kernels import source_entry
from saturate.rewrites.loops.independent import dependence_of
from saturate.rewrites.loops.rule import Setting
from saturate.search.egraphs.loading import namer


def _steps(plan: Plan, around: tuple[Step, ...] = ()) -> Iterator[tuple[Step, tuple[Step, ...]]]:
    for step in plan.steps:
        if isinstance(step, Step):
            yield step, around
            for region in step.regions:
                yield from _steps(region, (*around, step))


def loop_entries(written: Program, search: Search) -> list[dict[str, Any]]:
    """`form` is "arrays", "lanes", "threads", "wavefront", "bands" or "serial", with a `cause`."""
    setting, names = Setting(facts_of(written.assumptions), (), 0), namer(written)
    kept = [(step, around) for step, around in _steps(search.plan) if "counter" in step.op.attrs]
    entries = {}
    for op in walk(written):
        if op.name != "loop" or not op.source or op.source in entries:
            continue
        own = [(step, around) for step, around in kept if step.op.source == op.source]
        rules = {name for step, _ in own for name in step.op.rules}
        inside = {name for _, around in own for outer in around for name in outer.op.rules}
        form, cause, at = "serial", None, None
        if not own:
            form = "arrays"
        elif "steps_by_bands" in rules:
            form = "bands"
        elif "wavefront" in rules | inside:
            form = "wavefront"
        elif not any(step.op.name == "loop" for step, _ in own):
            form = "lanes" if "trips_in_lanes" in rules else "threads"
        elif found := dependence_of(op, setting, names):
            cause, at = found.cause, found.source and found.source.line
        else:
            cause = "its trips are independent, but no other form was predicted to be faster"
        entries[op.source] = {"form": form, "cause": cause, "cause_line": at}
    return [(source_entry(place) or {}) | entry for place, entry in entries.items()]
