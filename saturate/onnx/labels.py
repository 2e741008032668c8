"""Strings and maps, which exist only at a model's two ends.

Inside, a string is its number in the model's vocabulary, and a ZipMap is the matrix that it reads.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from saturate.ir.errors import UnsupportedError
from saturate.onnx.tensors import ModelError

ML = "ai.onnx.ml"
TEXT = np.dtype(object)

# The operators that only move elements, and which of their inputs hold those.
_RESHAPES = "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile"
_SELECTIONS = "Slice Split Gather GatherElements GatherND ArrayFeatureExtractor"
_MOVES = dict.fromkeys(_RESHAPES.split() + _SELECTIONS.split(), slice(1))
_MOVES |= {"Concat": slice(None), "Where": slice(1, None)}
# Attributes that hold strings, and those that take their numbers in their place.
_CLASSES = {"classlabels_strings": "classlabels_ints"}
_NUMBERED = {
    "LinearClassifier": _CLASSES,
    "SVMClassifier": _CLASSES,
    "TreeEnsembleClassifier": {"classlabels_strings": "classlabels_int64s"},
    "OneHotEncoder": {"cats_strings": "cats_int64s"},
    "LabelEncoder": {
        "keys_strings": "keys_int64s",
        "values_strings": "values_int64s",
        "default_string": "default_int64",
    },
}
_READS = {"cats_strings", "keys_strings"}


def is_text(x: np.ndarray | None) -> bool:
    return x is not None and x.dtype.kind in "OU"


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {a.name: helper.get_attribute_value(a) for a in node.attribute}


def _give(node: NodeProto, attributes: dict[str, Any]) -> None:
    del node.attribute[:]
    node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())


def _as_label_encoder(node: NodeProto, from_text: bool) -> dict[str, Any]:
    """The attributes of a lookup table, in the form that lists its keys and values."""
    given = _attributes(node)
    if node.op_type == "CategoryMapper" or "classes_strings" in given:
        words = given.pop("cats_strings", None) or given.pop("classes_strings", [])
        numbers = given.pop("cats_int64s", list(range(len(words))))
        if from_text:
            given |= {"keys_strings": words, "values_int64s": numbers}
        else:
            given |= {"keys_int64s": numbers, "values_strings": words}
        node.op_type = "LabelEncoder"
    for part in "keys", "values", "default":
        tensor = given.get(f"{part}_tensor")
        if isinstance(tensor, TensorProto) and tensor.data_type == TensorProto.STRING:
            words = list(given.pop(f"{part}_tensor").string_data)
            given |= (
                {"default_string": words[0]} if part == "default" else {f"{part}_strings": words}
            )
    if "values_strings" in given:
        given.pop("default_int64", None)
        return {"default_string": b"_Unused"} | given
    given.pop("default_string", None)
    return given


def _zipped(keys: Sequence[Any], items: list[np.ndarray]) -> list[dict[Any, float]]:
    (scores,) = items
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(keys):
        raise ModelError(f"a ZipMap of {len(keys)} labels cannot take {list(scores.shape)} scores")
    rows = np.atleast_2d(scores)
    if len(keys) == 2:  # most classifiers, for which the dicts can take longer than the model
        first, second = keys
        return [{first: p, second: q} for p, q in zip(*rows.T.tolist(), strict=True)]
    return list(map(dict, map(zip, itertools.repeat(keys), rows.tolist())))


def _spelt(words: np.ndarray, items: list[np.ndarray]) -> np.ndarray:
    return words[items[0].ravel()].reshape(items[0].shape)


class Vocabulary:
    """Rewrites a graph and its `stored` tensors so that they hold only numbers.

    `inputs` names the inputs that are strings. `decoders` has, for each output that is no numeric
    tensor, the function that makes it from a list of one array.
    """

    def __init__(self, graph: GraphProto, stored: dict[str, Any], inputs: Iterable[str]) -> None:
        self._numbers: dict[str, int] = {}
        # For each tensor of strings, whether it may hold some that the model has never seen.
        self._foreign = dict.fromkeys(inputs, True)
        self._maps: dict[str, list[Any]] = {}
        for name, tensor in stored.items():
            if isinstance(tensor, TensorProto) and tensor.data_type == TensorProto.STRING:
                numbers = np.array(self._numbered(list(tensor.string_data)), np.int64)
                stored[name], self._foreign[name] = numbers.reshape(tuple(tensor.dims)), False
        for node in graph.node:
            self._rewrite(node)
        words = np.array(list(self._numbers), TEXT)
        self.decoders: dict[str, Callable[[list[np.ndarray]], Any]] = {}
        for name in (value.name for value in graph.output):
            if self._foreign.get(name):
                raise UnsupportedError(f"the output {name!r} repeats strings from the inputs")
            if name in self._foreign:
                self.decoders[name] = functools.partial(_spelt, words)
            elif name in self._maps:
                self.decoders[name] = functools.partial(_zipped, self._maps[name])

    def encoded(self, words: np.ndarray) -> np.ndarray:
        """The number of each string, and -1 for one that the model does not know."""
        flat = words.ravel().tolist()
        if strays := [word for word in flat if not isinstance(word, str)]:
            raise TypeError(f"a tensor of strings cannot hold {strays[0]!r}")
        numbers = map(self._numbers.get, flat, itertools.repeat(-1))
        return np.fromiter(numbers, np.int64, words.size).reshape(words.shape)

    def _numbered(self, words: bytes | list[bytes]) -> Any:
        if isinstance(words, list):
            return list(map(self._numbered, words))
        return self._numbers.setdefault(words.decode(), len(self._numbers))

    def _rewrite(self, node: NodeProto) -> None:
        kind = node.op_type
        texts = [name for name in node.input if name in self._foreign]
        if hidden := next(
            (x for x in _read_inside(node) if x in self._foreign or x in self._maps), None
        ):
            raise UnsupportedError(f"a subgraph reads {hidden!r}, which is not a numeric tensor")
        if (node.domain, kind) == (ML, "ZipMap"):
            given = _attributes(node)
            words = [word.decode() for word in given.get("classlabels_strings", ())]
            self._maps[node.output[0]] = words or given.get("classlabels_int64s", [])
            node.domain, node.op_type = "", "Identity"
            del node.attribute[:]
        elif maps := [name for name in node.input if name in self._maps]:
            if kind != "Identity":
                raise UnsupportedError(f"{kind} reads a ZipMap, which can only be an output")
            self._maps[node.output[0]] = self._maps[maps[0]]
        elif node.domain == ML and (kind in _NUMBERED or kind == "CategoryMapper"):
            self._number_attributes(node, bool(texts))
        elif kind == "Cast" and _attributes(node).get("to") == TensorProto.STRING:
            if not texts:
                raise UnsupportedError("a Cast cannot turn numbers into strings")
            _give(node, {"to": TensorProto.INT64})
            self._foreign[node.output[0]] = self._foreign[texts[0]]
        elif texts and kind in _MOVES and texts == node.input[_MOVES[kind]]:
            self._foreign |= dict.fromkeys(node.output, any(map(self._foreign.get, texts)))
        elif kind == "Equal" and len(texts) == 2 and not all(map(self._foreign.get, texts)):
            return
        elif texts and kind not in ("Shape", "Size"):
            raise UnsupportedError(f"{kind} cannot take the strings {texts[0]!r}")

    def _number_attributes(self, node: NodeProto, from_text: bool) -> None:
        if node.op_type in ("CategoryMapper", "LabelEncoder"):
            _give(node, _as_label_encoder(node, from_text))
        names = _NUMBERED[node.op_type]
        found = [a for a in node.attribute if a.name in names and (a.strings or a.HasField("s"))]
        if from_text != any(a.name in _READS for a in found):
            raise ValueError(f"the input of {node.op_type} and its categories differ in type")
        if any(a.name not in _READS for a in found):
            self._foreign[node.output[0]] = False
        for a in found:
            numbers = self._numbered(helper.get_attribute_value(a))
            a.CopyFrom(helper.make_attribute(names[a.name], numbers))


def _read_inside(node: NodeProto) -> Iterable[str]:
    for graph in (a.g for a in node.attribute if a.HasField("g")):
        yield from (value.name for value in graph.output)
        for inner in graph.node:
            yield from (*inner.input, *_read_inside(inner))
