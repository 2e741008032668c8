"""Draws give the numbers, types and final states that the real generators do."""

import copy
import pickle
import random
import threading
from unittest import mock

import numpy as np
import pytest

import saturate
from tests.frontend.contract import runs_in_python

BITS = [np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.SFC64, np.random.Philox]
FAMILIES = [np.random.Generator, np.random.RandomState]


def state(x):
    if isinstance(x, np.random.Generator):
        return x.bit_generator.state
    if isinstance(x, np.random.RandomState):
        return x.get_state(legacy=False)
    return x.getstate() if isinstance(x, random.Random) else x


def identical(got, want):
    assert type(got) is type(want)
    got, want = state(got), state(want)
    if isinstance(want, dict):
        identical(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            identical(*pair)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def outcomes(fn, args):
    """Three calls in a row: the first compiles, and the others take the native path."""
    args, found = copy.deepcopy(args), []
    np.random.seed(5), random.seed(5)
    for _ in range(3):
        try:
            found.append(copy.deepcopy(fn(*args)))
        except (ValueError, IndexError, ZeroDivisionError, TypeError) as error:
            found.append(repr(error))
    return found, args, np.random.get_state(legacy=False), random.getstate()


def agrees(fn, *args, native=True):
    fast = saturate.optimize(fn, fallback=False)
    identical(outcomes(fast, args), outcomes(fn, args))
    assert runs_in_python(fast, *copy.deepcopy(args)) != native
    return fast


def left_to_python(fn, *args):
    with pytest.raises(saturate.UnsupportedError):
        saturate.optimize(fn, fallback=False)(*copy.deepcopy(args))


# Each list has a case for every branch of its sampler.
SHARED = {
    "random": [()],
    "uniform": [(-2, 3.5)],
    "standard_normal": [()],
    "normal": [(1, 0.3)],
    "lognormal": [(0.1, 0.7)],
    "standard_exponential": [()],
    "exponential": [(2.5,)],
    "standard_gamma": [([0, 0.3, 1, 1.2, 7.5],)],
    "gamma": [(2.0, 3.0)],
    "beta": [([0.4, 1e-3, 1, 2, 0.5], [0.6, 2e-3, 1, 5, 3])],
    "chisquare": [(3,)],
    "f": [(3, 7)],
    "standard_t": [(4.5,)],
    "standard_cauchy": [()],
    "pareto": [(2.5,)],
    "weibull": [([0, 0.5, 1, 2, 5],)],
    "power": [(1.7,)],
    "rayleigh": [(2,)],
    "wald": [(1.5, 2)],
    "laplace": [(1, 2)],
    "gumbel": [(1, 2)],
    "logistic": [(1, 2)],
    "triangular": [(0, 1, 4)],
    "poisson": [([0, 0.5, 9, 10, 1e4],)],
    "binomial": [([0, 5, 10, 40, 1], [0.3, 0, 0.8, 0.5, 1]), ([70, 500, 10**4, 10**7, 300], 0.55)],
    "geometric": [([1, 0.5, 1 / 3, 0.2, 1e-4],)],
    "negative_binomial": [(3.5, 0.4)],
}
MODERN = {
    "noncentral_chisquare": [(3, 2)],
    "noncentral_f": [(3, 5, 2)],
    "vonmises": [(0.5, 2)],
    "zipf": [(2.2,)],
    "logseries": [(0.6,)],
    "hypergeometric": [(30, 20, [0, 3, 12, 30, 50])],
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("part", range(4))
def test_distributions_match_bit_for_bit(family, part):
    table = SHARED | (MODERN if family is np.random.Generator else {})
    cases = [(name, given) for name in table for given in table[name]][part::4]

    def fn(rng):
        return [
            (getattr(rng, name)(*given, size=(4001, 5)), getattr(rng, name)(*given))
            for name, given in cases
        ]

    agrees(fn, family(np.random.PCG64(3)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("bits", BITS)
def test_every_bit_generator_with_whole_and_half_words(family, bits):
    def fn(rng):
        between = rng.integers if family is np.random.Generator else rng.randint
        found = np.empty((700, 4))
        for i in range(700):
            found[i] = between(10), rng.random(), rng.normal(), between(2**40)
        return found, rng.poisson(3, 5), between(7)

    agrees(fn, family(bits(8)))


def test_single_precision():
    def fn(rng):
        f = np.float32
        return (
            (rng.random(9, f), rng.standard_normal(999, f), rng.standard_exponential(9, f)),
            (rng.standard_gamma(2.5, 9, f), rng.random(dtype=f), rng.standard_normal((), f)),
        )

    agrees(fn, np.random.default_rng(1))


@pytest.mark.parametrize("family", FAMILIES)
def test_integers_of_every_width(family):
    ranges = [(0, 2, bool), (-100, 100, np.int8), (0, 256, np.uint8), (3, 40_000, np.uint16)]
    ranges += [(-(2**31), 2**31, np.int32), (0, 3 * 2**30, np.uint32), (5, 6, int)]
    ranges += [(-(2**63), 2**63, np.int64), (0, 3 * 2**62, np.uint64), (0, 2**32 + 1, np.int64)]

    def fn(rng, highs, n):
        between = rng.integers if family is np.random.Generator else rng.randint
        fixed = [(between(a, b, 101, dtype), between(a, b, None, dtype)) for a, b, dtype in ranges]
        return fixed, between(highs), between(-3, highs, (2, 4)), between(n), between(highs[1])

    agrees(fn, family(np.random.PCG64(3)), np.array([1, 5, 2**33, 1000]), 12)


@pytest.mark.parametrize("family", FAMILIES)
def test_choices_and_shuffles(family):
    def fn(rng, x, table, p):
        rng.shuffle(x), rng.shuffle(table), rng.shuffle(items := [1.5, 2.5, 3.5, 4.5])
        return (
            (items, rng.permutation(9), rng.permutation(table), rng.permutation([4, 5, 6])),
            (rng.choice(7), rng.choice(x), rng.choice([-1, 1], (2, 3)), rng.choice(x, 4, False)),
            (rng.choice(4, p=p), rng.choice(x[:4], 500, p=p), rng.choice(9, replace=False)),
            (rng.choice(20_000, 700, replace=False), rng.choice(20_000, 300, replace=False)),
        )

    given = np.arange(10.0), np.arange(12).reshape(4, 3), np.array([0.1, 0, 0.6, 0.3])
    agrees(fn, family(np.random.PCG64(3)), *given)


def test_axes_and_options_of_a_generator():
    def fn(rng, table):
        rng.shuffle(table, axis=1)
        return (
            (rng.choice(table), rng.choice(table, 2, axis=1), rng.permutation(table, axis=-1)),
            (rng.choice(50, 9, replace=False, shuffle=False), rng.integers(1, 6, 9, endpoint=True)),
        )

    agrees(fn, np.random.default_rng(2), np.arange(12).reshape(3, 4))


def test_pythons_distributions():
    def fn(rng):
        found = np.empty((1500, 15))
        for i in range(1500):
            found[i, :4] = rng.random(), rng.uniform(2, 5), rng.gauss(1, 2), rng.expovariate(3)
            found[i, 4:7] = rng.normalvariate(1, 2), rng.lognormvariate(0, 1), rng.triangular()
            found[i, 7:9] = rng.gammavariate(0.4, 2), rng.gammavariate(3, 2)
            found[i, 9:11] = rng.gammavariate(1, 2), rng.betavariate(2, 0.5)
            found[i, 11:13] = rng.paretovariate(3), rng.weibullvariate(2, 1.5)
            found[i, 13:] = rng.triangular(1, 9, 2), rng.randint(1, 8)
        return found, rng.gauss(), rng.uniform(np.float32(1), 2)

    agrees(fn, random.Random(4))


def test_pythons_integers_and_choices():
    def fn(x, n):
        random.shuffle(x), random.shuffle(items := [1, 2, 3, 4, 5])
        return (
            (random.randrange(n), random.randrange(3, 50, 4), random.randrange(9, -9, -2), items),
            (random.randint(0, 2**40), random.randrange(1), random.getrandbits(45)),
            (random.choice(x), random.choice([(0, 1.5), (2, 2.5)]), random.choice(range(2, 9, 3))),
            (random.choices([1, 2, 3], k=4), random.choices([1.0, 2.0, 3.0], [5, 0, 2], k=6)),
            (random.sample(range(20), 4), random.sample(range(30), 5), random.sample(range(80), 7)),
        )

    agrees(fn, np.arange(6.0), 11)


def test_module_functions_in_loops_and_branches():
    def fn(x):
        np.random.rand(3)  # unused, but drawn
        total = 0.0
        while total < 40:
            if np.random.random_sample() < 0.3:
                total += np.random.randn() ** 2
            elif random.random() < 0.5:
                x[np.random.randint(len(x))] += np.random.sample()
        return total, np.random.randn(2, 3)

    agrees(fn, np.zeros(7))


def test_sizes_that_change():
    def fn(rng, x, n):
        return rng.normal(x, 2.0), rng.random((n, 2)), rng.permutation(x), rng.choice(x, n)

    fast = saturate.optimize(fn, fallback=False)
    for n in 3, 4, 9, 0, 30, -1:
        args = np.random.default_rng(1), np.arange(abs(n) + 2.0), n
        identical(outcomes(fast, args), outcomes(fn, args))
    assert fast.compilations <= 4


def test_attributes_bound_methods_and_returned_generators():
    class Walker:
        def __init__(self):
            self.rng, self.own = np.random.default_rng(1), random.Random(2)
            self.step, self.flip = self.rng.normal, self.own.random

    def fn(w):
        return w.step(), w.rng.random(), w.flip(), w.own.random(), w.rng

    fast, ours, theirs = saturate.optimize(fn, fallback=False), Walker(), Walker()
    for _ in range(3):
        identical(got := fast(ours), fn(theirs))
        assert got[-1] is ours.rng


def test_generators_that_share_a_state_or_not():
    def fn(a, b):
        return a.random(), b.random(), a.random()

    def pairs():
        one, bits = np.random.default_rng(1), np.random.PCG64(2)
        yield one, np.random.default_rng(3)
        yield one, one
        yield np.random.Generator(bits), np.random.Generator(bits)
        yield np.random.Generator(bits), np.random.RandomState(bits)
        yield one, np.random.Generator(bits)

    fast = saturate.optimize(fn, fallback=False)
    identical(*([(f(*pair), pair) for pair in pairs()] for f in (fast, fn)))


def test_seeds_that_change():
    def fn(seed):
        np.random.randn(), random.gauss(0, 1)
        np.random.seed(seed), random.seed(seed)
        made = np.random.default_rng(seed), np.random.RandomState(seed), random.Random(seed)
        other = np.random.Generator(np.random.Philox(seed + 1))
        return [rng.random() for rng in (*made, other)], np.random.randn(), random.gauss(0, 1)

    fast = saturate.optimize(fn, fallback=False)
    for seed in 1, 2, 3, 2**32 - 1, -1, 2**32:
        identical(outcomes(fast, (seed,)), outcomes(fn, (seed,)))
    assert fast.compilations <= 3


def test_seeding_forgets_the_seed_sequence():
    fast = saturate.optimize(lambda rng: rng.seed(3), fallback=False)
    for _ in range(2):
        fast(np.random.RandomState(bits := np.random.MT19937(1)))
        assert bits.seed_seq is None


def test_without_a_seed_every_generator_differs():
    fast = saturate.optimize(
        lambda: (np.random.default_rng().random(), np.random.default_rng().random()), fallback=False
    )
    assert len({*fast(), *fast(), *fast()}) == 6


def test_a_fixed_seed_gives_constants():
    def fn(x):
        rng = np.random.default_rng(7)
        return (x * rng.normal(size=3) + rng.dirichlet([1, 2, 3]) * rng.integers(2, 9)).sum()

    x = np.arange(3.0)
    program = saturate.trace(fn, x)
    assert "draw" not in {op.name for op in program.ops}
    np.testing.assert_allclose(program.run(x), fn(x), rtol=1e-14)
    identical(saturate.grad(fn)(x), np.random.default_rng(7).normal(size=3))


def test_a_program_with_draws_is_saved_run_and_differentiated(tmp_path):
    def fn(x):
        rng = np.random.default_rng(7)
        for _ in range(100):
            x = x + rng.integers(5, size=3) * rng.poisson(2)
        return (x * x).sum()

    x = np.arange(3.0)
    saturate.save(saturate.trace(fn, x), tmp_path / "walk.sat")
    assert saturate.optimize(tmp_path / "walk.sat")(x) == saturate.trace(fn, x).run(x) == fn(x)
    assert ((saturate.grad(fn)(x) / 2) ** 2).sum() == fn(x)


@pytest.mark.parametrize(("scale", "at"), [(-1.0, 0), (-0.0, 0), (np.nan, 0), (1.0, 9)])
def test_giving_way_draws_nothing_twice(scale, at):
    def fn(rng, x, scale, at):
        for i in range(len(x)):
            x[i] += rng.random() + np.random.randn() + random.gauss(0, 1)
        return rng.normal(0, scale[0]), x[at[0]]

    args = np.random.default_rng(1), np.zeros(5), np.array([scale]), np.array([at])
    agrees(fn, *args, native=False)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_threads_never_get_the_same_number(make):
    def fn(rng):
        found = np.empty(20_000)
        for i in range(len(found)):
            found[i] = rng.random()
        return found

    def work(f):
        results.extend(f(shared) for _ in range(5))

    fast, shared, results, alone = saturate.optimize(fn, fallback=False), make(1), [], make(1)
    fast(make(0))
    threads = [threading.Thread(target=work, args=(f,)) for f in (fast, fast, fn)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    identical(np.sort(results, None), np.sort([fn(alone) for _ in range(15)], None))
    identical(shared, alone)


def test_a_held_lock_is_waited_for():
    fast, rng = saturate.optimize(lambda rng: rng.random()), np.random.default_rng(1)
    fast(rng)
    thread, before = threading.Thread(target=fast, args=(rng,)), pickle.dumps(rng)
    with rng.bit_generator.lock:
        thread.start()
        thread.join(0.2)
        assert thread.is_alive() and pickle.dumps(rng) == before
    thread.join()
    assert rng.random() == np.random.default_rng(1).random(3)[2]


def test_what_is_not_covered_is_left_to_python():
    class Own(np.random.PCG64):
        pass

    patched = random.Random(1)
    patched.random = lambda: 0.5
    left_to_python(lambda rng: rng.bytes(3), np.random.default_rng(1))
    left_to_python(lambda: np.random.Generator(Own(1)).random())
    left_to_python(lambda: patched.uniform(0, 1))
    left_to_python(lambda: np.random.default_rng(1))
    with pytest.raises(saturate.UnsupportedError, match="cannot keep a random generator"):
        saturate.trace(lambda x: x + np.random.rand(), np.ones(2))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_patched_method_is_seen():
    fast = saturate.optimize(lambda: random.uniform(0, 2))
    fast()
    with mock.patch.object(random.Random, "random", lambda self: 0.25):
        assert fast() == 0.5


def test_legacy_integers_are_left_to_python_where_a_long_is_narrow(monkeypatch):
    monkeypatch.setattr("saturate.frontend.draws.objects._LONG_BYTES", 4)
    left_to_python(lambda r: r.randint(0, 9, 3), np.random.RandomState(0))
    agrees(lambda r: r.randn(3), np.random.RandomState(0))
