import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import saturate
from saturate import compiler
from saturate.ir import control, primitives
from saturate.ir.expr import variables
from saturate.ir.index import IndexMap, axes
from saturate.lower.jit import assembly
from saturate.lower.loops.looptree import build_tree
from saturate.lower.program.entry import lower_plan
from saturate.plan.nests.addresses import dense_address, stride
from saturate.plan.nests.nest import axis_atoms
from saturate.plan.nests.splitting import pieces
from saturate.search.fusion.planner import best_plan
from saturate.target.host import named_machine
from tests.compiling import HOST, MACHINES, assert_runs_as_interpreted, binary_of, program_of
from tests.guarded import run_guarded
from tests.programs import random_program

SEEDS = st.integers(0, 1 << 30)


@pytest.mark.parametrize("machine", MACHINES, ids=["host", "cramped", "wide", "narrow"])
@pytest.mark.parametrize("kind", ["plain", "symbolic", "regions"])
@given(seed=SEEDS)
def test_random_programs_agree_with_the_interpreter(machine, kind, seed):
    program, args = random_program(seed, symbolic=kind == "symbolic", regions=kind == "regions")
    assert_runs_as_interpreted(program, args, machine)


@pytest.mark.parametrize("machine", MACHINES[:3], ids=["host", "cramped", "wide"])
@given(seed=SEEDS, symbolic=st.booleans())
def test_no_access_leaves_its_array(machine, seed, symbolic):
    program, args = random_program(seed, symbolic=symbolic)
    got = run_guarded(binary_of(program, machine), *map(np.copy, args))
    want = program.run(*args)
    for a, b in zip(got, want if isinstance(want, tuple) else (want,), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape, axis", [((5_000_003,), 0), ((2, 900_001), 1), ((400_001, 3), 0)])
def test_long_sums_are_as_accurate_as_pairwise_ones(shape, axis, threads):
    x = np.full(shape, 0.3, np.float32)
    got = saturate.optimize(lambda x: x.sum(axis), fallback=False, cache=False, threads=threads)(x)
    np.testing.assert_allclose(got, x.sum(axis, np.float64), rtol=4e-6)


def test_a_threaded_sum_gives_the_same_bits_every_time():
    x = np.random.default_rng(0).standard_normal((3000, 700)).astype(np.float32)
    fast = saturate.optimize(lambda x: (x.sum(), x.sum(0)), fallback=False, cache=False, threads=2)
    assert len({b"".join(part.tobytes() for part in fast(x)) for _ in range(30)}) == 1


@pytest.mark.parametrize("at", [0, 17, 36])
@pytest.mark.parametrize("reduction", [np.max, np.min])
def test_nan_wins_an_extremum_from_any_lane(reduction, at):
    x = np.arange(37.0)
    x[at] = np.nan
    assert_runs_as_interpreted(program_of(lambda x: (reduction(x), np.maximum(x, x[::-1])), x), [x])


@pytest.mark.parametrize("machine", MACHINES, ids=["host", "cramped", "wide", "narrow"])
@pytest.mark.parametrize("types", ["u1 i2", "i1 f4", "u1 f8", "i2 i4", "u1 u1", "i4 i4", "f4 f8"])
def test_elements_that_lie_apart_are_read_within_bounds(machine, types):
    narrow, wide = types.split()

    def colours(x):
        return [x[::step].astype(wide) * 3 for step in (2, 3, 4, 5, 9, -2, -3)]

    x = np.random.default_rng(0).integers(-30000, 30000, 64 * 9 - 1).astype(narrow)
    got = run_guarded(binary_of(program_of(colours, x), machine), x)
    for a, b in zip(got, colours(x), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2"])
@pytest.mark.parametrize("divisor", [255, 127.5, -3, 0.229, 1e-38, 3e38])
def test_a_quotient_of_small_integers_has_numpys_bits(dtype, divisor):
    def scaled(x):
        return x.astype(np.float32) / divisor, x / divisor

    x = np.arange(-(1 << 15), 1 << 15).astype(dtype)
    with np.errstate(all="ignore"):
        want = scaled(x)
    got = saturate.optimize(scaled, fallback=False, cache=False, numerics="strict")(x)
    assert [part.tobytes() for part in got] == [part.tobytes() for part in want]


@pytest.mark.parametrize("dtype", ["?", "u1", "i2"])
def test_neighbouring_narrow_integers_are_read_without_a_shuffle(dtype):
    machine = named_machine("skylake-avx512", threads=1)

    def shuffles(step):
        program = program_of(lambda x: x[::step].astype("f4"), np.zeros(1024, dtype))
        return "shufflevector" in lower_plan(best_plan([program], machine), machine).text

    assert shuffles(3) and not shuffles(1)


def test_pixels_are_scaled_without_a_division():
    fast = saturate.optimize(lambda x: x.astype(np.float32) / 255, cache=False)
    assert "fdiv" not in fast.explain(np.zeros(1000, np.uint8)).show("llvm")


def test_pixels_made_complex_are_still_divided():
    fast = saturate.optimize(lambda x: x.astype(np.complex64) / 255, fallback=False, cache=False)
    np.testing.assert_allclose(fast(np.arange(256, dtype="u1")), np.arange(256) / 255, rtol=3e-7)


def test_a_result_of_changing_size_can_go_past_the_caches_though_planned_small():
    def streams(shape):
        return "nontemporal" in saturate.optimize(lambda x: x + 1).explain(shape).show("llvm")

    assert streams("f32[n,768]") and streams("f32[1000000,768]") and not streams("f32[128,768]")


def test_a_large_result_is_prefetched_unless_another_thread_writes_just_ahead():
    machine = dataclasses.replace(named_machine("haswell", threads=2), l2=1 << 18, l3=1 << 25)

    def prefetched(function):
        program = program_of(function, np.zeros((500, 500)))
        (kernel,) = best_plan([program], machine).steps
        stages = build_tree(kernel, machine).stages
        found = {access.var for stage in stages for access, _ in stage.prefetched}
        return program.inputs[0] in found, kernel.results[0] in found

    assert prefetched(lambda x: x + 1) == (True, True)
    assert prefetched(lambda x: np.cumsum(x, axis=0)) == (True, False)


def test_an_update_in_a_loop_does_not_copy_the_array():
    def swap_ends(x):
        def body(i, a):
            here, there = IndexMap((), (i,)), IndexMap((), (99_999 - i,))
            p, q = primitives.view(a, here), primitives.view(a, there)
            return True, [primitives.update(primitives.update(a, q, here), p, there)]

        return control.loop(body, [x], 50_000)

    x = np.arange(100_000.0)
    program = program_of(swap_ends, x)
    assert lower_plan(best_plan([program], HOST), HOST).arena_bytes == 0
    np.testing.assert_array_equal(run_guarded(binary_of(program), x)[0], x[::-1])


def test_scratch_memory_is_reused_along_a_chain():
    def chain(x):
        for _ in range(12):
            x = primitives.scan(x, "add", 0).T
        return x

    x = np.ones((600, 600))
    assert lower_plan(best_plan([program_of(chain, x)], HOST), HOST).arena_bytes < 4 * x.nbytes


@pytest.mark.parametrize(
    "cpu, triple, register",
    [
        ("skylake-avx512", "x86_64-unknown-linux-gnu", "%zmm"),
        ("haswell", "x86_64-unknown-linux-gnu", "%ymm"),
        ("neoverse-n1", "aarch64-unknown-linux-gnu", ".4s"),
    ],
)
def test_math_is_inlined_at_the_full_vector_width(cpu, triple, register):
    machine, x = named_machine(cpu, triple), np.ones((64, 100), np.float32)
    plan = best_plan([program_of(lambda x: np.exp(x @ x.T).sum(1), x)], machine)
    text = assembly(lower_plan(plan, machine).text, machine)
    assert register in text and "expf" not in text


def bordered(mode):
    return lambda x: np.pad(x, ((1, 2), (3, 2)), mode) * 2


PIECEWISE = {
    **{mode: bordered(mode) for mode in ("constant", "edge", "wrap", "reflect", "symmetric")},
    "roll": lambda x: x + np.roll(x, 1, 1) - np.roll(x, -30, 1),
    "join": lambda x: np.concatenate([x, -x[:, :40], x[:, ::-1]], 1) + 1,
    "stack": lambda x: np.stack([x, x + 1, x[::-1]], -1) * 3,
    "records": lambda x: x.reshape(-1, 7)[:, ::-1] + x.reshape(-1, 7)[:, :1],
    "colour": lambda x: np.pad(x.reshape(-1, 35, 3), ((0, 0), (2, 2), (0, 0)), "edge") + 1,
    "turned": lambda x: x[:, :23] - x[:, 30:53].T,
    "turned long": lambda x: np.ascontiguousarray(x.T) + 1,
    "repeated": lambda x: np.repeat(x, 2, 1) + np.arange(210, dtype=np.int8),
    "summed": lambda x: np.pad(x, ((0, 0), (30, 30))).sum(0),
}


@pytest.mark.parametrize("machine", MACHINES[:3], ids=["host", "cramped", "wide"])
@pytest.mark.parametrize("name", PIECEWISE)
def test_borders_joins_and_shuffles_give_numpys_values_and_stay_in_bounds(name, machine):
    x = np.random.default_rng(0).integers(0, 99, (23, 105)).astype(np.int16)
    program = saturate.trace(PIECEWISE[name], x)
    (got,) = run_guarded(compiler.search(program, machine=machine).compiled(), x)
    np.testing.assert_array_equal(got, PIECEWISE[name](x), strict=True)


@pytest.mark.parametrize("name", ["constant", "edge", "roll", "colour"])
def test_the_interior_of_a_bordered_array_has_no_tests(name):
    plan = compiler.search(saturate.trace(PIECEWISE[name], "u8[400,105]")).plan
    cut = [p for k, _ in plan.kernels() for nest in k.pattern.nests for p in pieces(nest)]
    interior = max(cut, key=lambda piece: piece.extent)
    (axis,) = axis_atoms([axes(interior.nest.domain)[interior.position]])
    for read in interior.nest.reads:
        assert stride(dense_address(read), axis) is not None
        assert all(axis not in variables(guard) for guard in read.guards)
