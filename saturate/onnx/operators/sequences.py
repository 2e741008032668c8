"""Sequences and optionals, which exist only while importing: as lists, and as None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.types import BOOL, I64
from saturate.ir.value import Value, as_value
from saturate.onnx.folding import integer, sizes
from saturate.onnx.operators.shapes import pieces
from saturate.onnx.registry import operator

Tensors = list[Value]


@operator("SequenceConstruct", "SequenceEmpty")
def construct(*tensors: Value, dtype: int = 1) -> Tensors:
    return list(tensors)


@operator("SequenceLength")
def length(sequence: Tensors) -> Value:
    return as_value(len(sequence), I64)


@operator("SequenceAt")
def at(sequence: Tensors, position: Value) -> Value:
    return sequence[integer(position)]


@operator("SequenceInsert")
def insert(sequence: Tensors, tensor: Value, position: Value | None = None) -> Tensors:
    place = len(sequence) if position is None else integer(position)
    if abs(place) > len(sequence):
        raise IndexError(f"position {place} is outside a sequence of {len(sequence)}")
    return [*sequence[:place], tensor, *sequence[place:]]


@operator("SequenceErase")
def erase(sequence: Tensors, position: Any = -1) -> Tensors:
    rest = list(sequence)
    del rest[integer(position)]
    return rest


@operator("SequenceMap")
def map_over(*inputs: Any, body: Callable[..., Tensors], outputs: int) -> tuple[Tensors, ...]:
    columns = [x if isinstance(x, list) else [x] * len(inputs[0]) for x in inputs]
    rows = [body(*row) for row in zip(*columns, strict=True)]
    return tuple([row[i] for row in rows] for i in range(outputs))


@operator("ConcatFromSequence")
def concatenate(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@operator("SplitToSequence")
def split_up(x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensors:
    if split is not None and split.ndim:
        return pieces(x, sizes(split), axis)
    total, each = int(x.shape[axis]), 1 if split is None else integer(split)
    parts = pieces(x, [min(each, total - start) for start in range(0, total, each)], axis)
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@operator("Optional")
def optional(x: Any = None, *, type: Any = None) -> Any:
    return x


@operator("OptionalHasElement")
def has_element(x: Any = None) -> Value:
    return as_value(x is not None, BOOL)


@operator("OptionalGetElement")
def get_element(x: Any = None) -> Any:
    if x is None:
        raise ValueError("the optional is empty")
    return x
