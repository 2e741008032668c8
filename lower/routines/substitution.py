"""Solves with triangular and with banded matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator

from saturate.ir import expr
from saturate.ir.expr import Size
from saturate.ir.routine import DOUBTFUL_PIVOT, LEAST_PIVOT
from saturate.lower.emit.builder import UNLIKELY
from saturate.lower.emit.module import LlvmModule
from saturate.lower.emit.scalar_code import Cell, Word
from saturate.lower.routines.code import ROUTINES, Items, RoutineCode, is_at_most, padded_bytes
from saturate.lower.routines.products import Matrix, dense, multiply, product_bytes

BLOCK = 8  # rows that are finished one by one, between two products
UNROLLED = 6  # the largest matrix whose every step is written out
_FEW_COLUMNS = 3  # which are solved one at a time


def doubling_blocks(code: RoutineCode, n: Word) -> Iterator[tuple[Word, Word, Word, Word]]:
    """The order of a recursive halving, as a loop. Yields the start and the end of a block.

    Once that is finished, the rows from the third result up to its end are to be taken out of
    those from its end up to the fourth. So most of the work is in a few large products.
    """
    for start in code.count(0, n, BLOCK):
        end = start + BLOCK
        span = end & -end
        yield start, code.least(end, n), end - span, code.least(end + span, n)


def finish_row(
    code: RoutineCode, rows: Matrix, weights: Matrix, i: Word, span: tuple[Word, Word], by: Word
) -> None:
    """`rows[i] = (rows[i] - weights[i, :i] @ rows[:i]) / by`, in a span of the columns."""
    for at, lanes in code.along(*span, copies=4):
        total = code.variable(code.load(rows.place(i, 0), at, lanes))
        for j in code.count(0, i):
            weight, other = (
                code.load(weights.place(i, j), 0),
                code.load(rows.place(j, 0), at, lanes),
            )
            total.set(code.multiply_add(-weight, other, total.get()))
        with code.when(by.differs(1.0)):
            total.set(total / code.splat(by, lanes))
        code.store(rows.place(i, 0), at, total.get())


def _forward(module: LlvmModule) -> str:
    """Substitution from the first row on. With negative strides, that is the last one.

    `stairs` is 1 if row i of `x` is zero after column i, and -1 if it is so from the other side.
    """
    code = RoutineCode(module)
    t, x = (Matrix(*code.parameters("pii")) for _ in range(2))
    n, columns, unit, stairs, scratch, threads = code.parameters("iiiipi")
    for start, end, since, until in doubling_blocks(code, n):
        used = code.select(stairs.differs(0), code.least(end, columns), columns)
        left = code.select(stairs < 0, columns - used, 0)
        for i in code.count(0, end - start):
            by = code.select(unit.equals(0), code.load(t.place(start + i, start + i), 0), 1.0)
            finish_row(code, x.at(start, 0), t.at(start, start), i, (left, left + used), by)
        matrices = x.at(end, left), t.at(end, since), x.at(since, left)
        multiply(code, matrices, (until - end, used, end - since), scratch, threads)
    return code.finish("noinline")


def _shared_forward(module: LlvmModule) -> str:
    """Threads that each take some columns need not wait for one another."""
    code = RoutineCode(module)
    words = code.parameters("piipii")
    n, columns, unit, stairs, scratch, threads = code.parameters("iiiipi")
    width, forward = 2 * code.lanes, _forward(module)
    apart = stairs.equals(0) & (columns >= threads * (2 * width)) & (n * n * columns > 1 << 17)
    with code.when(~apart):
        code.run(forward, *words, n, columns, unit, stairs, scratch, threads)
        code.give()
    words += [n, columns, unit, scratch, threads]
    for task, at, thread, own in code.in_threads(threads, threads, words):
        n, columns, unit, scratch, threads = own[6:]
        panels = (columns + (width - 1)) / width
        left, right = (task.least((at + e) * panels / threads * width, columns) for e in (0, 1))
        x, memory = Matrix(*own[3:6]).at(0, left), scratch.at(thread * product_bytes(task)).place
        task.run(forward, *own[:3], *x, n, right - left, unit, 0, memory, 1)
    return code.finish("noinline")


def substitute(code: RoutineCode, t: Matrix, x: Matrix, *others: Word | int) -> None:
    """`others` are the rows, the columns, `unit`, `stairs`, the scratch memory and the threads."""
    module = code.module
    code.run(module.shared("substitution", lambda: _shared_forward(module)), *t, *x, *others)


def subtract_multiple(
    code: RoutineCode, to: Word, factor: Word, source: Word, start: Word | int, stop: Word
) -> None:
    for at, lanes in code.along(start, stop, copies=2):
        x, y = code.load(source, at, lanes), code.load(to, at, lanes)
        code.store(to, at, code.multiply_add(-factor, x, y))


def swap_rows(code: RoutineCode, rows: Iterable[Word], count: Word) -> None:
    a, b = rows
    for at, lanes in code.along(0, count):
        x, y = code.load(a, at, lanes), code.load(b, at, lanes)
        code.store(a, at, y)
        code.store(b, at, x)


def _dot(code: RoutineCode, a: Word, b: Word, start: Word | int, stop: Word) -> Word:
    sums = {n: code.variable(code.splat(0.0, n)) for n in (4 * code.lanes, code.lanes, 0)}
    for at, lanes in code.along(start, stop, copies=4):
        terms = code.load(a, at, lanes), code.load(b, at, lanes)
        sums[lanes].set(code.multiply_add(*terms, sums[lanes].get()))
    wide, narrow, single = (x.get() for x in sums.values())
    for first in range(0, 4 * code.lanes, code.lanes):
        narrow += Word(code, code.fn.shuffle(wide.value, None, range(first, first + code.lanes)))
    return code.across(operator.add, narrow) + single


def _one_column(items: Items, t: Word, x: Word) -> None:
    """In place, reading each row of `t` once."""
    code, n, attrs = items.code, items.size(1, 0), items.attrs
    for step in code.count(0, n):
        i = step if attrs["lower"] != attrs["transposed"] else n - 1 - step
        row, value = code.moved(t, i * n), code.load(x, i)
        span: tuple[Word | int, Word] = (0, i) if attrs["lower"] else (i + 1, n)
        if not attrs["transposed"]:
            value -= _dot(code, row, x, *span)
        value = value if attrs["unit"] else value / code.load(row, i)
        code.store(x, i, value)
        if attrs["transposed"]:
            subtract_multiple(code, x, value, row, *span)


def _small_solve(items: Items, n: int) -> None:
    code, attrs, columns = items.code, items.attrs, items.size(1, 1)
    order = range(n)[:: 1 if attrs["lower"] != attrs["transposed"] else -1]
    for t, b, x in items.side_by_side():
        pairs = [(i, j) for at, i in enumerate(order) for j in order[: at + (not attrs["unit"])]]
        weights = {(i, j): t[j * n + i if attrs["transposed"] else i * n + j] for i, j in pairs}
        for column in code.count(0, columns):
            found: dict[int, Word] = {}
            for i in order:
                value = b[columns * i + column]
                for j, known in found.items():
                    value = code.multiply_add(-weights[i, j], known, value)
                found[i] = value if attrs["unit"] else value / weights[i, i]
                x[columns * i + column] = found[i]


@ROUTINES.register("triangular_solve")
def _triangular_solve(items: Items) -> Size:
    code, attrs, (rows, width) = items.code, items.attrs, items.types[1].shape
    if is_at_most(rows, UNROLLED) and expr.hint(width) <= 2 * UNROLLED:
        _small_solve(items, expr.hint(rows))
        return 0
    n, columns = items.size(1, 0), items.size(1, 1)
    for start, b, result in items.each():
        if expr.hint(width) <= _FEW_COLUMNS:
            for column in code.count(0, columns):
                for i in code.count(0, n):
                    code.store(items.scratch, i, code.load(b, i * columns + column))
                _one_column(items, start, items.scratch)
                for i in code.count(0, n):
                    code.store(result, i * columns + column, code.load(items.scratch, i))
            continue
        code.copy_row(result, b, n * columns)
        t, x, stairs = dense(start, n), dense(result, columns), int(bool(attrs["stairs"]))
        t = t.transposed if attrs["transposed"] else t
        if attrs["lower"] == attrs["transposed"]:
            t = Matrix(t.place(n - 1, n - 1), -t.down, -t.across)
            x, stairs = Matrix(x.place(n - 1, 0), -columns, x.across), -stairs
        substitute(code, t, x, n, columns, int(attrs["unit"]), stairs, items.scratch, items.threads)
    if expr.hint(width) <= _FEW_COLUMNS:
        return padded_bytes(rows, 8)
    return items.threads * product_bytes(code)


def is_sound(code: RoutineCode, pivot: Word, scale: Word) -> Word:
    size = code.magnitude(pivot)
    return (size > scale * DOUBTFUL_PIVOT + LEAST_PIVOT) & (size < math.inf)


@ROUTINES.register("band_solve")
def _band_solve(items: Items) -> Size:
    """Elimination with pivots. The rows that it is working on stay in registers."""
    code, below, width = items.code, items.attrs["below"], expr.hint(items.types[0].shape[1])
    n, columns, upper = items.size(1, 0), items.size(1, 1), items.scratch

    def over_columns() -> Iterator[tuple[Word | int, int]]:
        yield from [(0, 0)] if items.types[1].shape[1] == 1 else code.along(0, columns)

    def subtract(i: Word, factor: Word, j: Word) -> None:
        for at, lanes in over_columns():
            x, y = (code.load(result, row * columns + at, lanes) for row in (j, i))
            code.store(result, i * columns + at, code.multiply_add(-factor, x, y))

    def take(bands: Word, row: list[Cell], i: Word, skipped: int) -> None:
        for j, cell in enumerate(row):
            cell.set(0.0)
            with code.when((i < n) & (i + (j + skipped - below) < n) & (j + skipped < width)):
                cell.set(code.load(bands, i * width + (j + skipped)))

    for bands, b, result in items.each():
        code.copy_row(result, b, n * columns)
        rows = [[code.variable(0.0) for _ in range(width)] for _ in range(below + 1)]
        largest = [code.variable(0.0) for _ in range(width)]  # above each coming pivot
        sound = code.variable(code.number(True, "i1"))
        for i in range(below):
            take(bands, rows[i], code.number(i), below - i)
        for k in code.count(0, n):
            take(bands, rows[below], k + below, 0)
            for i, row in enumerate(rows[1:], 1):
                with code.when(code.magnitude(row[0]) > code.magnitude(rows[0][0])):
                    for p, q in zip(rows[0], row, strict=True):
                        kept = p.get()
                        p.set(q.get())
                        q.set(kept)
                    ends = (code.moved(result, (k + e) * columns) for e in (0, i))
                    swap_rows(code, ends, columns)
            top = [cell.get() for cell in rows[0]]
            sound.set(sound & is_sound(code, top[0], largest[0].get()))
            for j, x in enumerate(top):
                code.store(upper, k * width + j, x)
                later = largest[j + 1].get() if j + 1 < width else code.number(0.0)
                largest[j].set(
                    code.larger(code.magnitude(top[j + 1]), later) if j + 1 < width else 0.0
                )
            for i, row in enumerate(rows[1:], 1):
                factor = row[0] / top[0]
                for j in range(1, width):
                    rows[i - 1][j - 1].set(code.multiply_add(-factor, top[j], row[j].get()))
                rows[i - 1][-1].set(0.0)
                with code.when(k + i < n):
                    subtract(k + i, factor, k)
        for k in code.count(n - 1, -1, -1):
            for j in reversed(range(1, width)):
                with code.when(k + j < n):
                    subtract(k, code.load(upper, k * width + j), k + j)
            for at, lanes in over_columns():
                x, by = code.load(result, k * columns + at, lanes), code.load(upper, k * width)
                code.store(result, k * columns + at, x / code.splat(by, lanes))
        with code.when(~sound.get(), UNLIKELY):
            code.fill_row(result, math.nan, n * columns)
    return items.types[0].nbytes
