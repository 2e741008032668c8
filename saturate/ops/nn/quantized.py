"""Arithmetic on 8-bit integers.

Processors multiply the four signed bytes of one 32-bit word by the four unsigned bytes of another,
and add the products, in one step. So a product of bytes is a contraction of such words.
"""

from __future__ import annotations

import numpy as np

from saturate.ir import primitives
from saturate.ir.composite import composite
from saturate.ir.elementwise import Elementwise
from saturate.ir.errors import expect
from saturate.ir.program import DEFINITIONS, Definition, define
from saturate.ir.types import Type
from saturate.ir.value import Value

SIGNED, UNSIGNED = np.dtype(np.int32), np.dtype(np.uint32)
_CONTRACT = DEFINITIONS["contract"]


def _bytes(signed: np.ndarray, unsigned: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [
        ((signed >> by).astype(np.int8).astype(SIGNED), ((unsigned >> by) & 255).astype(SIGNED))
        for by in range(0, 32, 8)
    ]


def _dot_dtype(signed: np.dtype, unsigned: np.dtype) -> np.dtype:
    if (signed, unsigned) != (SIGNED, UNSIGNED):
        raise TypeError(f"words of bytes are int32 and uint32, not {signed} and {unsigned}")
    return SIGNED


def _dot(signed: np.ndarray, unsigned: np.ndarray) -> np.ndarray:
    return np.add.reduce([a * b for a, b in _bytes(signed, unsigned)], dtype=SIGNED)


dot_bytes = Elementwise(_dot, "dot_bytes", native="iu", result=_dot_dtype)


def _contraction_type(signed: Type, unsigned: Type, *, spec: str) -> Type:
    left, _, result = primitives.contraction_labels(spec)
    expect(not set(left) <= set(result), f"{spec} sums nothing")
    dtype = _dot_dtype(signed.dtype, unsigned.dtype)
    return _CONTRACT.infer(signed, Type(dtype, unsigned.shape), spec=spec)


def _contraction(signed: np.ndarray, unsigned: np.ndarray, *, spec: str) -> np.ndarray:
    terms = [np.einsum(spec, a, b) for a, b in _bytes(signed, unsigned)]
    return np.add.reduce(terms, dtype=SIGNED)


# `contract`, with `dot_bytes` in place of the product.
define(
    Definition(
        "contract_bytes", _contraction_type, _contraction, kind=_CONTRACT.kind, may_fail=False
    )
)


@composite
def dequantized(x: Value, scale: Value, zero: Value) -> Value:
    """The numbers that integers stand for. `scale` and `zero` are scalars."""
    return (x.astype(SIGNED) - zero.astype(SIGNED)).astype(scale.dtype) * scale
