import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from saturate.cli import main
from tests.onnx.models import normal, parsed

X = normal(3, 4)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """g (float[batch_size,4] x)
        => (float[batch_size,4] "out/relu", float[batch_size,4] neg) {
        "out/relu" = Relu(x)
        neg = Neg(x)
    }"""
    onnx.save(parsed(text), "m.onnx")
    np.save("x.npy", X)
    np.save("wide.npy", X.astype(float))
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "m.onnx").read_bytes()[:50])


def test_run_names_the_results_as_the_model_does():
    done = CliRunner().invoke(main, "run m.onnx x=x.npy -o y.npz")
    assert done.exit_code == 0, done.output
    with np.load("y.npz") as results:
        assert list(results) == ["out/relu", "neg"]
        np.testing.assert_array_equal(results["out/relu"], np.maximum(X, 0))
        np.testing.assert_array_equal(results["neg"], -X)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run cut.onnx x.npy", "cut.onnx is truncated"),
        ("run m.onnx wide.npy", "must be float32, not float64"),
        ("run m.onnx image=x.npy", "takes x, but got 'image'"),
        ("decompose m.onnx -o m.onnx", "the command reads that file"),
        ("report m.onnx --dim batch=1", "the named sizes are: batch_size"),
        ("report m.onnx --arg f32[1,5]", "must have shape [batch_size, 4]"),
        ("report m.onnx --arg f32[n,5]", "must have shape [batch_size, 4]"),
        ("report m.onnx --arg f64[n,4]", "must be float32, not float64"),
    ],
)
def test_a_mistake_is_explained(command, message):
    done = CliRunner().invoke(main, command)
    assert isinstance(done.exception, SystemExit) and done.exit_code
    assert message in done.output


def input_types(line):
    done = CliRunner().invoke(main, f"report {line} --json")
    assert done.exit_code == 0, done.output
    return [x["type"] for x in json.loads(done.stdout)["inputs"]]


SCALED_SUM = (
    "g (float[n,4] a, float[n,4] b, float r) => (float[n,4] y) { s = Add(a, b) y = Mul(s, r) }"
)


@pytest.mark.parametrize("given", ["--arg x.npy", "--arg b=f32[3,4]", "--arg x.npy --dim n=3"])
def test_a_given_input_settles_the_named_sizes_of_the_others(given):
    onnx.save(parsed(SCALED_SUM), "sum.onnx")
    assert input_types(f"sum.onnx {given}") == ["f32[3,4]", "f32[3,4]", "f32[]"]


def test_a_literal_takes_the_dtype_of_its_input():
    onnx.save(parsed(SCALED_SUM), "sum.onnx")
    done = CliRunner().invoke(main, "run sum.onnx x.npy x.npy r=0.5 -o y.npy")
    assert done.exit_code == 0, done.output
    np.testing.assert_array_equal(np.load("y.npy"), X, strict=True)


@pytest.mark.parametrize("name", ["None", "min", "größe"])
def test_a_size_may_have_a_name_that_program_text_reserves(name):
    model = parsed("g (float[n,4] x) => (float[] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, "named.onnx")
    assert input_types(f"named.onnx --dim {name}=2") == ["f32[2,4]"]
    assert input_types("named.onnx") == [f"f32[{name},4]"]


def test_run_saves_labels_as_strings_and_a_zipmap_as_its_rows():
    text = """g (float[n,4] x) => (string[n] y, seq(map(int64, float)) p) {
        best = ArgMax <axis = 1, keepdims = 0> (x)
        y = ai.onnx.ml.LabelEncoder <keys_int64s = [0, 1, 2, 3],
                                     values_strings = ["a", "b", "c", "d"]> (best)
        p = ai.onnx.ml.ZipMap <classlabels_int64s = [5, 6, 7, 8]> (x)
    }"""
    onnx.save(parsed(text), "labels.onnx")
    done = CliRunner().invoke(main, "run labels.onnx x.npy -o y.npz")
    assert done.exit_code == 0, done.output
    with np.load("y.npz") as results:
        assert results["y"].tolist() == ["abcd"[at] for at in X.argmax(1)]
        np.testing.assert_array_equal(results["p"], X, strict=True)
