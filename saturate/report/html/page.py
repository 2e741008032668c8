"""A report as one web page, which needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from saturate.plan.plan import Plan
from saturate.report import summary, units
from saturate.report.html.graph import graph
from saturate.report.html.markup import Markup, colour, joined, tag
from saturate.report.roofline import roofline
from saturate.report.stages import PlanPrinter
from saturate.report.summary import Data
from saturate.target.machine import Machine

LEGEND = {
    "stored": "stored in memory",
    "staged": "staged, a tile at a time",
    "inlined": "inlined, in a register",
}


def _table(head: Sequence[str], rows: Iterable[Markup], **attributes: object) -> Markup:
    heading = tag("thead", tag("tr", *(tag("th", cell) for cell in head)))
    return tag("table", heading, tag("tbody", *rows), **attributes)


def _row(*cells: object, **attributes: object) -> Markup:
    return tag("tr", *(tag("td", cell) for cell in cells), **attributes)


def _section(title: str, *children: object, **attributes: object) -> Markup:
    return tag("section", tag("h2", title), *children, **attributes)


def _quoted(source: Data | None) -> Markup:
    text = source["text"] if source else ""
    return tag("div", tag("span", units.place(source), class_="place"), " ", text, class_="source")


def _overview(data: Data) -> Markup:
    (head, *rows), notes = summary.totals_table(data), []
    if data["measured"]:
        notes.append(f"{summary.measurement(data['measured'])}.")
    if data["mesh"]:
        notes.append(f"Placements: {summary.placements(data)}.")
    notes.append(f"Search: {summary.search(data)}.")
    beside = " (predicted, against one kernel for each op)"
    return tag(
        "section",
        tag("p", tag("strong", summary.gain(data)), beside, id="gain"),
        _table(head, (_row(*row) for row in rows), id="totals"),
        *(tag("p", note) for note in notes),
        tag("p", "Rules: ", ", ".join(data["rules"]) or "none", class_="faint"),
    )


def _kernel_rows(data: Data) -> Iterator[Markup]:
    total = summary.total_spent(data)
    for kernel in sorted(data["kernels"], key=lambda kernel: -summary.spent(kernel)):
        number, share = kernel["number"], summary.share([kernel], total)
        yield _row(
            tag("span", f"#{number}", class_="chip"),
            units.seconds(summary.spent(kernel)),
            joined([tag("meter", value=f"{share:.3f}"), f" {share:.0%}"]),
            summary.bound(kernel),
            summary.ops(kernel),
            class_=colour(number),
            data_kernel=number,
            tabindex=0,
        )


def _details(kernel: Data, loops: str, log: str) -> Markup:
    number = kernel["number"]
    facts = [f"{units.count(kernel['flops'])} flops", units.size(kernel["bytes"])]
    facts.append(f"predicted {units.seconds(kernel['seconds'])}")
    if kernel["measured_seconds"]:
        facts.append(f"measured {units.seconds(kernel['measured_seconds'])}")
    if kernel["runs"] > 1:
        facts.append(f"in each of {kernel['runs']:.0f} runs")
    stores = (
        tag(
            "p",
            "Stores ",
            tag("code", f"{s['name']}: {s['type']}"),
            f": {s['because']}",
        )
        for s in kernel["stores"]
    )
    return tag(
        "article",
        tag("p", tag("span", f"#{number}", class_="chip"), " ", ", ".join(facts)),
        *map(_quoted, kernel["sources"]),
        *stores,
        tag("details", tag("summary", "Loops"), tag("pre", loops), open=""),
        tag("details", tag("summary", "Fusion log"), tag("pre", log)),
        id=f"kernel-{number}",
        class_=colour(number),
    )


def _pane(title: str, drawing: Markup, id: str) -> Markup:
    zooms = (("−", "out", "Zoom out"), ("+", "in", "Zoom in"), ("fit", "fit", "Show all"))
    buttons = (tag("button", text, data_zoom=how, aria_label=label) for text, how, label in zooms)
    header = tag("header", tag("h2", title), *buttons)
    return tag(
        "section", header, tag("div", drawing, class_="scroll", tabindex=0), class_="pane", id=id
    )


def _equation(rule: Data) -> Markup:
    name = tag("small", f"{rule['name']}, {rule['class']}", class_="faint")
    return tag("div", tag("code", rule["equation"]), " ", name)


def _lists(data: Data) -> Iterator[Markup]:
    rewrites = [
        (
            units.seconds(r["seconds"]),
            joined([*map(_equation, r["rules"]), *map(_quoted, r["sources"])]),
        )
        for r in data["rewrites"]
    ]
    sent = [
        (c["kind"], units.size(c["bytes"]), c["ranks"], c["runs"], _quoted(c["source"]))
        for c in data["collectives"]
    ]
    calls = [
        (c["op"], units.seconds(summary.spent(c)), _quoted(c["source"]))
        for c in data["library_calls"]
    ]
    time = "measured" if data["measured"] else "predicted"
    for title, head, rows in (
        ("Kernels", ("", time, "share", "bound, of limit", "ops"), [*_kernel_rows(data)]),
        ("Rewrites", ("saved on one core", ""), [_row(*row) for row in rewrites]),
        ("Collectives", ("kind", "bytes", "ranks", "runs", "at"), [_row(*row) for row in sent]),
        ("Calls into NumPy", ("op", "predicted", "at"), [_row(*row) for row in calls]),
    ):
        if rows:
            table = _table(head, rows, id=title.split()[0].lower())
            yield _section(title, tag("div", table, class_="scroll short"))


def _dataflow(data: Data, written: Plan, printer: PlanPrinter, loops: Sequence[str]) -> Markup:
    before, after = (units.plural(data[side]["kernels"], "kernel") for side in ("before", "after"))
    logs = [kernel.log.text(printer.names) for kernel in printer.numbers]
    details = tag("div", *map(_details, data["kernels"], loops, logs), class_="scroll")
    return tag(
        "div",
        _pane(f"As written: {before}", graph(written, {}, "Dataflow as written"), "before"),
        _pane(f"Optimized: {after}", graph(printer.plan, printer.numbers, "Dataflow"), "after"),
        _section("Selected kernel", details, id="details"),
        id="dataflow",
    )


def _asset(name: str) -> tuple[Markup, str]:
    """Its text, and the hash by which the page's policy allows it and nothing else."""
    text = resources.files(__package__).joinpath(name).read_text("utf-8")
    return Markup(
        text
    ), f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page(
    data: Data, written: Plan, printer: PlanPrinter, loops: Sequence[str], machine: Machine
) -> str:
    (style, style_hash), (script, script_hash) = _asset("page.css"), _asset("page.js")
    policy = f"default-src 'none'; style-src {style_hash}; script-src {script_hash}"
    legend = (tag("span", text, class_=f"key {form}") for form, text in LEGEND.items())
    plot = _section("Roofline", roofline(data["kernels"], machine))
    body = tag(
        "body",
        tag("h1", summary.signature(data)),
        tag("p", summary.setting(data), class_="faint"),
        tag("div", _overview(data), plot, *_lists(data), id="summary"),
        _dataflow(data, written, printer, loops),
        tag(
            "p",
            *legend,
            "Views are left out. Yellow ops share the selected kernel's lines.",
            id="legend",
        ),
        tag("script", script),
    )
    meta = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    head = tag("head", meta, tag("title", f"{data['name']}: saturate report"), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
