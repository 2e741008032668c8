"""The matrix product inside our routines, for any sizes and strides, and the half-size products."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from saturate.ir.expr import Size
from saturate.lower.emit import vectors
from saturate.lower.emit.builder import type_bytes
from saturate.lower.emit.module import LlvmModule
from saturate.lower.emit.scalar_code import Word
from saturate.lower.routines.code import ROUTINES, Items, RoutineCode

_DEPTH = 192  # of a packed panel, which stays in the first cache
_STRIPS = 24  # in a block of rows, which stays in the second
_UNROLL = 4
_SHARED = 1 << 17  # multiplications, from which a product is worth waking the threads for
_MIRRORED_ALONE = 1 << 14  # elements, which one thread copies in the time that waking another takes
_SQUARE = 16  # the side of a block that is transposed at once


class Triangle(enum.IntEnum):
    """Which part of a product is needed, or is not zero."""

    WHOLE = 0
    UPPER_RESULT = 1
    LOWER_LEFT = 2
    UPPER_LEFT = 3


class Matrix(NamedTuple):
    """Element (i, j) is at `i * down + j * across`."""

    start: Word
    down: Word
    across: Word

    def place(self, i: Word | int, j: Word | int) -> Word:
        code = self.start.code
        assert isinstance(code, RoutineCode)
        return code.moved(self.start, self.down * i + self.across * j)

    def at(self, i: Word | int, j: Word | int) -> Matrix:
        return self._replace(start=self.place(i, j))

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.start, self.across, self.down)


def dense(start: Word, columns: Word) -> Matrix:
    return Matrix(start, columns, start.code.number(1))


def _tile_shape(code: RoutineCode) -> tuple[int, int]:
    """The rows and the vectors of a tile that fills the registers."""
    return (8, 3) if code.module.machine.vector_registers >= 32 else (6, 2)


def product_bytes(code: RoutineCode) -> int:
    """The scratch memory of each thread."""
    height, count = _tile_shape(code)
    return _DEPTH * (count * code.lanes + _STRIPS * height) * type_bytes(code.scalar)


def _tile(module: LlvmModule, scalar: str) -> str:
    code = RoutineCode(module, scalar)
    a, down, across, b, c, stride, rows, columns, depth, adds = code.parameters("piippiiiii")
    (height, count), lanes = _tile_shape(code), code.lanes
    cells, width = list(itertools.product(range(height), range(count))), count * lanes
    sums = {cell: code.variable(code.splat(0.0, lanes)) for cell in cells}
    starts = [code.moved(a, code.least(rows - 1, i) * down) for i in range(height)]
    for i, j in itertools.product(range(height), (0, width - 1)):
        vectors.prefetch(code.fn, code.moved(c, stride * i + j).value, True)
    k, offset = code.variable(0), code.variable(0)
    for steps in _UNROLL, 1:
        with code.repeat() as until:
            until(k + steps > depth)
            panel = code.moved(b, k * width)
            for step in range(steps):
                ys = [code.load(panel, step * width + v * lanes, lanes) for v in range(count)]
                for i in range(height):
                    x = code.load(starts[i], offset.get())
                    for v, y in enumerate(ys):
                        sums[i, v].set(code.multiply_add(x, y, sums[i, v].get()))
                offset.set(offset + across)
            k.set(k + steps)
    with code.when(rows.equals(height) & columns.equals(width)):
        with code.when(adds.differs(0)):
            for i, v in cells:
                sums[i, v].set(sums[i, v] + code.load(c, stride * i + v * lanes, lanes))
        for i, v in cells:
            code.store(c, stride * i + v * lanes, sums[i, v].get())
        code.give()
    spilled = code.room(height * width)
    for i, v in cells:
        code.store(spilled, i * width + v * lanes, sums[i, v].get())
    for row in code.count(0, rows):
        for at, used in code.along(0, columns):
            x = code.variable(code.load(spilled, row * width + at, used))
            with code.when(adds.differs(0)):
                x.set(x + code.load(c, row * stride + at, used))
            code.store(c, row * stride + at, x.get())
    return code.finish("noinline")


def _pack_panel(
    code: RoutineCode, to: Word, b: Matrix, depth: Word, used: Word, sign: Word
) -> None:
    width = _tile_shape(code)[1] * code.lanes
    whole = b.across.equals(1) & used.equals(width)
    with code.when(whole):
        for k in code.count(0, depth):
            vectors.prefetch(code.fn, b.place(k, 2 * width - 1).value, False, level=2)
            code.store(to, k * width, code.load(b.place(k, 0), 0, width) * code.splat(sign, width))
    with code.when(~whole):
        starts = [b.place(0, code.least(used - 1, j)) for j in range(width)]
        for k in code.count(0, depth):
            for j, start in enumerate(starts):
                code.store(to, k * width + j, code.load(start, k * b.down) * sign)


def _pack_strips(code: RoutineCode, to: Word, a: Matrix, rows: Word, depth: Word) -> None:
    """For an `a` that is dense down its columns."""
    height = _tile_shape(code)[0]
    whole = rows - rows % height
    for k in code.count(0, depth):
        column = a.place(0, k)
        for i in code.count(0, whole, height):
            vectors.prefetch(code.fn, a.place(i, k + 4).value, False)
            code.store(to, i * _DEPTH + k * height, code.load(column, i, height))
        for i in code.count(whole, rows):
            code.store(to, whole * (_DEPTH - 1) + k * height + i, code.load(column, i))


def _block(module: LlvmModule, scalar: str) -> str:
    """One task: some rows of the result, and some of its columns."""
    code = RoutineCode(module, scalar)
    c, a, b = (Matrix(*code.parameters("pii")) for _ in range(3))
    top, bottom, left, right, depth, part, fresh, panel = code.parameters("iiiiiiip")
    height, count = _tile_shape(code)
    width, tile = count * code.lanes, _tile(module, scalar)
    strips, turned = code.moved(panel, _DEPTH * width), a.down.equals(1) & a.across.differs(1)
    sign = code.select(fresh.differs(0), code.number(1.0, scalar), -1.0)
    lower, upper = part.equals(Triangle.LOWER_LEFT), part.equals(Triangle.UPPER_LEFT)
    half = part.equals(Triangle.UPPER_RESULT)
    first, last = code.select(upper, top, 0), code.select(lower, bottom, depth)
    left = code.select(half, code.most(left, top - top % width), left)
    for k in code.count(first, code.most(last, first + 1), _DEPTH):
        steps = code.least(last - k, _DEPTH)
        adds = (fresh.equals(0) | (k > first)).resized(64)
        with code.when(turned & (left < right)):
            _pack_strips(code, strips, a.at(top, k), bottom - top, steps)
        for j in code.count(left, right, width):
            used = code.least(right - j, width)
            _pack_panel(code, panel, b.at(k, j), steps, used, sign)
            for i in code.count(
                top, code.select(half, code.least(bottom, j + used), bottom), height
            ):
                skip = code.select(upper, code.least(code.most(i - k, 0), steps), 0)
                end = code.select(lower, code.least(i + height - k, steps), steps)
                packed = code.moved(strips, (i - top) * _DEPTH + skip * height)
                with code.when((end > skip) | adds.equals(0)):
                    code.run(
                        tile,
                        code.select(turned, packed, a.place(i, k + skip)),
                        a.down,
                        code.select(turned, code.number(height), a.across),
                        code.moved(panel, skip * width),
                        *(c.place(i, j), c.down, code.least(bottom - i, height), used),
                        *(end - skip, adds),
                    )
    return code.finish("noinline")


def _product(module: LlvmModule, scalar: str) -> str:
    code = RoutineCode(module, scalar)
    matrices = code.parameters("pii" * 3)
    rows, columns, depth, part, fresh, scratch, threads = code.parameters("iiiiipi")
    height, count = _tile_shape(code)
    width = count * code.lanes
    with code.when((rows < 1) | (columns < 1)):
        code.give()
    threads = code.select(rows * columns * depth > _SHARED, threads, 1)
    strips, panels = (rows + (height - 1)) / height, (columns + (width - 1)) / width
    # A triangle's tasks differ in size, so it needs more of them.
    wanted = code.select(threads > 1, threads * code.select(part > 0, code.number(4), 2), 1)
    down = (strips + (_STRIPS - 1)) / _STRIPS
    down = code.select(rows > 2 * columns, code.least(code.most(down, wanted), strips), down)
    across = code.least((wanted + down - 1) / down, panels)
    words = [*matrices, rows, columns, depth, part, fresh, scratch, strips, panels, down, across]
    for task, at, thread, own in code.in_threads(down * across, threads, words):
        *matrices, rows, columns, depth, part, fresh, scratch, strips, panels, down, across = own
        # A thread starts with neighbouring tasks, so it gets a like share of a triangle's rows.
        i = task.select(part > 0, at % down, at / across)
        j = task.select(part > 0, at / down, at % across)
        ends = [task.least((i + e) * strips / down * height, rows) for e in (0, 1)]
        middle = task.least((ends[0] + ends[1]) / (2 * width), panels)
        empty = task.select(part.equals(Triangle.UPPER_RESULT), middle, 0)  # panels, on average
        left, right = ((empty + (j + e) * (panels - empty) / across) * width for e in (0, 1))
        ends += [task.select(j > 0, task.least(left, columns), 0), task.least(right, columns)]
        memory = scratch.at(thread * product_bytes(task)).place
        task.run(_block(module, scalar), *matrices, *ends, depth, part, fresh, memory)
    return code.finish("noinline")


def multiply(
    code: RoutineCode,
    matrices: tuple[Matrix, Matrix, Matrix],
    sizes: tuple[Word, Word, Word],
    scratch: Word,
    threads: Word | int,
    part: Triangle = Triangle.WHOLE,
    fresh: bool = False,
) -> None:
    """`c -= a @ b`, or if `fresh` then `c = a @ b`. The sizes are rows, columns and depth."""
    module, scalar = code.module, code.scalar
    name = module.shared(("product", scalar), lambda: _product(module, scalar))
    code.run(name, *itertools.chain(*matrices), *sizes, int(part), int(fresh), scratch, threads)


def _left_of_diagonal(code: RoutineCode, n: Word, top: Word) -> Iterator[tuple[Word, Word]]:
    for left in code.count(0, top + 1, _SQUARE):
        for i in code.count(top, code.least(top + _SQUARE, n)):
            for j in code.count(left, code.least(left + _SQUARE, i)):
                yield i, j


def below_diagonal(code: RoutineCode, n: Word) -> Iterator[tuple[Word, Word]]:
    """Each row and column under the diagonal, in blocks that suit a transposition."""
    for top in code.count(0, n, _SQUARE):
        yield from _left_of_diagonal(code, n, top)


def _mirror(code: RoutineCode, matrix: Word, n: Word, threads: int) -> None:
    """Copy the upper triangle to the lower one."""
    strips = (n + (_SQUARE - 1)) / _SQUARE
    wanted = code.select(n * n > _MIRRORED_ALONE, code.number(threads), 1)
    for task, at, _, (start, side) in code.in_threads(strips, wanted, [matrix, n]):
        for i, j in _left_of_diagonal(task, side, at * _SQUARE):
            task.store(start, i * side + j, task.load(start, j * side + i))


@ROUTINES.register("gram_matrix")
def _gram(items: Items) -> Size:
    code, of_rows = items.code, bool(items.attrs["of_rows"])
    n, depth = items.size(1, 0), items.size(0, of_rows)
    for start, result in items.each():
        x, c = dense(start, items.size(0, 1)), dense(result, n)
        matrices = (c, x, x.transposed) if of_rows else (c, x.transposed, x)
        multiply(
            code, matrices, (n, n, depth), items.scratch, items.threads, Triangle.UPPER_RESULT, True
        )
        _mirror(code, result, n, items.threads)
    return items.threads * product_bytes(code)


@ROUTINES.register("triangular_product")
def _triangular_product(items: Items) -> Size:
    code, n, columns = items.code, items.size(1, 0), items.size(1, 1)
    part = Triangle.LOWER_LEFT if items.attrs["lower"] else Triangle.UPPER_LEFT
    for t, b, result in items.each():
        matrices = dense(result, columns), dense(t, n), dense(b, columns)
        multiply(code, matrices, (n, columns, n), items.scratch, items.threads, part, True)
    return items.threads * product_bytes(code)
