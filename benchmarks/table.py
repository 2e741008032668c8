"""The command line and the table of times that the compare scripts share."""

import argparse
import json
from pathlib import Path


def arguments(doc, suite=None):
    """A parser. Without a default `suite`, the suite's file is the first argument."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    if suite:
        parser.add_argument("--suite", type=Path, default=Path(__file__).with_name(suite))
    else:
        parser.add_argument("suite", type=Path)
    parser.add_argument("only", nargs="*", help="the rows to run; all by default")
    parser.add_argument("--json", type=Path)
    return parser


class Table:
    """Prints its heading, and then each engine's milliseconds as soon as a row is measured."""

    def __init__(self, engines, verdict, name_width, cell_width=10):
        self.engines, self.name_width, self.cell_width = engines, name_width, cell_width
        self._line("ms", engines, verdict)

    def row(self, name, seconds, verdict):
        cells = [f"{seconds[e] * 1e3:.4g}" if e in seconds else "-" for e in self.engines]
        self._line(name, cells, verdict)

    def _line(self, name, cells, verdict):
        cells = "".join(cell.rjust(self.cell_width) for cell in cells)
        print(f"{name:{self.name_width}}{cells}  {verdict}", flush=True)


def speedup(row):
    """The fastest peer's time over saturate's; None where either is missing."""
    peers = [s for engine, s in row["seconds"].items() if engine != "saturate"]
    ours = row["seconds"].get("saturate")
    return min(peers) / ours if peers and ours else None


def verdict(row):
    """The speedup and the time of the first call, or why saturate was left out."""
    if ratio := speedup(row):
        return f"{ratio:.2f}x, {row['first_call']['saturate']:.1f} s"
    return row["left_out"]["saturate"]


def save(rows, path):
    if path:
        path.write_text(json.dumps(rows, indent=1))
