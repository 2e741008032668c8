"""Binaries, and the runtime's own code, through the disk cache."""

from __future__ import annotations

import contextlib
import functools
import io
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from saturate.cache import store
from saturate.cache.key import Key, Uncacheable
from saturate.ir.errors import Source
from saturate.ir.program import Program
from saturate.ir.types import Tensor
from saturate.lower.compiled import Compiled
from saturate.lower.runtime.python.loader import runtime
from saturate.options import Options
from saturate.target.host import baseline_machine, host_machine

_ALIGNMENT = 64


def cached_binary(
    program: Program, options: Options, compile: Callable[[Program, Options], Compiled]
) -> Compiled:
    """What `compile` gives, or gave in an earlier process."""
    _share_runtime(store.folder())
    try:
        if options.rules:  # the user's rules are Python code, which may depend on anything
            raise Uncacheable
        key = Key(program, options, host_machine(options.threads))
    except Uncacheable:
        return compile(program, options)
    if parts := store.read(key.name):
        return _Reader(key, parts).load()
    compiled = compile(program, options)
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):  # not picklable
        store.write(key.name, _Writer(key).parts(compiled))
    return compiled


@functools.lru_cache(maxsize=1)
def _share_runtime(folder: Path) -> None:
    name = Key("runtime", baseline_machine().triple).name
    if parts := store.read(name):
        runtime(bytes(parts[0]))
    else:
        store.write(name, [runtime().code])


class _Writer(pickle.Pickler):
    """Leaves out the program's sources and tensors. Other tensors become parts of the entry."""

    def __init__(self, key: Key) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._key = key
        self._data: list[memoryview] = []
        self._written: dict[int, tuple[Any, ...]] = {}

    def parts(self, compiled: Compiled) -> list[bytes | memoryview]:
        self.dump(compiled)
        return [self._file.getvalue(), *self._data]

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, Source):
            return "source", self._key.sources.get(value, 0)
        if not isinstance(value, Tensor):
            return None
        if (position := self._key.position(value)) is not None:
            return "given", position
        if id(value) not in self._written:
            self._data.append(value.array.reshape(-1).view(np.uint8).data)
            self._written[id(value)] = "part", len(self._data), value.type
        return self._written[id(value)]


class _Reader(pickle.Unpickler):
    def __init__(self, key: Key, parts: Sequence[memoryview]) -> None:
        super().__init__(io.BytesIO(parts[0]))
        self._tensors, self._sources, self._parts = key.tensors, list(key.sources), parts

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        kind, position, *types = reference
        if kind != "part":
            return (self._sources if kind == "source" else self._tensors)[position]
        data = np.frombuffer(self._parts[position], np.uint8)
        if data.ctypes.data % _ALIGNMENT:  # a small entry, which was read and not mapped
            room = np.empty(data.size + _ALIGNMENT, np.uint8)
            aligned = room[-room.ctypes.data % _ALIGNMENT :][: data.size]
            aligned[:], data = data, aligned
        return Tensor(data.view(types[0].dtype).reshape(types[0].shape))
