"""LU and Cholesky factorizations: written out for small matrices, and in blocks for the others."""

from __future__ import annotations

import functools
import math
import operator

from saturate.ir import expr
from saturate.ir.expr import Size
from saturate.lower.emit.builder import UNLIKELY
from saturate.lower.emit.module import LlvmModule
from saturate.lower.emit.scalar_code import Word
from saturate.lower.routines.code import ROUTINES, Items, RoutineCode, is_at_most, padded_bytes
from saturate.lower.routines.products import (
    Triangle,
    below_diagonal,
    dense,
    multiply,
    product_bytes,
)
from saturate.lower.routines.substitution import (
    BLOCK,
    UNROLLED,
    doubling_blocks,
    finish_row,
    is_sound,
    substitute,
    subtract_multiple,
    swap_rows,
)

_WORTH_A_TEST = 96  # rows, from which a symmetric matrix is tried by Cholesky's method first


def _cholesky(module: LlvmModule) -> str:
    """From the upper triangle of `a` into that of `u`. Gives whether every pivot was sound."""
    code = RoutineCode(module)
    a, start, n, scratch, threads = code.parameters("ppipi")
    u = dense(start, n)
    code.copy_row(start, a, n * n)
    for top, end, since, until in doubling_blocks(code, n):
        block = u.at(top, top)
        for i in code.count(0, end - top):
            pivot = code.variable(code.load(block.place(i, i), 0))
            for j in code.count(0, i):
                x = code.load(block.place(j, i), 0)
                pivot.set(code.multiply_add(-x, x, pivot.get()))
            scale = code.load(a, (top + i) * (n + 1))
            code.give_if(
                ~(is_sound(code, pivot.get(), scale) & (pivot > 0.0)), code.number(0, "i1")
            )
            root = code.sqrt(pivot.get())
            code.store(block.place(i, i), 0, root)
            finish_row(code, block, block.transposed, i, (i + 1, n - top), root)
        matrices = u.at(end, end), u.at(since, end).transposed, u.at(since, end)
        sizes = until - end, n - end, end - since
        multiply(code, matrices, sizes, scratch, threads, Triangle.UPPER_RESULT)
    code.give(code.number(1, "i1"))
    return code.finish("noinline")


def _by_cholesky(code: RoutineCode, *args: Word) -> Word:
    module = code.module
    return code.call(module.shared("cholesky", lambda: _cholesky(module)), "i1", *args)


def _small_cholesky(items: Items, n: int) -> None:
    code = items.code
    for a, result in items.side_by_side():
        u: dict[tuple[int, int], Word] = {}
        tests = []
        for i in range(n):
            for j in range(i, n):
                x = given = a[i * n + j]
                for k in range(i):
                    x = code.multiply_add(-u[k, i], u[k, j], x)
                u[i, j] = code.intrinsic("sqrt", x) if i == j else x / u[i, i]
                tests += [is_sound(code, x, given) & (x > 0.0)] if i == j else []
        sound, zero = functools.reduce(operator.and_, tests), code.splat(0.0, a.lanes)
        for at in range(n * n):
            result[at] = code.select(sound, u.get(divmod(at, n), zero), math.nan)


@ROUTINES.register("cholesky_factor")
def _cholesky_factor(items: Items) -> Size:
    code, n, size = items.code, items.size(0, 0), items.types[0].shape[0]
    if is_at_most(size, UNROLLED):
        _small_cholesky(items, expr.hint(size))
        return 0
    for a, u in items.each():
        sound = _by_cholesky(code, a, u, n, items.scratch, code.number(items.threads))
        for i in code.count(0, n):
            code.fill_row(code.moved(u, i * n), 0.0, i)
        with code.when(~sound, UNLIKELY):
            code.fill_row(u, math.nan, n * n)
    return items.threads * product_bytes(code)


def _largest_at(code: RoutineCode, x: Word, start: Word, stop: Word) -> Word:
    """Where the first element of the greatest magnitude is."""
    tops = {n: code.variable(code.splat(0.0, n)) for n in (code.lanes, 0)}
    for at, lanes in code.along(start, stop):
        tops[lanes].set(code.larger(code.magnitude(code.load(x, at, lanes)), tops[lanes].get()))
    top = code.larger(code.across(code.larger, tops[code.lanes].get()), tops[0].get())
    found = code.variable(start)
    with code.repeat() as until:
        until((found + 1 >= stop) | (code.magnitude(code.load(x, found.get())) >= top))
        found.set(found + 1)
    return found.get()


def _panel(code: RoutineCode, f: Word, n: Word, first: Word, end: Word, panel: Word) -> None:
    """Factors some columns. They are copied so that each lies along a row of `panel`."""
    width, height, block = end - first, n - first, dense(f, n).at(first, first)
    for i in code.count(0, height):
        for j in code.count(0, width):
            code.store(panel, j * n + i, code.load(block.place(i, j), 0))
    for j in code.count(0, width):
        column = code.moved(panel, j * n)
        best = _largest_at(code, column, j, height)
        with code.when(best.differs(j)):
            swap_rows(code, (code.moved(f, (first + i) * n) for i in (j, best)), n)
            swap_rows(code, (code.moved(f, n * n + first + i) for i in (j, best)), code.number(1))
            for k in code.count(0, width):
                swap_rows(code, (code.moved(panel, k * n + i) for i in (j, best)), code.number(1))
            code.store(f, (n + 2) * n + first + j, -1.0)
        pivot = code.load(column, j)
        for at, lanes in code.along(j + 1, height):
            code.store(column, at, code.load(column, at, lanes) / code.splat(pivot, lanes))
        for k in code.count(j + 1, width):
            other = code.moved(panel, k * n)
            subtract_multiple(code, other, code.load(other, j), column, j + 1, height)
    for i in code.count(0, height):
        for j in code.count(0, width):
            code.store(block.place(i, j), 0, code.load(panel, j * n + i))


