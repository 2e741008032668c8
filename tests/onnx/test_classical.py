"""The operators that converters from scikit-learn write."""

import itertools

import numpy as np
import pytest

from tests.onnx.models import assert_compiles, assert_interprets, normal, optimized, single

X = normal(30, 3)


def ml(op, x, *weights, **attributes):
    return single(op, 1, x, *weights, domain="ai.onnx.ml", **attributes)


def floats(count):
    return normal(count).tolist()


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines_agree(kernel):
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.5, 0.25, 3.0],
        "support_vectors": floats(18),
    }
    for one_class in 0, 1:
        given = {"n_supports": 6, "coefficients": floats(6), "one_class": one_class}
        assert_interprets(ml("SVMRegressor", X, rho=[0.1], **given, **shared), X)
    for counts in [2, 4], [1, 2, 1, 2]:
        n = len(counts)
        given = {"coefficients": floats(6 * (n - 1)), "rho": floats(n * (n - 1) // 2)}
        given |= {"vectors_per_class": counts, "classlabels_ints": [7, 3, 5, 9][:n]}
        assert_interprets(ml("SVMClassifier", X, outputs=2, **given, **shared), X)
        given |= {"prob_a": [-abs(a) for a in given["rho"]], "prob_b": given["rho"][::-1]}
        model = ml("SVMClassifier", X, outputs=2, **given, **shared)
        assert_compiles(model, (X,)) if kernel == "RBF" else assert_interprets(model, X)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
def test_a_linear_classifier_agrees(transform):
    given = {"coefficients": floats(12), "intercepts": floats(4), "classlabels_ints": [4, 2, 8, 6]}
    assert_interprets(ml("LinearClassifier", X, outputs=2, post_transform=transform, **given), X)


def test_preprocessing_agrees():
    holes = np.where(X > 1, np.float32("nan"), X)
    assert_interprets(
        ml("Imputer", holes, imputed_value_floats=floats(3), replaced_value_float=np.nan), holes
    )
    assert_interprets(ml("Scaler", X, offset=floats(3), scale=floats(3)), X)
    assert_interprets(ml("Normalizer", X, norm="L1"), X)
    assert_interprets(ml("FeatureVectorizer", X, normal(30, 1), inputdimensions=[2, 3]), X)


def test_an_unknown_category_gives_zeros_or_an_error():
    known, unknown = np.array([[5], [2]]), np.array([[5], [4]])
    assert_compiles(ml("OneHotEncoder", known, cats_int64s=[2, 3, 5]), (known,), (unknown,))
    strict = optimized(ml("OneHotEncoder", known, cats_int64s=[2, 3, 5], zeros=0))
    assert strict(known).tolist() == [[[0, 0, 1]], [[1, 0, 0]]]
    with pytest.raises(ValueError, match="1 values are in none"):
        strict(unknown)


def forest(modes, x, trees):
    """Random trees of uneven depth, whose thresholds are values that the rows hold."""
    rng, nodes, leaves = np.random.default_rng(trees), [], []

    def grow(tree, numbers, depth):
        own = next(numbers)
        node = [tree, own, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(node)
        if depth > 6 or rng.random() < 0.25:
            leaves.append((tree, own, int(rng.integers(2)), float(rng.integers(99))))
        else:
            test = f"BRANCH_{rng.choice(modes)}", int(rng.integers(3)), float(rng.integers(-2, 3))
            children = [grow(tree, numbers, depth + 1) for _ in "ab"]
            node[2:] = *test, int(rng.integers(2)), *children
        return own

    for tree in range(trees):
        grow(tree, itertools.count(), 0)
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    columns = zip([*names.split(), "falsenodeids"], zip(*nodes, strict=True), strict=True)
    given = {f"nodes_{name}": column for name, column in columns}
    columns = zip(("treeids", "nodeids", "ids", "weights"), zip(*leaves, strict=True), strict=True)
    given |= {f"target_{name}": column for name, column in columns}
    return ml("TreeEnsembleRegressor", x, n_targets=2, **given)


@pytest.mark.parametrize(
    ("modes", "rows", "trees"),
    [("LEQ LT GTE GT", 700, 19), ("LEQ LT GTE GT", 1, 3), ("LEQ EQ NEQ", 40, 5)],
)
def test_trees_agree_at_their_thresholds_and_on_missing_values(modes, rows, trees):
    values = np.float32([-2, -1, -0.0, 0, 1e-45, 0.5, 1, 2, np.nan, np.inf, -np.inf])
    x = np.random.default_rng(0).choice(values, (rows, 3))
    model = forest(modes.split(), x, trees)
    assert_interprets(model, x)
    assert_compiles(model, (x,), threads=2)
