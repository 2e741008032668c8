"""Memory maps, structured arrays and pandas objects."""

import warnings

import numpy as np
import pytest

import saturate
from saturate.frontend.arrays import mapped
from saturate.ir.errors import UnsupportedError
from tests.frontend.plain import Traced, agree, assert_same, random


@pytest.fixture
def file(tmp_path):
    names = iter(range(99))

    def make():
        m = np.memmap(tmp_path / str(next(names)), np.float64, "w+", shape=(12, 4))
        m[:] = random(12, 4)
        return (m,)

    return make


@pytest.mark.parametrize(
    "fn",
    [
        lambda m: (m, m + 1, m.T @ m, m[2, 1], m[[1, 2]], m[m > 0], np.exp(m[1:])),
        lambda m: (m.copy(), m[1].astype("f4"), m.flatten(), m.T.ravel(), m.copy()[1:]),
        lambda m: (np.asarray(m), np.array(m), np.copy(m), np.asanyarray(m), np.asarray(m)[1]),
        lambda m: (isinstance(m[1], np.memmap), isinstance(m * 2, np.memmap), np.asarray(m) is m),
        lambda m: (np.dot(m, m.T) + 0, isinstance(np.dot(m, m.T), np.ndarray)),
    ],
)
def test_results_of_a_memory_map_have_numpys_classes(fn, file):
    agree(fn, make=file)


@pytest.mark.parametrize(
    "function", sorted(mapped.PLAIN | mapped.KEEPING, key=lambda f: f.__name__)
)
def test_the_listed_functions_give_the_listed_class(function, file):
    special = {
        np.clip: lambda m: np.clip(m, 0, 1),
        np.where: lambda m: np.where(m > 0, m, m),
        np.concatenate: lambda m: np.concatenate([m, m]),
        np.stack: lambda m: np.stack([m, m]),
        np.outer: lambda m: np.outer(m[0], m[1]),
        np.full_like: lambda m: np.full_like(m, 2),
        np.zeros_like: lambda m: np.zeros_like(m),
        np.ones_like: lambda m: np.ones_like(m),
        np.empty_like: lambda m: np.empty_like(m)[:0].copy(),
        np.transpose: lambda m: np.transpose(m).copy(),
        np.swapaxes: lambda m: np.swapaxes(m, 0, 1).copy(),
    }
    agree(special.get(function, lambda m: function(m, axis=0)), make=file)


@pytest.mark.parametrize(
    "fn",
    [lambda m: m[1:], lambda m: m.filename, lambda m: type(np.dot(m, m.T)), lambda m: m.flush()],
)
def test_what_depends_on_the_file_is_refused(fn, file):
    with pytest.raises(UnsupportedError):
        Traced(fn)(*file())


def test_writes_reach_the_file(file):
    def centre(m):
        for row in m:
            row -= row.mean()

    fast = saturate.optimize(centre, fallback=False)
    for (m,) in file(), file():
        fast(m)
        m.flush()
        want = random(12, 4) - random(12, 4).mean(1, keepdims=True)
        np.testing.assert_allclose(np.fromfile(m.filename).reshape(12, 4), want)
    with pytest.raises(ValueError, match="read-only"):
        fast(np.memmap(m.filename, np.float64, "r", shape=(12, 4)))


MIXED = [("on", "?"), ("x", "f8"), ("n", "i2"), ("v", "f4", (2,)), ("z", "c8")]
MIXED += [("in", [("a", "u1"), ("b", "f8")]), ("name", "S3")]
PLAIN = [("on", "f8"), ("x", "f8"), ("n", "f8"), ("v", "f8", (2,)), ("z", "c16")]
PLAIN += [("in", [("a", "f8"), ("b", "f8")])]
DTYPES = [np.dtype(MIXED), np.dtype(MIXED, align=True), np.dtype(PLAIN)]


def table(dtype, n=12):
    t = np.full(n * dtype.itemsize, 0x55, np.uint8).view(dtype)
    t["on"], t["x"], t["n"], t["v"] = random(n) > 0, random(n, seed=1), range(n), random(n, 2)
    t["z"], t["in"]["a"], t["in"]["b"] = random(n) * 1j + 2, 3, random(n, seed=2)
    return t


