"""Places the boxes of a dataflow graph in rows, and routes its edges between them."""

from __future__ import annotations

import statistics
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

GAP, ROW_GAP = 12.0, 20.0
# An edge that passes more rows gets no lane of its own, which keeps the work linear.
LONGEST_LANE = 64
SWEEPS = 3

Point = tuple[float, float]


@dataclass(eq=False)
class Box:
    """`reads` and `gives` say how far from its left side each value enters and leaves."""

    width: float
    height: float
    reads: Mapping[Hashable, float]
    gives: Mapping[Hashable, float]
    x: float = 0.0
    y: float = 0.0
    row: int = 0
    lane: bool = False  # only carries a value past a row
    # Its neighbours, each with where this box would stand, relative to it, for a straight edge.
    above: list[tuple[Box, float]] = field(default_factory=list)
    below: list[tuple[Box, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Drawing:
    """Each edge leaves one point downwards and enters the other from above."""

    width: float
    height: float
    edges: list[tuple[Point, Point]]
    reads: dict[Hashable, float]  # where values from outside enter at the top
    gives: dict[Hashable, float]  # and where they leave at the bottom


def _lane(value: Hashable, row: int) -> Box:
    return Box(0, 0, {value: 0}, {value: 0}, row=row, lane=True)


def _assign_rows(boxes: Sequence[Box], makers: Mapping[Box, Mapping[Hashable, Box]]) -> None:
    """Each box just above its first reader, or if it has none, as early as it can be."""
    for box in boxes:
        box.row = max((maker.row + 1 for maker in makers[box].values()), default=0)
    first_reader: dict[Box, int] = {}
    for box in reversed(boxes):
        box.row = first_reader.get(box, box.row + 1) - 1
        for maker in makers[box].values():
            first_reader[maker] = min(first_reader.get(maker, box.row), box.row)


def _spread(row: list[Box], wanted: Mapping[Box, float]) -> None:
    """Stand the boxes as near to where they want to be as they can without overlapping."""
    row.sort(key=lambda box: wanted[box] + box.width / 2)
    runs: list[tuple[float, int]] = []  # of boxes that touch: the sum of their starts, their count
    offsets, offset = [], 0.0
    for box in row:
        runs.append((wanted[box] - offset, 1))
        while len(runs) > 1 and runs[-2][0] / runs[-2][1] > runs[-1][0] / runs[-1][1]:
            (a, m), (b, n) = runs.pop(), runs.pop()
            runs.append((a + b, m + n))
        offsets.append(offset)
        offset += box.width + GAP
    starts = (total / count for total, count in runs for _ in range(count))
    for box, start, offset in zip(row, starts, offsets, strict=True):
        box.x = start + offset


def _straighten(rows: Sequence[list[Box]]) -> None:
    for sweep in range(2 * SWEEPS + 1):
        for row in rows[:: -1 if sweep % 2 else 1]:
            near = {
                box: (box.below if sweep % 2 else box.above) or box.above or box.below
                for box in row
            }
            wanted = {
                box: statistics.fmean([other.x + shift for other, shift in others] or [box.x])
                for box, others in near.items()
            }
            _spread(row, wanted)


def arrange(boxes: Sequence[Box], leaving: Sequence[Hashable] = ()) -> Drawing:
    """Sets `x` and `y` of the boxes, which are given producers first."""
    latest: dict[Hashable, Box] = {}  # a value may be given again, for the boxes that follow
    makers = {}
    for box in boxes:
        makers[box] = {value: latest[value] for value in box.reads if value in latest}
        latest.update(dict.fromkeys(box.gives, box))
    _assign_rows(boxes, makers)
    last = max((box.row for box in boxes), default=0)
    entries = {v: _lane(v, -1) for box in boxes for v in box.reads if v not in makers[box]}
    exits = {value: _lane(value, last + 1) for value in leaving}
    rows: list[list[Box]] = [[] for _ in range(last + 3)]
    for box in (*entries.values(), *boxes, *exits.values()):
        rows[box.row + 1].append(box)
    trunks: dict[tuple[Box, Hashable], list[Box]] = {}
    links: list[tuple[Box, Box, Hashable]] = []
    for box in (*boxes, *exits.values()):
        for value in box.reads:
            maker = makers.get(box, latest).get(value) or entries[value]
            trunk = trunks.setdefault((maker, value), [maker])
            span = box.row - trunk[0].row
            while len(trunk) < span <= len(trunk) + LONGEST_LANE and len(links) < 64 * len(boxes):
                trunk.append(_lane(value, trunk[-1].row + 1))
                rows[trunk[-1].row + 1].append(trunk[-1])
                links.append((trunk[-2], trunk[-1], value))
            links.append((trunk[min(span, len(trunk)) - 1], box, value))
    for source, target, value in links:
        shift = source.gives[value] - target.reads[value]
        target.above.append((source, shift))
        source.below.append((target, -shift))
    _straighten(rows)
    placed = [box for row in rows for box in row]
    left, y = min((box.x for box in placed), default=0), 0.0
    bottoms = []
    for row in rows:
        for box in row:
            box.x, box.y = box.x - left, y
        bottoms.append(y + max((box.height for box in row), default=0))
        y = bottoms[-1] + ROW_GAP * (0.6 if row is rows[0] or row is rows[-2] else 1)
    edges: dict[tuple[Point, Point], None] = {}
    for source, target, value in links:
        x, bottom = source.x + source.gives[value], bottoms[source.row + 1]
        edges[(x, source.y + source.height), (x, bottom)] = None
        edges[(x, bottom), (target.x + target.reads[value], target.y)] = None
    return Drawing(
        max((box.x + box.width for box in placed), default=0),
        bottoms[-1],
        [edge for edge in edges if edge[0] != edge[1]],
        {value: lane.x for value, lane in entries.items()},
        {value: lane.x for value, lane in exits.items()},
    )
