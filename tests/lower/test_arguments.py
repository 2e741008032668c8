"""Only what a function writes is stored in its arguments, and a call that fails stores nothing."""

import ctypes
import functools
import itertools
import mmap
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import saturate
from saturate import compiler
from saturate.ir import checks, control, primitives
from saturate.ir.builder import build
from saturate.ir.expr import Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.interpreter import write_backs
from saturate.ir.program import Var
from saturate.ir.types import F64, I64, Type
from saturate.lower.kernel import undo
from saturate.lower.runtime.python.executable import Executable
from tests.compiling import MACHINES, binary_of, program_of
from tests.guarded import PAGE, _in_child, run_guarded
from tests.programs import random_program

ROW = PAGE // 8  # float64 elements in a page


def paged(pages, dtype=np.float64):
    memory = np.frombuffer(mmap.mmap(-1, pages * PAGE), dtype)
    memory[...] = np.arange(memory.size) % 7
    return memory


def protect(memory, pages, access=mmap.PROT_READ):
    for page in pages:
        start = ctypes.c_void_p(memory.ctypes.data + page * PAGE)
        assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(PAGE), access) == 0


def assert_leaves_pages_alone(fn, dtype=np.float64, view=lambda a: a, warm=()):
    """`fn` writes only to the second of three pages, and a store to another is a crash."""
    fast = saturate.optimize(fn, fallback=False)
    want, memory = paged(3, dtype), paged(3, dtype)
    shape = view(want).shape
    owned = np.arange(np.prod(shape)).reshape(shape) * 3 // np.prod(shape) == 1
    for n in warm:
        fast(view(paged(3, dtype))[:n], owned[:n])
    fn(view(want), owned)
    fast(view(paged(3, dtype)), owned)

    def run():
        protect(memory, [0, 2])
        fast(view(memory), owned)
        return np.array(memory)

    assert not np.array_equal(want, paged(3, dtype))
    np.testing.assert_array_equal(_in_child(run, True), want)


def add_under_mask(a, owned):
    a[owned] += 1


def fill_under_mask(a, owned):
    a[owned] = 1


def ufunc_where(a, owned):
    np.add(a, 2, out=a, where=owned)


def putmask(a, owned):
    np.putmask(a, owned, 9)


def place(a, owned):
    np.place(a, owned, [8, 9])


def copyto(a, owned):
    np.copyto(a, a[::-1] + 1, where=owned)


def two_masks_and_a_sum(a, owned):
    a[owned & (a > 3)] = 0
    total = a.sum()
    a[owned & (a < 2)] = total


def old_value_is_returned(a, owned):
    old = a.copy()
    a[owned] = 9
    return old, a.max()


def scatter(a, owned):
    a[np.flatnonzero(owned)] = 9


def shift(a, owned):
    n = len(a) // 3
    a[n + 1 : 2 * n - 1] = a[n : 2 * n - 2] + a[n + 2 : 2 * n]


def stencil_loop(a, owned):
    for _ in range(41):
        shift(a, owned)


def trading_places(a, owned):
    n, b = len(a) // 3, a.copy()
    for _ in range(40):
        b[n : 2 * n] = a[n - 1 : 2 * n - 1] + 1
        a[n : 2 * n] = b[n + 1 : 2 * n + 1] / 2


def one_arm(a, owned):
    if a[0] > 5:
        a *= 2
    if a[1] > 0:
        a[owned] = 9


def changed_copy(a, owned):
    b = a.copy()
    a[len(a) // 2] = 9
    b[0] = 100
    return b.sum()


def checked_loop(a, owned):
    n = len(a) // 3
    for i in range(n, 2 * n):
        a[i] += a[int(a[i])]


def library_call(a, owned):
    n = len(a) // 3
    for _ in range(20):
        a[n : 2 * n] = np.sort(a[n : 2 * n]) + 1


def triangle(a, owned):
    i, n = np.arange(len(a)), len(a) // 3
    np.copyto(a, 9, where=(i >= n) & (i < 2 * n))


@pytest.mark.parametrize(
    "fn",
    [
        *(add_under_mask, ufunc_where, putmask, place, copyto, two_masks_and_a_sum, triangle),
        *(old_value_is_returned, scatter, shift, stencil_loop, trading_places, one_arm),
        *(changed_copy, checked_loop, library_call),
    ],
)
def test_unwritten_elements_are_not_stored_to(fn):
    assert_leaves_pages_alone(fn)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "c8", "c16"])
