import collections
import contextlib
import dataclasses
import enum
import functools
import os
import random as stdlib_random
import time
import types

import numpy as np
import pytest

import saturate
from saturate import UnsupportedError
from tests.frontend.plain import Traced, agree, random

GAIN, TABLE, SETTINGS = 2.0, np.arange(4.0), {"shift": [1, 2], "mode": "add"}
COUNT, LOG, GENERATOR = 0, [], np.random.default_rng(0)
Pair = collections.namedtuple("Pair", "first second")


class Mode(enum.Enum):
    UP, DOWN = 1, 2


def scaled(x):
    return x * GAIN


def test_globals_are_never_stale(monkeypatch):
    def fn(x):
        y = scaled(x) + TABLE + SETTINGS["shift"][1]
        return y if SETTINGS["mode"] == "add" else abs(y)

    traced = agree(fn, random(4))
    for change in [
        lambda: monkeypatch.setitem(globals(), "GAIN", 3.0),
        lambda: monkeypatch.setitem(globals(), "TABLE", np.ones(4, np.float32)),
        lambda: TABLE.fill(7),
        lambda: monkeypatch.setitem(SETTINGS, "shift", [1, -5]),
        lambda: monkeypatch.setitem(SETTINGS, "mode", "abs"),
        lambda: monkeypatch.setitem(globals(), "abs", np.square),
        lambda: monkeypatch.setattr(scaled, "__code__", (lambda x: -x).__code__),
        lambda: monkeypatch.setitem(globals(), "scaled", np.sin),
    ]:
        change()
        agree(traced, random(4))


def test_a_number_that_keeps_changing_becomes_an_input():
    rate = 0.0
    traced = Traced(lambda x: x * rate)
    for rate in 0.0, -0.0, 0.5, 0.25, float("nan"):  # noqa: B007
        agree(traced, random(3))
    assert len(traced.calls) == 2


class Layer:
    offset = 1.0

    def __init__(self, weight):
        self.weight, self.__hidden, self.mode = weight, 2, Mode.UP

    @property
    def doubled(self):
        return self.weight * self.__hidden

    @staticmethod
    def squash(x):
        return np.tanh(x)

    @classmethod
    def shifted(cls, x):
        return x + cls.offset

    def __call__(self, x):
        for _ in range(self.__hidden):
            x = self.squash(self.shifted(x @ self.doubled))
        return x if self.mode is Mode.UP else -x


class Scaled(Layer):
    def __call__(self, x, factor=2.0):
        return super().__call__(x) * factor * type(self).offset + isinstance(self, Layer)

    def train(self, x):
        self.weight -= 0.1 * np.outer(x, x)


def test_attributes_are_never_stale(monkeypatch):
    layer = Scaled(random(3, 3))
    traced = agree(layer, random(3))
    for change in [
        lambda: layer.weight.fill(0.1),
        lambda: setattr(layer, "weight", random(3, 3, seed=2).T),
        lambda: setattr(layer, "mode", Mode.DOWN),
        lambda: monkeypatch.setattr(Layer, "offset", 0.25),
        lambda: monkeypatch.setattr(Scaled, "offset", 0.75, raising=False),
        lambda: setattr(layer, "squash", np.sin),
        lambda: monkeypatch.setattr(Scaled.__call__, "__defaults__", (3.0,)),
        lambda: monkeypatch.setattr(Layer, "__call__", lambda self, x: x),
    ]:
        change()
        agree(traced, random(3))


def test_captured_arrays_are_written_in_place():
    layer, x = Scaled(np.zeros((3, 3))), random(3)
    train = Traced(layer.train)
    train(x), train(x)
    np.testing.assert_allclose(layer.weight, -0.2 * np.outer(x, x))


@dataclasses.dataclass(frozen=True, slots=True)
class Config:
    scale: float
    axes: tuple = (0,)


def test_any_shape_of_call():
    def fn(x, pair, *rest, config, op=np.add, **more):
        made = dataclasses.replace(config, scale=pair.second)
        y = op(x, pair.first).sum(config.axes) * config.scale * made.scale
        return Pair(y, rest), Config(y).scale, types.SimpleNamespace(**more)

    traced = Traced(fn)
    agree(traced, random(2, 3), Pair(1, 2.0), 3, config=Config(2.0))
    agree(traced, random(2, 3), Pair(1, 2.0), config=Config(3.0, (1,)), op=np.hypot, z=1.5)
    agree(traced, random(2, 3), Pair(1, 2.0), config=Config(3.0), op=lambda a, b: a - b * GAIN)
    agree(functools.partial(fn, config=Config(1.0)), random(3), Pair(random(3), 0.5))


