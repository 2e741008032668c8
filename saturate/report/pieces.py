"""The report on a function of which Python runs some statements."""

from __future__ import annotations

import html
import linecache
from collections.abc import Sequence
from typing import Any

from saturate.ir.errors import Obstacle, Source, UnsupportedError
from saturate.ir.program import Program
from saturate.options import Options
from saturate.report.report import VERSION, Report
from saturate.running.profile import Profile

_ADVICE = {
    Obstacle.FEATURE: "use the functions that docs/numpy.md lists",
    Obstacle.EFFECT: "move it out of the loops that should be fast",
    Obstacle.OBJECT: "take its arrays and numbers out before the loop",
    Obstacle.DATA: "keep the value in an array, and convert it after the loop",
    Obstacle.CHANGING: "use the value in arithmetic only, or compute this outside",
    Obstacle.TOO_LONG: "loop over a range or an array",
    Obstacle.ASSUMPTION: "keep integers within 64 bits, and test for a case rather than catch it",
}
_ROWS = 10  # of one screen


class PiecesReport:
    """The lines that Python ran in the first such call, and a `Report` on each compiled piece.

    Before any call only the first obstacle is known, since a report runs nothing.
    """

    def __init__(
        self,
        name: str,
        first: UnsupportedError,
        profile: Profile,
        programs: Sequence[Program],
        options: Options,
    ) -> None:
        shares: dict[Source, float | None] = dict(profile.shares())
        reasons = dict(profile.reasons)
        if first.source and not any(x.source == first.source for x in reasons.values()):
            reasons[first.source] = first
            shares.setdefault(first.source, None)
        self.name = name
        self.lines = [_entry(line, share, reasons.get(line)) for line, share in shares.items()]
        self.pieces = [Report(program, options) for program in sorted(programs, key=_first_line)]

    def to_dict(self) -> dict[str, Any]:
        pieces = [piece.to_dict() for piece in self.pieces]
        return {"version": VERSION, "name": self.name, "python": self.lines, "pieces": pieces}

    def _summary(self, whole: bool) -> str:
        shares = [entry["share"] for entry in self.lines if entry["share"] is not None]
        timed = f"{sum(shares):.0%} of the first call" if shares else "call it once for the shares"
        text = [f"{self.name}: Python runs these lines ({timed})"]
        for entry in self.lines if whole else self.lines[:_ROWS]:
            share = "" if entry["share"] is None else f"{entry['share']:.0%}"
            text.append(f"{share:>5}  {entry['file']}:{entry['line']}  {entry['code']}")
            text += [f"         {entry['cause']}"] * bool(entry["cause"])
            text += [f"         instead: {entry['instead']}"] * bool(entry["instead"])
        return "\n".join(text)

    def text(self, whole: bool = False) -> str:
        parts = (
            f"Piece from {_first_line(piece.program)}\n{piece.text(whole)}" for piece in self.pieces
        )
        return "\n\n".join([self._summary(whole), *parts])

    __str__ = __repr__ = text

    def _repr_html_(self) -> str:
        frames = "".join(piece._repr_html_() for piece in self.pieces)
        return f"<pre>{html.escape(self._summary(True))}</pre>{frames}"

    def to_html(self) -> str:
        """One page that needs no other file."""
        title = f"<title>{html.escape(self.name)}</title>"
        return f'<!doctype html><meta charset="utf-8">{title}{self._repr_html_()}'


def _first_line(program: Program) -> Source:
    return next((op.source for op in program.ops if op.source), Source("", 0))


def _entry(line: Source, share: float | None, why: UnsupportedError | None) -> dict[str, Any]:
    elsewhere = f"{why.source}: " if why and why.source not in (None, line) else ""
    return {
        "file": line.file,
        "line": line.line,
        "code": linecache.getline(*line).strip(),
        "share": share,
        "kind": why and why.kind.value,
        "cause": why and elsewhere + why.cause,
        "instead": why and (why.instead or _ADVICE.get(why.kind)),
    }