def _symmetric(module: LlvmModule) -> str:
    """The LU factors of a symmetric, positive definite matrix, if it is one, in half the time."""
    code = RoutineCode(module)
    a, f, n, scratch, threads = code.parameters("ppipi")
    for i, j in below_diagonal(code, n):
        differs = code.load(a, i * n + j).differs(code.load(a, j * n + i))
        code.give_if(differs, code.number(0, "i1"))
    code.give_if(~_by_cholesky(code, a, f, n, scratch, threads), code.number(0, "i1"))
    for i in code.count(0, n):
        root, row = code.load(f, i * (n + 1)), code.moved(f, i * n)
        code.store(f, (n + 1) * n + i, 1.0 / (root * root))
        for at, lanes in code.along(i, n):
            code.store(row, at, code.load(row, at, lanes) * code.splat(root, lanes))
    for i, j in below_diagonal(code, n):
        code.store(f, i * n + j, code.load(f, j * n + i) * code.load(f, (n + 1) * n + j))
    code.give(code.number(1, "i1"))
    return code.finish("noinline")


def _lu(module: LlvmModule) -> str:
    """A NaN or an infinity anywhere reaches a pivot, or the column above one."""
    code = RoutineCode(module)
    a, start, n, panel, scratch, threads = code.parameters("ppippi")
    f = dense(start, n)
    code.copy_row(start, a, n * n)
    for first, end, since, until in doubling_blocks(code, n):
        _panel(code, start, n, first, end, panel)
        with code.when(until > end):
            sizes = end - since, until - end
            substitute(code, f.at(since, since), f.at(since, end), *sizes, 1, 0, scratch, threads)
            matrices = f.at(end, end), f.at(end, since), f.at(since, end)
            multiply(code, matrices, (n - end, until - end, end - since), scratch, threads)
    code.fill_row(panel, 0.0, n)
    for i in code.count(0, n):
        row = f.place(i, 0)
        with code.when(~is_sound(code, code.load(row, i), code.load(panel, i)), UNLIKELY):
            code.fill_row(start, math.nan, n * n)
            code.give()
        for at, lanes in code.along(i + 1, n):
            size = code.magnitude(code.load(row, at, lanes))
            code.store(panel, at, code.larger(size, code.load(panel, at, lanes)))
    return code.finish("noinline")


def _small_lu(items: Items, n: int) -> None:
    """Rows are exchanged by selects, since each lane has pivots of its own."""
    code = items.code
    for a, result in items.side_by_side():
        numbers = [code.splat(float(i), a.lanes) for i in range(n + 1)]
        rows = [[*(a[i * n + j] for j in range(n)), numbers[i]] for i in range(n)]
        signs, tests = [numbers[1]] * n, []
        for k in range(n):
            for i in range(k + 1, n):
                better = code.magnitude(rows[i][k]) > code.magnitude(rows[k][k])
                pairs = list(zip(rows[i], rows[k], strict=True))
                rows[k] = [code.select(better, x, y) for x, y in pairs]
                rows[i] = [code.select(better, y, x) for x, y in pairs]
                signs[k] = code.select(better, -signs[k], signs[k])
            above = (code.magnitude(row[k]) for row in rows[:k])
            tests.append(
                is_sound(code, rows[k][k], functools.reduce(code.larger, above, numbers[0]))
            )
            for row in rows[k + 1 :]:
                row[k] /= rows[k][k]
                for j in range(k + 1, n):
                    row[j] = code.multiply_add(-row[k], rows[k][j], row[j])
        sound = functools.reduce(operator.and_, tests)
        for i, row in enumerate(rows):
            for j in range(n):
                result[i * n + j] = code.select(sound, row[j], math.nan)
            place = numbers[0]
            for j in range(1, n):
                place = code.select(rows[j][n].equals(numbers[i]), numbers[j], place)
            for below, x in enumerate((row[n], place, signs[i])):
                result[(n + below) * n + i] = x


@ROUTINES.register("lu_factors")
def _lu_factors(items: Items) -> Size:
    code, module, size = items.code, items.code.module, items.types[0].shape[0]
    if is_at_most(size, UNROLLED):
        _small_lu(items, expr.hint(size))
        return 0
    n, threads, nbytes = items.size(0, 0), items.threads, items.threads * product_bytes(code)
    for a, f in items.each():
        for i in code.count(0, n):
            code.store(f, n * n + i, i.real())
            code.store(f, (n + 2) * n + i, 1.0)
        done = code.number(0, "i1")
        if expr.hint(size) >= _WORTH_A_TEST:
            symmetric = module.shared("symmetric", lambda: _symmetric(module))
            done = code.call(symmetric, "i1", a, f, n, items.scratch, code.number(threads))
        with code.when(~done):
            panel = items.scratch.at(nbytes).place
            code.run(
                module.shared("lu", lambda: _lu(module)), a, f, n, panel, items.scratch, threads
            )
        for i in code.count(0, n):
            code.store(f, (n + 1) * n + code.load(f, n * n + i).whole(), i.real())
    return nbytes + padded_bytes(BLOCK * size, 8)
