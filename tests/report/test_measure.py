import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import saturate
from saturate.report import measure, timing
from tests.programs import random_program


@pytest.fixture(autouse=True, scope="module")
def briefly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            measure,
            "median_seconds",
            lambda call, _=0, reset=None: min(timing.samples(call, 0, reset)),
        )
        yield


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 1 << 20), st.booleans())
def test_any_program_is_shown_and_measured_and_its_arguments_stay(seed, symbolic):
    program, args = random_program(seed, symbolic=symbolic, regions=True)
    kept = copy.deepcopy(args)
    report = saturate.optimize(program).explain(*args).measure()
    data = report.to_dict()
    assert data["measured"]["agrees"] and "the interpreter" in str(report)
    assert report.to_html().count("anchor %") == data["after"]["kernels"]
    assert all(map(np.array_equal, kept, args))


def test_kernels_in_loops_and_of_run_time_sizes_are_timed():
    def fn(x):
        for i in range(300):
            x = np.sqrt(x + x[i])
        return np.sort(x[x > 0]) * 2

    data = saturate.optimize(fn).explain(np.ones(1000)).measure().to_dict()
    assert data["measured"]["agrees"] and data["measured"]["reference"] == "NumPy"
    assert max(kernel["runs"] for kernel in data["kernels"]) == 300
    assert all(kernel["measured_seconds"] > 0 for kernel in data["kernels"])


def test_captured_arrays_and_parameters_are_left_as_they_were():
    total, weight = np.zeros(8), saturate.Parameter("w", np.ones(8))

    def step(x):
        total[:] += x
        weight.set(weight.value * 2)
        x[::2] = total[::2] + 1

    x = np.arange(8.0)
    assert saturate.optimize(step).explain(x).measure().to_dict()["measured"]["agrees"]
    assert not total.any() and (weight.value == 1).all() and (x == np.arange(8)).all()


def test_a_wrong_result_is_noticed():
    @saturate.rule("exact", lambda x: np.sin(x))
    def small_angle(x):
        return x

    fast = saturate.optimize(lambda x: np.sin(x) + 1, rules=[small_angle])
    report = fast.explain(np.ones(100)).measure()
    assert not report.to_dict()["measured"]["agrees"] and "THE RESULTS DIFFER" in str(report)


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 2.0], 0.5),
        ([np.nan], [1.0], 1),
        ([np.inf], [-np.inf], 1),
        ([2**62], [2**62 + 1], 1),
        ([1e-30], [0.0], 1),
        ([], [], 0),
    ],
)
def test_differences_heed_special_values_and_integers(got, want, error):
    assert measure.difference(np.array(got), np.array(want)) == error


def test_types_alone_cannot_be_measured():
    with pytest.raises(saturate.Error, match="plain arrays"):
        saturate.optimize(np.exp).explain("f32[8]").measure()


def quantized_layers(x, w):
    for _ in range(8):
        x = np.rint(np.tanh(x @ w) * 127) / 127
    return x


def test_a_quantized_result_agrees_though_a_rounding_flips_but_a_wrong_one_does_not(monkeypatch):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((256, 600), "f"), rng.standard_normal((600, 600), "f") / 20

    def measured():
        report = saturate.optimize(quantized_layers).explain(x, w)
        return measure.time_call(report._search, report._call, lambda text: None)

    right = measured()
    assert right["agrees"] and right["error"] > 1e-3
    monkeypatch.setattr(measure, "loaded", lambda search: lambda *_: [quantized_layers(x, w) + 0.2])
    assert not measured()["agrees"]
