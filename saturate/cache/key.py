"""The name of a compilation: a digest of all that its result depends on."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import os
import sys
from typing import Any

import llvmlite
import numpy as np

from saturate.folders import FOLDERS
from saturate.ir.builder import decomposition
from saturate.ir.errors import Source
from saturate.ir.expr import Atom, Expr
from saturate.ir.program import USER_OPS, Op, Program
from saturate.ir.types import State, Tensor

_PLAIN = (int, str, bool, bytes, type(None), type(...))


class Uncacheable(Exception):
    """Something has no description that another process could compare, as a function has none."""


class Key:
    """A digest of values, and the sources and tensors that were met in them.

    Sources count only by which ops share one, so a function that moves in its file keeps its key.
    What is stored under a key refers to both by position, and so gets the current ones back.
    """

    def __init__(self, *values: Any) -> None:
        self.sources: dict[Source | None, int] = {None: 0}
        self.tensors: list[Tensor] = []
        self._positions: dict[int, int] = {}
        self._expanded: dict[Any, int] = {}
        self._hash = hashlib.sha256(source_version())
        self._hash.update(self._text(values).encode(errors="surrogatepass"))
        self.name = self._hash.hexdigest()

    def position(self, tensor: Tensor) -> int | None:
        return self._positions.get(id(tensor))

    def _text(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if isinstance(value, tuple):
            return f"{type(value).__name__}({','.join(map(self._text, value))})"
        if isinstance(value, np.dtype):
            return value.str
        if isinstance(value, Expr | Atom):
            return f"{type(value).__name__}{value.key!r}"
        if isinstance(value, float | complex | np.number | np.bool_):
            return f"{type(value).__name__}:{np.asarray(value).tobytes().hex()}"
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, Program):
            return self._program(value)
        if isinstance(value, State):
            return f"State{self._text((value.name, value.type))}"
        if isinstance(value, frozenset):
            return f"{{{','.join(sorted(map(self._text, value)))}}}"
        if dataclasses.is_dataclass(value) and type(value).__module__.startswith("saturate."):
            fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
            return type(value).__name__ + self._text(fields)
        raise Uncacheable

    def _tensor(self, tensor: Tensor) -> str:
        if id(tensor) not in self._positions:
            self._positions[id(tensor)] = len(self.tensors)
            self.tensors.append(tensor)
            self._hash.update(b"%d:" % tensor.array.nbytes)
            self._hash.update(tensor.array.reshape(-1).view(np.uint8).data)
        return f"Tensor{self._positions[id(tensor)]}{self._text(tensor.type)}"

    def _program(self, program: Program) -> str:
        numbers = {var: i for i, var in enumerate(program.inputs)}
        lines = [self._text((*(var.type for var in program.inputs), program.assumptions))]
        for op in program.ops:
            source = self.sources.setdefault(op.source, len(self.sources))
            rest = self._text((*(var.type for var in op.results), op.regions, op.distribution))
            rest += "kept" * op.kept
            lines.append(f"{self._meaning(op)}{[numbers[v] for v in op.operands]}{rest}@{source}")
            numbers.update((var, len(numbers)) for var in op.results)
        return f"{{{';'.join(lines)};{[numbers[var] for var in program.outputs]}}}"

    def _meaning(self, op: Op) -> str:
        """An op of ours is its name and attributes. The user's is what it decomposes into."""
        if op.name not in USER_OPS:
            try:
                return op.name + self._text(tuple(sorted(op.attrs.items())))
            except Uncacheable:
                if op.definition.decompose is None:
                    raise
        use = op.name, op.attrs, *(var.type for var in op.operands)
        if use in self._expanded:
            return f"again{self._expanded[use]}"
        self._expanded[use] = len(self._expanded)
        return repr(op.name) + self._program(decomposition(op))


@functools.cache
def source_version() -> bytes:
    """A digest of saturate's own files, and of the versions of what it runs on."""
    digest = hashlib.sha256(f"{sys.version} {np.__version__} {llvmlite.__version__}".encode())
    for folder, folders, names in itertools.chain.from_iterable(map(os.walk, FOLDERS)):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".ll"))):
            with open(os.path.join(folder, name), "rb") as file:
                digest.update(name.encode() + b"\0" + file.read() + b"\0")
    return digest.digest()