def test_objects_made_inside_are_returned_as_real_ones():
    made = Traced(lambda x: Scaled(x * 2))(np.eye(2))
    assert type(made) is Scaled
    np.testing.assert_array_equal(made.doubled, 4 * np.eye(2))


def test_closures_of_one_function_share_a_program():
    def make(w):
        return lambda x: x * w

    traced = Traced(lambda fn, x: fn(x))
    for seed in range(3):
        x, w = random(3), random(3, seed=seed)
        np.testing.assert_array_equal(traced(make(w), x), x * w)
    assert len(traced.calls) == 1


def test_decorators_imports_and_caches(monkeypatch):
    @functools.cache
    def window(n):
        return np.hanning(n)

    @contextlib.contextmanager
    def quiet():
        with np.errstate(all="ignore"):
            yield GAIN

    @saturate.group
    def fn(x):
        from numpy import ones

        with quiet() as gain:
            return x * window(len(x)) * gain + ones(5) + np.random.default_rng(1).normal(size=5)

    traced = agree(fn, random(5))
    window(5)[0] = 9
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    agree(traced, random(5))


def test_float_arguments_retrace_only_when_python_needs_them():
    def fn(x, dt, order):
        return np.linalg.norm(x * (dt / 2) + np.float32(dt), order) if dt > 0 else x.sum()

    traced = Traced(fn)
    for dt in 0.1, 0.2, 3.0:
        agree(traced, random(3, dtype=np.float32), dt, 2.0)
    assert len(traced.calls) == 1
    agree(traced, random(3, dtype=np.float32), -1.0, 2.0)
    agree(traced, random(3, dtype=np.float32), 0.1, 1.0)


def test_integer_arguments_keep_pythons_meaning():
    traced = Traced(lambda x, n: (x + n, x < n * 1000, n**2, x[:n], x.sum(n % 1)))
    for n in 1, 2, -3, 100:
        agree(traced, np.arange(5, dtype=np.int8), n)
    with pytest.raises(OverflowError):
        traced(np.arange(5, dtype=np.int8), 200)
    agree(lambda x, n: (x * float(n * n), n * n), random(2), 2**40)


def counts(x):
    global COUNT
    COUNT += 1


def swallows(x):
    try:
        return x + time.localtime().tm_sec
    except Exception:
        return x


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x + GENERATOR.normal() + len(GENERATOR.bytes(2)),
        lambda x: x + stdlib_random.SystemRandom().random(),
        lambda x: x * len(os.environ.get("HOME", "")),
        lambda x: (print("called"), LOG.append(x), SETTINGS.update(mode=1), counts(x), input()),
        lambda x: SETTINGS.clear(),
        lambda x: f"{x}",
        lambda x: np.errstate(divide="raise"),
        swallows,
    ],
)
def test_side_effects_are_refused_and_do_not_happen(fn, capsys):
    state = GENERATOR.bit_generator.state
    with pytest.raises(UnsupportedError, match=r"test_environment.py:\d+"):
        Traced(fn)(random(3))
    assert (COUNT, LOG, SETTINGS["mode"], capsys.readouterr().out) == (0, [], "add", "")
    assert GENERATOR.bit_generator.state == state


@pytest.mark.parametrize("x", [np.ma.array([1.0]), np.eye(2).view(np.matrix), np.array(["a"])])
def test_other_kinds_of_array_are_refused(x):
    with pytest.raises(UnsupportedError):
        Traced(lambda x: x * 2)(x)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x + x[:, :2],
        lambda x: x @ x,
        lambda x: x[2],
        lambda x: x.reshape(4),
        lambda x: x.sum(axis=2),
        lambda x: x & x,
        lambda x: x.astype(int).__iadd__(x),
        lambda x: x.__setitem__(0, x),
        lambda x: np.concatenate([x, x[0]]),
        lambda x: bool(x),
        lambda x: x.nothing,
    ],
)
def test_mistakes_raise_what_numpy_raises_and_name_the_line(fn):
    with pytest.raises(Exception) as plain:  # noqa: B017
        fn(random(2, 3))
    with pytest.raises(plain.type) as ours:
        Traced(fn)(random(2, 3))
    assert str(ours.value).removeprefix("'nd") in str(plain.value)
    assert ours.value.__notes__ == [f"at {__file__}:{fn.__code__.co_firstlineno}"]
