"""Tracing reads only what it can guard, and runs only what is known to be pure."""

import collections
import collections.abc
import copy
import dataclasses
import datetime
import enum
import functools
import math
import pathlib
import statistics
import typing
from unittest import mock

import numpy as np
import pytest
import scipy.integrate
import scipy.stats

import saturate
from tests.frontend.contract import alike, compiled
from tests.frontend.plain import assert_same

X = np.arange(1.0, 4)


class Thing:
    def __init__(self, size=1.0):
        self.size = size


def follows(fn, *changes, args=lambda: ()):
    """The function compiles, and each change alters its result as it does in Python."""
    fast, last = saturate.optimize(fn, fallback=False), None
    for change in (lambda: None, *changes):
        change()
        want = fn(X, *args())
        assert last is None or not np.array_equal(want, last)
        for _ in range(2):
            assert_same(fast(X, *args()), last := want)


@pytest.mark.parametrize(
    "test",
    [
        lambda a, b: a is b,
        lambda a, b: a == b,
        lambda a, b: a in [b],
        lambda a, b: a in {b},
        lambda a, b: len({a: 1, b: 2}) == 1,
    ],
)
def test_identity(test):
    pair = [Thing(), Thing()]
    follows(lambda x, a, b: x + test(a, b), lambda: pair.__setitem__(0, pair[1]), args=lambda: pair)


def test_keys_and_members():
    a, b = Thing(2.0), Thing(3.0)
    table, group, chosen = {a: 1.0, (b, 0): 2.0}, frozenset([b]), [a]
    follows(
        lambda x, t: x * table.get(t, 7.0) + next(iter(table)).size + sum(m.size for m in group),
        lambda: setattr(a, "size", 5.0),
        lambda: setattr(b, "size", 9.0),
        lambda: chosen.__setitem__(0, Thing(5.0)),
        args=lambda: chosen,
    )


@pytest.mark.parametrize(
    ("a", "b", "read"),
    [
        (range(0), range(5, 5), lambda r: r.start),
        ({1}, {1.0}, lambda s: type(min(s)) is int),
        ({0: 1}, {False: 1}, lambda d: type(min(d)) is int),
        ({0, 8}, {8, 0}, lambda s: next(iter(s))),
    ],
)
def test_objects_that_compare_equal(a, b, read):
    held = [a]
    follows(lambda x, v: x + read(v), lambda: held.__setitem__(0, b), args=lambda: held)


def test_enumerations():
    class Gas(enum.Enum):
        AIR, NEON = [1.4], [1.7]

    class Level(enum.IntEnum):
        LOW, HIGH = 1, 2

    def fn(x):
        extra = getattr(Gas.AIR, "extra", 0) + getattr(Level, "bonus", 0)
        return x * sum(gas.value[0] for gas in Gas) + extra + (x == Level.HIGH) + x[Level(1)]

    follows(
        fn,
        lambda: Gas.NEON.value.insert(0, 3.0),
        lambda: setattr(Gas.AIR, "extra", 2),
        lambda: setattr(Level, "bonus", 5),
    )


def test_attributes_of_classes_and_functions():
    class Problem(Exception):
        code = 1

    point = collections.namedtuple("point", "a")
    thing, p = Thing(), point(1.0)

    def helper():
        pass

    def fn(x):
        return x + Problem.code + getattr(p, "b", 0) + getattr(helper, "gain", 0) + thing.size

    with mock.patch.object(Thing, "size", 0, create=True):
        follows(
            fn,
            lambda: setattr(Problem, "code", 2),
            lambda: setattr(point, "b", 3),
            lambda: setattr(helper, "gain", 4),
            lambda: setattr(Thing, "size", property(lambda self: 50)),
        )


def test_registries():
    @functools.singledispatch
    def weight(thing):
        return 1

    table = collections.defaultdict(lambda: gain)
    gain = 1

    def change():
        nonlocal gain
        gain = 6

    follows(
        lambda x: x * weight(Thing()) + table.copy()["new"],
        lambda: weight.register(Thing, lambda thing: 2),
        change,
    )


