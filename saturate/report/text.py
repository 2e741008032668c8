"""A report as plain text: one screen of it, or all."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from saturate.report import summary, units
from saturate.report.summary import Data
from saturate.rewrites.fusion import FUSION_RULES, MERGE_SIBLINGS

COLUMNS, LINES = 100, 40
MOST_SOURCES, MOST_RULES, MOST_STORES = 3, 3, 2  # of one kernel or rewrite, on one screen
FUSION = {MERGE_SIBLINGS, *(rule.name for rule in FUSION_RULES)}


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], (n + 3 for n in widths[1:])))
        for row in rows
    ]


def _quoted(source: Data | None) -> str:
    return f"{units.place(source)}  {source['text']}" if source else ""


def _some(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most:
        return lines
    more = f" (+{len(lines) - most} more)"
    return [*lines[: most - 1], _clipped(lines[most - 1], COLUMNS - len(more)) + more]


def _clipped(line: str, width: int = COLUMNS) -> str:
    line = units.printable(line[: width + 1])
    return line if len(line) <= width else line[: width - 3] + "..."


class _Text:
    def __init__(self, data: Data, whole: bool) -> None:
        self.data, self.whole = data, whole
        self.groups = summary.alike(data["kernels"])
        self.total = summary.total_spent(data)

    def most(self, n: int) -> int | None:
        return None if self.whole else n

    def head(self) -> list[str]:
        table = _aligned(summary.totals_table(self.data))
        table[-1] += f"   {summary.gain(self.data)}"
        lines = [summary.signature(self.data), summary.setting(self.data)]
        lines += [summary.placements(self.data)] if self.data["mesh"] else []
        lines += ["", *table]
        measured = self.data["measured"]
        return [*lines, "", summary.measurement(measured)] if measured else lines

    def foot(self) -> list[str]:
        fusion = [name for name in self.data["rules"] if name in FUSION]
        lines = textwrap.wrap(
            ", ".join(fusion), COLUMNS, initial_indent="Fusion: ", subsequent_indent=" " * 8
        )
        if "self_check" in self.data["rules"]:
            lines.append(
                "Reordered values are checked, and redone as written if they lose accuracy"
            )
        return ["", *lines, f"Search: {summary.search(self.data)}"]

    def sources(self, sources: Sequence[Data], lead: str, most: int) -> list[str]:
        """A model's nodes have no text to quote, so one of them stands for the rest."""
        lines = [lead + line.rstrip() for line in dict.fromkeys(map(_quoted, sources))]
        return _some(lines, self.most(most if any(s["line"] for s in sources) else 1))

    def kernel_title(self) -> str:
        measured = "   measured" * bool(self.data["measured"])
        return f"Kernel      predicted{measured}  share  bound, of limit   ops"

    def kernel(self, group: Sequence[Data]) -> list[str]:
        first = group[0]
        times = [sum(k["seconds"] * k["runs"] for k in group)]
        times += [sum(map(summary.spent, group))] * bool(self.data["measured"])
        cells = [units.seconds(time).rjust(11) for time in times]
        if self.data["measured"] and first.get("measured_seconds") is None:
            cells[1] = "-".rjust(11)
        runs = sum(k["runs"] for k in group)
        label = f"{first['number']}" + (f" (x{runs:.0f})" if runs > 1 else "")
        share = summary.share(group, self.total)
        sources = [source for kernel in group for source in kernel["sources"]]
        stores = [f"stores {s['name']}: {s['type']}: {s['because']}" for s in first["stores"]]
        return [
            f"{label:<10}{''.join(cells)}{share:>7.0%}  {summary.bound(first):<18}"
            + summary.ops(first),
            *self.sources(sources, "    ", MOST_SOURCES),
            *_some([f"    {line}".rstrip(": ") for line in stores], self.most(MOST_STORES)),
        ]

    def rewrite(self, rewrite: Data) -> list[str]:
        rules = [f"    {r['name']} ({r['class']}): {r['equation']}" for r in rewrite["rules"]]
        saved = f"  saves {units.seconds(rewrite['seconds'])}  "
        where = self.sources(rewrite["sources"], saved, 1) or [saved]
        where[1:] = [line.replace(saved, " " * len(saved), 1) for line in where[1:]]
        return [*where, *_some(rules, self.most(MOST_RULES))]

    def call(self, call: Data) -> list[str]:
        time = units.seconds(summary.spent(call))
        return [f"  {call['op']}, {time}  {_quoted(call['source'])}"]

    def loop(self, entry: Data) -> list[str]:
        lines = [f"  {_quoted(entry)}", f"    {summary.LOOP_FORMS[entry['form']]}"]
        where = f" (line {entry['cause_line']})" if entry["cause_line"] else ""
        return [lines[0], lines[1] + (f": {entry['cause']}{where}" if entry["cause"] else "")]

    def collective(self, entry: Data) -> list[str]:
        runs = f" (x{entry['runs']})" if entry["runs"] > 1 else ""
        sent = f"{entry['kind']}, {units.size(entry['bytes'])} among {entry['ranks']} ranks{runs}"
        return [f"  {sent}  {_quoted(entry['source'])}"]

    def section(
        self, title: str, items: Sequence[Any], entry: Callable[[Any], list[str]], room: int
    ) -> Iterator[str]:
        """As many of the items as fit in `room` lines, and at least one."""
        if items:
            yield from ("", title)
        room -= 2
        for at, item in enumerate(items):
            lines = entry(item)
            if at and not self.whole and len(lines) + (at + 1 < len(items)) > room:
                yield f"  and {len(items) - at:,} more, which --all or .text(whole=True) lists"
                return
            room -= len(lines)
            yield from lines

    def lines(self) -> list[str]:
        data, head = self.data, self.head()
        calls = sorted(data["library_calls"], key=lambda call: -summary.spent(call))
        sent = sorted(data["collectives"], key=lambda entry: -entry["bytes"] * entry["runs"])
        rest = [
            *self.section("Collectives", sent, self.collective, 8),
            *self.section("Calls into NumPy", calls, self.call, 4),
            *self.section("Loops", data.get("loops", ()), self.loop, 6),
        ]
        title, room = "Rewrites, with the time saved on one core", 7 if rest else 11
        rest += [*self.section(title, data["rewrites"], self.rewrite, room), *self.foot()]
        room = LINES - len(head) - len(rest)
        return [*head, *self.section(self.kernel_title(), self.groups, self.kernel, room), *rest]


def report_text(data: Data, whole: bool = False) -> str:
    lines = _Text(data, whole).lines()
    return "\n".join(line.rstrip() for line in map(units.printable if whole else _clipped, lines))
