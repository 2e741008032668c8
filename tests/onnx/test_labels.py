"""Strings and ZipMaps at the ends of a model."""

import numpy as np
import pytest

import saturate
from saturate.onnx import as_function
from tests.onnx.models import expected, normal, optimized, parsed

X = normal(6, 2)
WORDS = np.array([["b", "zebra"], ["a", "é"]], object)


@pytest.mark.parametrize(
    ("kind", "linear", "labels"),
    [("string", "strings", '["no", "yes", "é"]'), ("int64", "ints", "[7, 3]")],
)
def test_a_classifier_gives_its_labels_and_a_dict_for_each_row(kind, linear, labels):
    weights = normal(2 * (labels.count(",") + 1)).tolist()
    model = parsed(f"""g (float[n,2] x) => ({kind}[n] y, seq(map({kind}, float)) p) {{
        best, scores = ai.onnx.ml.LinearClassifier
            <coefficients = {weights}, intercepts = {weights[::2]},
             classlabels_{linear} = {labels}> (x)
        y = Identity(best)
        p = ai.onnx.ml.ZipMap <classlabels_{kind}s = {labels}> (scores)
    }}""")
    best, rows = expected(model, X)
    for function in optimized(model), as_function(model):
        got = function(X)
        np.testing.assert_array_equal(got[0], best, strict=True)
        assert got[1] == [pytest.approx(row, abs=1e-5) for row in rows]
        assert {type(key) for key in got[1][0]} == {type(key) for key in rows[0]}
    assert optimized(model).explain(X).measure().to_dict()["measured"]["agrees"]


@pytest.mark.parametrize(
    ("result", "body"),
    [
        ("float", 'y = ai.onnx.ml.OneHotEncoder <cats_strings = ["a", "é", "b"]> (t)'),
        (
            "int64",
            'y = ai.onnx.ml.LabelEncoder <keys_strings = ["é", "b"], values_int64s = [4, 9]> (t)',
        ),
        (
            "string",
            'y = ai.onnx.ml.LabelEncoder <keys_strings = ["a"], values_strings = ["b"]> (t)',
        ),
        ("int64", 'y = ai.onnx.ml.CategoryMapper <cats_strings = ["b"], cats_int64s = [5]> (t)'),
        ("bool", 'a = Constant <value = string {"a"}> () y = Equal(t, a)'),
    ],
)
def test_strings_are_looked_up(result, body):
    rank = "a,b,c" if "OneHot" in body else "a,b"
    model = parsed(f"g (string[n,2] x) => ({result}[{rank}] y) {{ t = Transpose(x) {body} }}", 19)
    fast = optimized(model)
    for words in WORDS, WORDS[::-1].astype(str):
        np.testing.assert_array_equal(fast(words), expected(model, words)[0], strict=True)
    for wrong in np.zeros((2, 2), np.int64), np.full((2, 2), None):
        with pytest.raises(TypeError, match="strings"):
            fast(wrong)


def test_floats_are_looked_up_with_nan_as_a_key():
    model = parsed("""g (float[n] x) => (int64[n] y) {
        y = ai.onnx.ml.LabelEncoder <keys_floats = [2.0, 0.0, -1.5], values_int64s = [1, 2, 3]> (x)
    }""")
    model.graph.node[0].attribute[0].floats[1] = np.nan
    assert optimized(model)(np.float32([-1.5, np.nan, 9, 2, -7])).tolist() == [3, 2, -1, 1, -1]


@pytest.mark.parametrize(
    ("result", "body", "message"),
    [
        ("string", "y = Identity(x)", "repeats strings from the inputs"),
        ("bool", "y = Equal(x, x)", "Equal cannot take the strings 'x'"),
        ("float", "y = Cast <to = 1> (x)", "Cast cannot take the strings 'x'"),
        ("string", "s = Shape(x) y = Cast <to = 8> (s)", "cannot turn numbers into strings"),
    ],
)
def test_what_needs_the_letters_is_refused_on_loading(result, body, message):
    with pytest.raises(saturate.UnsupportedError, match=message):
        optimized(parsed(f"g (string[n] x) => ({result}[n] y) {{ {body} }}", 19))
