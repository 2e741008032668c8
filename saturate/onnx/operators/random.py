"""Random tensors. Each element is a hash of its position and of a key that a call brings along."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from saturate.ir import primitives
from saturate.ir.index import Shape, axes, flatten
from saturate.ir.types import F32, F64, Type
from saturate.ir.value import Value
from saturate.onnx.registry import operator
from saturate.onnx.tensors import dtype_of

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"}
RANDOM |= {"RandomUniform", "RandomUniformLike"}
KEY = Type(np.dtype(np.uint64), (2,))

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_KEYS: ContextVar[tuple[Value, Iterator[int]]] = ContextVar("keys")


class Keys:
    """Each call gives a new key: a count for the nodes that have a seed, and entropy for others."""

    def __init__(self) -> None:
        self._calls = itertools.count()

    def __call__(self) -> np.ndarray:
        return np.array([next(self._calls), int.from_bytes(os.urandom(8))], KEY.dtype)

    def __reduce__(self) -> Any:
        return Keys, ()


@contextlib.contextmanager
def drawing_from(key: Value) -> Iterator[None]:
    token = _KEYS.set((key, itertools.count()))
    try:
        yield
    finally:
        _KEYS.reset(token)


def _mixed(x: Value) -> Value:
    """The output function of SplitMix64."""
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def _uniform(shape: Shape, dtype: np.dtype, seed: float | None, part: int = 0) -> Value:
    """From 0 up to, but not including, 1."""
    key, nodes = _KEYS.get()
    stream = next(nodes) if seed is None else zlib.crc32(np.float32(seed).tobytes())
    start = _mixed(_mixed(key[int(seed is None)] + _GOLDEN) + np.uint64(2 * stream + part))
    position = primitives.iota(shape, flatten(axes(shape), shape)).astype(np.uint64)
    digits = np.finfo(dtype).nmant + 1
    return (_mixed(start + position * _GOLDEN) >> (64 - digits)).astype(dtype) * 2.0**-digits


def _float_type(code: int) -> np.dtype:
    if (dtype := dtype_of(code)).kind != "f":
        raise ValueError(f"it draws floats, not {dtype}")
    return dtype


@operator("RandomUniformLike")
def uniform_like(
    x: Value, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return _uniform(x.shape, _float_type(dtype) if dtype else x.dtype, seed) * (high - low) + low


@operator("RandomNormalLike")
def normal_like(
    x: Value, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    """By Box and Muller's transform."""
    result = _float_type(dtype) if dtype else x.dtype
    u, v = (_uniform(x.shape, np.promote_types(result, F32), seed, part) for part in (0, 1))
    return (np.sqrt(-2 * np.log(1 - u)) * np.cos(math.tau * v) * scale + mean).astype(result)


@operator("RandomUniform", like=uniform_like)
def uniform(*, shape: Sequence[int], **attributes: Any) -> Value:
    return uniform_like(primitives.empty(tuple(shape), F32), **attributes)


@operator("RandomNormal", like=normal_like)
def normal(*, shape: Sequence[int], **attributes: Any) -> Value:
    return normal_like(primitives.empty(tuple(shape), F32), **attributes)


@operator("Bernoulli")
def bernoulli(p: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    hits = _uniform(p.shape, np.promote_types(p.dtype, F32), seed) < p
    return hits.astype(dtype_of(dtype) if dtype else p.dtype)


@operator("Multinomial")
def multinomial(
    logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    rows, _ = logits.shape
    totals = np.cumsum(np.exp(logits.astype(F64) - logits.max(1, keepdims=True)), 1)
    marks = _uniform((rows, sample_size), F64, seed) * totals[:, -1:]
    return (totals[:, None, :-1] <= marks[..., None]).sum(2).astype(dtype_of(dtype))