def by_rows(t):
    for row in t:
        if row["on"]:
            row["x"] += row["v"][1] * row["in"]["b"]
            row["n"] = -row[2]
        row["v"] *= 2
        row["z"] *= 1j
    return t["x"].sum(), t[3]["n"], len(t), t.shape


def by_fields(t):
    t["x"][t["n"] > 4] = 0
    t[::2]["v"] += t["x"][::2, None]
    t["in"][1] = 7, 0.5
    t["in"][2:4] = t["in"][0]
    return t, t["x"], t["v"][1:, 0], t["z"] * 2, t[t["x"] > 0]["n"] + 1, t[2:5], t[1]


def by_attributes(t):
    t.x += 1
    t[0].n = 5
    return t.x * t[1].x, t.v, t["in"].b, t.dtype.names, t[1:3], t[2]


def anew(t):
    made, other = np.zeros(len(t), t.dtype), np.zeros(2, [("p", "i4"), ("q", np.float64)])
    made["x"], other[1] = t["x"], (1, 2.5)
    return made, other, t[t["n"] > 8], made["n"]


def same_bytes(fn, fast, make):
    ours, theirs = make(), make()
    assert_same(fast(ours), fn(theirs))
    raw = f"V{ours.itemsize}"  # with the padding
    assert np.asarray(ours).view(raw).tobytes() == np.asarray(theirs).view(raw).tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=["packed", "aligned", "plain"])
@pytest.mark.parametrize("fn", [by_rows, by_fields, by_attributes, anew])
def test_records(fn, dtype):
    kind = np.recarray if fn is by_attributes else np.ndarray
    same_bytes(fn, Traced(fn), lambda: table(dtype).view(kind))


def test_records_in_machine_code_with_other_dtypes_lengths_and_strides():
    fast = saturate.optimize(by_rows, fallback=False)
    for dtype, n, step in (0, 12, 1), (0, 12, 1), (1, 12, 1), (1, 40, -2):
        same_bytes(by_rows, fast, lambda: table(DTYPES[dtype], n)[::step])  # noqa: B023


def test_fields_that_are_renamed_in_place_are_seen():
    t = np.array([(1.0, 2.0)], [("a", "f8"), ("b", "f8")])
    fast = Traced(lambda t: t["a"] + 0)
    assert fast(t) == 1
    t.dtype.names = "b", "a"
    assert fast(t) == 2


@pytest.mark.parametrize(
    "fn", [lambda t: t["name"], lambda t: t == t, lambda t: np.sort(t), lambda t: t[["x", "n"]]]
)
def test_other_uses_of_records_are_refused(fn):
    with pytest.raises(UnsupportedError):
        Traced(fn)(table(DTYPES[0]))


def test_columns_are_read_on_every_call():
    pd = pytest.importorskip("pandas")

    def spread(frame):
        a, b = frame["a"].values, frame["b"].to_numpy()
        return (a - b + np.asarray(frame["a"])) / len(frame) + np.zeros(frame.shape[0])

    fast = saturate.optimize(spread, fallback=False)
    for seed, n in enumerate((5, 5, 7, 9)):
        frame = pd.DataFrame({"a": random(n, seed=seed), "b": np.arange(n), "c": "text"})
        assert_same(fast(frame), spread(frame))
    assert fast.compilations == 2
    for fn in lambda f: f["a"] + 1, lambda f: f["a"].values * f["b"], lambda f: f["c"].values:
        with pytest.raises(UnsupportedError):
            Traced(fn)(frame)


def test_a_warning_on_constants_comes_once_on_every_call():
    fast = saturate.optimize(lambda x: x + np.mean([]))
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as seen:
            fast(np.ones(2))
        assert [str(w.message) for w in seen].count("Mean of empty slice") == 1


def test_python_numbers_are_not_taken_for_arrays():
    with pytest.raises(AttributeError):
        Traced(lambda x: np.astype(x, np.float32))(1.5)
    with warnings.catch_warnings(action="ignore"):
        assert np.isnan(saturate.optimize(lambda x: np.nanmin(x, initial=3, where=False))(1.5))