def test_patched_libraries(monkeypatch):
    follows(
        lambda x: np.cosh(x) * math.tau + divmod(7, 2)[0],
        lambda: monkeypatch.setattr(np, "cosh", lambda x: x),
        lambda: monkeypatch.setattr(math, "tau", 6.0),
        lambda: monkeypatch.setitem(globals(), "divmod", lambda a, b: (a, b)),
    )


def test_descriptors():
    class Doubled:
        def __set_name__(self, owner, name):
            self.name = f"_{name}"

        def __get__(self, instance, owner):
            return getattr(instance, self.name) + owner.offset

        def __set__(self, instance, value):
            setattr(instance, self.name, 2 * value)

    class Holder:
        offset, k = 0, Doubled()

        def __init__(self, k):
            self.k = k

    outside = Holder(1)
    follows(
        lambda x: Holder(x).k * outside.k,
        lambda: setattr(outside, "k", 4),
        lambda: setattr(Holder, "offset", 1),
    )


def test_what_a_composite_op_reads():
    weights, settings = np.ones(3), Thing(2.0)

    @saturate.composite
    def weighted(x):
        return x * weights + settings.size

    follows(lambda x: weighted(x), lambda: weights.fill(3), lambda: setattr(settings, "size", 5.0))
    assert weighted(X).tolist() == (X * 3 + 5).tolist()


def test_stand_ins_have_the_attributes_of_the_real_types():
    names = "type read write map source term shape astype real __len__ __iter__ __index__ __array__"

    def fn(x, k):
        things = x, x[0], k, len(x[x > 1]), np.sum, float, Thing()
        found = [[hasattr(thing, name) for name in names.split()] for thing in things]
        kinds = collections.abc.Iterable, collections.abc.Hashable, typing.SupportsIndex
        try:
            x.read()
        except AttributeError:
            return found, [[isinstance(thing, kind) for kind in kinds] for thing in things[:4]]

    compiled(fn, (X, 2.0))


def test_views_of_arrays_that_are_made_while_tracing_see_writes():
    def fn(x):
        w = np.random.default_rng(3).random((2, 3))
        np.transpose(w)[0] = 5
        np.require(w)[1, 1] = 7
        return w @ x + np.fromfunction(lambda i: np.add(i, 1, out=i), (2,))

    compiled(fn, X)


@dataclasses.dataclass
class Counting:
    calls: int = 0

    def __index__(self):
        self.calls += 1
        return 2


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x + scipy.stats.norm.rvs(),
        lambda x: x + statistics.NormalDist().samples(1)[0],
        lambda x: x + datetime.datetime.now().microsecond,
        lambda x: x + np.array("now", "M8[s]").astype(float),
        lambda x: x + pathlib.Path(__file__).exists(),
        lambda x: x + np.get_printoptions()["precision"],
        lambda x: x + len(str(np.ones(2))),
        lambda x: x + np.frompyfunc(print, 1, 1)(1),
        lambda x: x + scipy.integrate.quad(math.sin, 0, 1)[0],
        lambda x: x + id(x),
        lambda x, row=np.zeros(1, [("a", object)])[0]: x + row["a"],  # noqa: B008
        lambda x, n=Counting(): np.hanning(n),  # noqa: B008
        lambda x: saturate.load("model.sat"),
    ],
)
def test_what_is_not_known_to_be_pure_is_refused(fn):
    with pytest.raises(saturate.UnsupportedError):
        saturate.optimize(fn, fallback=False)(X)


def test_a_cached_function_is_not_run_on_a_path_that_is_not_taken():
    calls = []
    noted = functools.cache(lambda: calls.append(1) or 2)
    alike(saturate.optimize(lambda x: x * noted() if x[0] < 0 else x), X)
    assert not calls


def test_arguments_that_hold_themselves():
    ring = [1.0]
    ring.append(ring)
    assert saturate.optimize(lambda x, r: x * r[1][0])(X, ring).tolist() == X.tolist()
    assert copy.copy(ring)[1] is ring
