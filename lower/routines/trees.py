"""Descends decision trees without branching on the data, several at a time to hide the loads."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from saturate.ir import expr
from saturate.ir.expr import Size
from saturate.lower.emit.scalar_code import Word
from saturate.lower.routines.code import ROUTINES, Items, RoutineCode

_TREES = 8  # at a time: their nodes' numbers about fill the registers of x86
_ROWS = 256  # in one task


def _descend(items: Items, code: RoutineCode, task: Word, words: Sequence[Word]) -> None:
    x, thresholds, links, roots, result, rows = words
    features, nodes, trees = (expr.hint(items.types[i].shape[-1]) for i in (0, 1, 3))
    together = min(trees, _TREES)
    groups = -(-trees // together)

    def index(table: Word, at: Word) -> Word:
        return table.at(at, "i32").get().resized(64)

    chosen = [code.least(task % groups * together + i, trees - 1) for i in range(together)]
    first = task / groups * _ROWS
    for row in code.count(first, code.least(first + _ROWS, rows)):
        own, steps = code.moved(x, row * features), code.variable(0)
        places = [code.variable(code.least(index(roots, tree), nodes - 1)) for tree in chosen]
        with code.repeat() as until:
            until(steps >= items.attrs["depth"])
            moves = []
            for place in places:
                at = place.get()
                value = code.load(own, code.least(index(links, at * 2), features - 1))
                above = (value > code.load(thresholds, at)).resized(64)
                place.set(child := code.least(index(links, at * 2 + 1) + above, nodes - 1))
                moves.append(child ^ at)
            steps.set(steps + 1)
            until(functools.reduce(operator.or_, moves).equals(0))
        for tree, place in zip(chosen, places, strict=True):
            result.at(tree * rows + row, "i32").set(place.get().resized(32))


@ROUTINES.register("tree_leaves")
def _tree_leaves(items: Items) -> Size:
    code, rows, trees = items.code, items.size(0, 0), expr.hint(items.types[3].shape[0])
    tasks = (rows + (_ROWS - 1)) / _ROWS * -(-trees // _TREES)
    for arrays in items.each():
        if items.threads == 1:
            for task in code.count(0, tasks):
                _descend(items, code, task, [*arrays, rows])
        else:
            threads = code.number(items.threads)
            for own, task, _, words in code.in_threads(tasks, threads, [*arrays, rows]):
                _descend(items, own, task, words)
    return 0