def test_a_masked_store_of_any_dtype(dtype):
    assert_leaves_pages_alone(fill_under_mask, dtype)


VIEWS = {
    "strided": lambda a: a[::2],
    "reversed": lambda a: a[::-1],
    "columns": lambda a: a.reshape(-1, 4)[:, 1:3],
    "swapped": lambda a: a.view(">i8"),
    "unaligned": lambda a: a.view(np.uint8)[1:-7].view(np.int64)[1:],
}


@pytest.mark.parametrize("warm", [(), (30, 40)], ids=["static", "symbolic"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_keep_their_unwritten_elements(view, warm):
    def inside(a, owned):
        a[owned & np.roll(owned, 2, 0) & np.roll(owned, -2, 0)] = 9

    assert_leaves_pages_alone(inside, np.int64, VIEWS[view], warm)


def test_an_executable_commits_only_what_changed_in_its_copy():
    def fn(a):
        control.write_back(a, primitives.update(a, a[0] + 9, IndexMap((), (ROW // 2,))))
        return []

    memory = paged(3)
    run = Executable(binary_of(program_of(fn, memory[::3])))

    def child():
        protect(memory, [0, 2])
        run(memory[::3])
        return memory[3 * (ROW // 2)]

    assert _in_child(child, True) == 9


@functools.cache
def tally(width, machine, masked=False):
    """Adds to `width` elements from each position; fails at one that is out of bounds."""
    n, m = (Symbol(name, 1, None, 1 << 12).expr for name in "nm")

    def fn(a, positions):
        def body(trip, a):
            at = checks.bind(primitives.view(positions, IndexMap((), (trip,))), 0, n - width)
            part = IndexMap((width,), (at + axes((width,))[0],))
            old = primitives.view(a, part)
            new = np.where(old > 2, old + 1, old) if masked else old + 1
            # The condition is not a constant, so the number of trips is not known beforehand.
            return positions[0] >= 0, [primitives.update(a, new, part)]

        control.write_back(a, *control.loop(body, [a], m))
        return []

    program = build(fn, Type(F64, (n,)), Type(I64, (m,)))
    return program, binary_of(program, machine)


@pytest.mark.parametrize("machine", MACHINES, ids=["host", "cramped", "wide", "narrow"])
@pytest.mark.parametrize(("width", "masked"), [(1, False), (37, True), (700, False)])
@pytest.mark.parametrize(("size", "trips"), [(800, 5), (99_999, 5), (9_999, 6000)])
def test_writes_are_all_or_nothing(machine, width, masked, size, trips):
    """The three sizes take a copy, a log, and a log that fills up."""
    _, binary = tally(width, machine, masked)
    positions = np.random.default_rng(0).integers(0, size - width, trips) // 50 * 50
    got = np.arange(size) % 7.0
    want = got.copy()
    for at in positions:
        part = want[at : at + width]
        part += part > 2 if masked else 1
    run_guarded(binary, got, positions)
    np.testing.assert_array_equal(got, want)
    with pytest.raises(IndexError):
        Executable(binary)(got, np.append(positions, size))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("fails", [False, True])
def test_a_few_checked_writes_touch_nothing_else(fails):
    run, memory = Executable(tally(1, MACHINES[0])[1]), paged(64)

    def child():
        protect(memory, set(range(64)) - {5}, access=0)
        try:
            run(memory, np.array([5 * ROW, 5 * ROW, -1 if fails else 5 * ROW]))
        except IndexError:
            assert fails
        return memory[5 * ROW]

    assert _in_child(child, True) == 5 * ROW % 7 + (0 if fails else 3)


@pytest.mark.parametrize("machine", MACHINES[:2], ids=["host", "cramped"])
@given(seed=st.integers(0, 1 << 30), symbolic=st.booleans(), entry=st.sampled_from([1, 16]))
def test_random_programs_are_undone_by_their_logs(machine, seed, symbolic, entry):
    drawn = (random_program(s, symbolic=symbolic, regions=True) for s in itertools.count(seed))
    program, args = next(pair for pair in drawn if write_backs(pair[0]))
    check = build(lambda x: [checks.bind(x, 0, 0)][:0], Type(I64, ()))
    (bind,), flag = check.ops, Var(Type(I64, ()))
    attrs = {**bind.attrs, "symbol": Symbol("last", 0, 0, 0)}
    last = bind.replace(operands=(flag,), attrs=type(bind.attrs)(attrs))
    program = program.replace(inputs=(*program.inputs, flag), ops=(*program.ops, last))
    with mock.patch.multiple(undo, _ALWAYS_COPIED=-1 << 40, _BYTES_AN_ENTRY=entry):
        run = Executable(binary_of(program, machine))
    ours, theirs = ([np.array(arg) for arg in args] for _ in range(2))
    with pytest.raises(IndexError):
        run(*ours, np.array(1))
    np.testing.assert_equal(ours, theirs)
    run(*ours, np.array(0))
    program.run(*theirs, np.array(0))
    np.testing.assert_equal(ours, theirs)


def scratch_after_write(a, n):
    a[0] += 1
    a[1] = np.cumsum(np.ones(n[0]))[-1]


def result_after_write(a, n):
    a[0] += 1
    return np.zeros(n[0])


def library_after_write(a, n):
    a[:3] += 1
    return np.linalg.cholesky(-np.diag(a[:3]))


@pytest.mark.parametrize("size", [10, 50_000])
@pytest.mark.parametrize("fn", [scratch_after_write, result_after_write, library_after_write])
def test_other_failures_leave_the_arguments_too(fn, size):
    a, n = np.ones(size), np.array([1 << 45])
    run = compiler.executable(saturate.trace(fn, a, n))
    with pytest.raises((MemoryError, np.linalg.LinAlgError)):
        run(a, n)
    np.testing.assert_array_equal(a, 1)


SCATTERS = {
    "row": lambda a, i: a[1].__setitem__(i, 9),
    "column": lambda a, i: np.add.at(a[::-1, 2], i, 1),
    "rows": lambda a, i: a[1::2].__setitem__(i, a[0]),
    "block": lambda a, i: a[1:, 2:5].__setitem__(i, [7, 8, 9]),
    "transposed": lambda a, i: a.T.__setitem__(i, a[:, 0]),
    "pairs": lambda a, i: np.add.at(a[2:, ::-2], (i, i[::-1]), i),
    "reshaped": lambda a, i: np.put(a.reshape(-1), i * 40, 9, mode="clip"),
    "no strides": lambda a, i: a.T.flat.__setitem__(i * 5, 9),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_into_a_view(name):
    got, want, index = np.arange(120).reshape(12, 10), np.arange(120).reshape(12, 10), [3, -1, 3, 0]
    for fn, a in (saturate.optimize(SCATTERS[name], fallback=False), got), (SCATTERS[name], want):
        fn(a, np.array(index))
    np.testing.assert_array_equal(got, want)


def test_a_scatter_into_a_view_reads_nothing_else():
    def fn(a, index):
        a[1::2][index] += 1

    fast, memory, index = saturate.optimize(fn, fallback=False), paged(64), np.array([ROW])
    fast(paged(64), index)

    def child():
        protect(memory, set(range(64)) - {2}, access=0)
        fast(memory, index)
        return memory[2 * ROW + 1]

    assert _in_child(child, True) == (2 * ROW + 1) % 7 + 1
