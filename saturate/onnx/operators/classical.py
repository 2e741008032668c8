"""Linear models and feature preprocessing, as converters from scikit-learn write them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate import ops
from saturate.ir import checks, primitives
from saturate.ir.errors import UnsupportedError
from saturate.ir.value import Value, as_value
from saturate.onnx.labels import ML
from saturate.onnx.operators.indexing import gather
from saturate.onnx.operators.shapes import flatten
from saturate.onnx.registry import choose, operator
from saturate.ops.spatial.windows import Window, patches


def rows_of(x: Value, dtype: Any = np.float32) -> Value:
    return (x[None] if x.ndim == 1 else x).astype(dtype)


def _softmax_of_nonzero(scores: Value) -> Value:
    return np.where(scores == 0, 0, ops.softmax(np.where(scores == 0, -np.inf, scores)))


def transformed(scores: Value, post_transform: str) -> Value:
    if post_transform == "PROBIT":
        raise UnsupportedError("the PROBIT transform is not supported")
    transforms = {"NONE": np.positive, "SOFTMAX": ops.softmax, "LOGISTIC": ops.sigmoid}
    transforms["SOFTMAX_ZERO"] = _softmax_of_nonzero
    return choose(transforms, post_transform, "post_transform")(scores)


def classified(scores: Value, labels: Sequence[int], post_transform: str) -> tuple[Value, Value]:
    best = primitives.gather(as_value(labels, np.int64), [np.argmax(scores, 1)])
    return best, transformed(scores, post_transform).astype(np.float32)


def _affine(x: Value, coefficients: Sequence[float], intercepts: Sequence[float]) -> Value:
    weights = np.array(coefficients, np.float32).reshape(-1, int(x.shape[-1]))
    return rows_of(x) @ weights.T + np.array(intercepts, np.float32)


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (0.0,),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    y = _affine(x, coefficients, intercepts)
    if y.shape[1] != targets:
        raise ValueError(f"the coefficients are for {y.shape[1]} targets, not {targets}")
    return transformed(y, post_transform)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int],
    intercepts: Sequence[float] = (0.0,),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    scores = _affine(x, coefficients, intercepts)
    if scores.shape[1] == 1 and len(classlabels_ints) == 2:
        scores = np.concatenate([-scores, scores], 1)
    return classified(scores, classlabels_ints, post_transform)


@operator("Scaler", domain=ML)
def scaler(x: Value, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Value:
    return ((x - np.array(offset, np.float32)) * np.array(scale, np.float32)).astype(np.float32)


@operator("Normalizer", domain=ML)
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    x = x.astype(np.float32)
    norms = {
        "MAX": lambda: x.max(-1, keepdims=True),
        "L1": lambda: abs(x).sum(-1, keepdims=True),
        "L2": lambda: np.sqrt((x * x).sum(-1, keepdims=True)),
    }
    divisor = choose(norms, norm, "norm")()
    return np.where(divisor == 0, x, x / divisor)


@operator("Binarizer", domain=ML)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return (x > threshold).astype(x.dtype)


@operator("Imputer", domain=ML)
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    marker = replaced_value_float if imputed_value_floats else replaced_value_int64
    fill = np.array(imputed_value_floats or imputed_value_int64s, x.dtype)
    return np.where(np.isnan(x) if np.isnan(marker) else x == marker, fill, x)


@operator("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Value, indices: Value) -> Value:
    return gather(rows_of(x, x.dtype), indices.ravel(), axis=-1)


@operator("FeatureVectorizer", domain=ML)
def join_features(*parts: Value, inputdimensions: Sequence[int]) -> Value:
    def fitted(part: Value, width: int) -> Value:
        rows = flatten(rows_of(part))[:, :width]
        return np.pad(rows, [(0, 0), (0, width - rows.shape[1])])

    return np.concatenate([fitted(*pair) for pair in zip(parts, inputdimensions, strict=True)], 1)


@operator("OneHotEncoder", domain=ML)
def encode_one_hot(x: Value, *, cats_int64s: Sequence[int], zeros: int = 1) -> Value:
    hot = x.astype(np.int64)[..., None] == np.array(cats_int64s, np.int64)
    if not zeros:
        message = "{} values are in none of the OneHotEncoder's categories"
        checks.bind((~hot.any(-1)).sum(), 0, 0, error=ValueError, message=message)
    return hot.astype(np.float32)


def _listed(integers: Sequence[int], floats: Sequence[float], tensor: Any) -> np.ndarray:
    if tensor is not None:
        return tensor.ravel()
    return np.array(floats, np.float32) if floats else np.array(integers, np.int64)


@operator("LabelEncoder", domain=ML)
def look_up(
    x: Value,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: np.ndarray | None = None,
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: np.ndarray | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: np.ndarray | None = None,
) -> Value:
    keys = _listed(keys_int64s, keys_floats, keys_tensor)
    values = _listed(values_int64s, values_floats, values_tensor)
    if len(keys) != len(values) or not len(keys) or keys.dtype != x.dtype:
        raise ValueError(
            f"{len(keys)} keys of {keys.dtype} and {len(values)} values cannot map {x.type}"
        )
    default = default_float if values.dtype.kind == "f" else default_int64
    missing = values.dtype.type(default if default_tensor is None else default_tensor.item())
    keys, last = np.unique(keys[::-1], return_index=True)  # of equal keys, the last counts
    at = np.searchsorted(as_value(keys), x)
    key, value = (primitives.gather(as_value(table), [at]) for table in (keys, values[::-1][last]))
    return np.where((key == x) | ((key != key) & (x != x)), value, missing)


@operator("TfIdfVectorizer")
def count_ngrams(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: Sequence[float] = (1.0,),
) -> Value:
    tokens, counts = rows_of(x, np.int64)[..., None], []
    for n, pool in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), 1):
        grams = pool.reshape(-1, n)
        found = primitives.full((tokens.shape[0], len(grams)), 0, np.float32)
        for step in range(1, 2 + max_skip_count * (n > 1)):
            window = Window(n, 1, step)
            if min_gram_length <= n <= max_gram_length and window.span <= tokens.shape[1]:
                matches = np.all(patches(tokens, [window]) == grams.T, 2)
                found = found + matches.sum(1).astype(np.float32)
        counts.append(found)
    y, scale = np.concatenate(counts, 1), np.array(weights, np.float32)
    y = choose({"TF": y, "IDF": np.minimum(y, 1) * scale, "TFIDF": y * scale}, mode, "mode")
    zeros = primitives.full((max(ngram_indexes) + 1, y.shape[0]), 0, np.float32)
    y = primitives.scatter(zeros, y.T, [as_value(ngram_indexes)], "add").T
    return y[0] if x.ndim == 1 else y
