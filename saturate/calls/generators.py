"""The state of a random generator as an array of words, and where it lies in the real object.

A program draws from a copy of the state. Its last step stores the new state in the generator, but
only if that still has the old one. Otherwise another thread has drawn meanwhile, and the call gives
way. So no number is given out twice, and a call that fails has drawn nothing.
"""

from __future__ import annotations

import ctypes
import functools
import random
from typing import Any, NamedTuple

import numpy as np

from saturate.ir.types import Type

# A state starts with its own address, that of the generator and that of its `layout`. In a copy
# the first is wrong, and so a program that is run on a copy leaves the generator alone.
HEADER = 24

PYTHON, NORMAL, PYTHON_NORMAL = "Random", "RandomState.gauss", "Random.gauss"
BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "SFC64", "Philox")

# Flags of a layout
LOCKED, GAUSS_NEXT = 1, 2


class StateField(NamedTuple):
    name: str
    at: int  # in bytes, after the header
    width: int
    length: int = 0  # 0 for a number


_HALF = StateField("has_uint32", 0, 4), StateField("uinteger", 4, 4)
_TWISTER = StateField("pos", 0, 4), StateField("key", 8, 4, 624)
_PCG = *_HALF, StateField("state", 8, 16), StateField("inc", 24, 16)
_CACHED = StateField("has_gauss", 0, 4), StateField("gauss", 8, 8)
RESEEDED = HEADER + 4  # where a twister's state notes that `seed` was called
SHARED_WITH_THE_RUNTIME = "LOCKED", "GAUSS_NEXT", "RESEEDED"

_FIELDS = {
    "MT19937": _TWISTER,
    PYTHON: _TWISTER,
    "PCG64": _PCG,
    "PCG64DXSM": _PCG,
    "SFC64": (*_HALF, StateField("state", 8, 8, 4)),
    "Philox": (
        *_HALF,
        StateField("buffer_pos", 8, 4),
        StateField("buffer", 16, 8, 4),
        StateField("counter", 48, 8, 4),
        StateField("key", 80, 8, 2),
    ),
    NORMAL: _CACHED,
    PYTHON_NORMAL: _CACHED,
}
SOURCES = frozenset(_FIELDS)


def field_at(source: str, name: str) -> int:
    return HEADER + next(field.at for field in _FIELDS[source] if field.name == name)


def _bytes(field: StateField) -> int:
    return field.width * (field.length or 1)


def state_type(source: str) -> Type:
    last = _FIELDS[source][-1]
    return Type(np.dtype(np.uint64), ((HEADER + last.at + _bytes(last)) // 8,))


def _get(source: str, owner: Any) -> dict[str, Any]:
    if source == PYTHON:
        *key, position = random.Random.getstate(owner)[1]
        return {"key": key, "pos": position}
    if source == PYTHON_NORMAL:
        return {"has_gauss": owner.gauss_next is not None, "gauss": owner.gauss_next or 0.0}
    state = owner.get_state(legacy=False) if source == NORMAL else owner.state
    return state | state["state"]


def _set(source: str, owner: Any, values: dict[str, Any]) -> None:
    if source == PYTHON:
        owner.setstate((3, (*values["key"].tolist(), values["pos"]), owner.gauss_next))
    elif source == PYTHON_NORMAL:
        owner.gauss_next = values["gauss"] if values["has_gauss"] else None
    elif source == NORMAL:
        owner.set_state(owner.get_state(legacy=False) | values)
    else:
        owner.state = values | {"bit_generator": source, "state": values}


def saved(source: str, owner: Any) -> np.ndarray:
    """The state that an object has now."""
    words, values = np.zeros(*state_type(source)[::-1]), _get(source, owner)
    for field in _FIELDS[source]:
        value = values[field.name]
        if field.length or field.name == "gauss":
            data = np.asarray(value, f"u{field.width}" if field.length else float).tobytes()
        else:
            data = (int(value) % (1 << 8 * field.width)).to_bytes(field.width, "little")
        words.view(np.uint8)[HEADER + field.at :][: len(data)] = np.frombuffer(data, np.uint8)
    return words


def restore(source: str, owner: Any, words: np.ndarray) -> None:
    values: dict[str, Any] = {}
    for field in _FIELDS[source]:
        data = words.tobytes()[HEADER + field.at :][: _bytes(field)]
        if field.length:
            values[field.name] = np.frombuffer(data, f"u{field.width}").copy()
        elif field.name == "gauss":
            values[field.name] = np.frombuffer(data, float).item()
        else:
            values[field.name] = int.from_bytes(data, "little", signed=field.name.endswith("pos"))
    _set(source, owner, values)


def made(source: str) -> Any:
    """A new object that has this kind of state."""
    if source in (PYTHON, PYTHON_NORMAL):
        return random.Random(0)
    return np.random.RandomState(0) if source == NORMAL else getattr(np.random, source)(0)


@functools.cache
def layout(source: str) -> np.ndarray | None:
    """Flags; the number of fields; the place of the seed sequence that seeding clears, or 0; and
    for each field its place in the words, its place in the object and its bytes.

    The fields are found by giving them telltale values. None if one is not there exactly once.
    """
    if source == PYTHON_NORMAL:
        return np.array([GAUSS_NEXT, 0, 0])
    owner, words = made(source), np.zeros(*state_type(source)[::-1])
    words[:] = np.frombuffer(random.Random(1).randbytes(words.nbytes), np.uint64)
    spans = []  # a compiler without 128-bit integers may order their halves in either way
    for field in _FIELDS[source]:
        at = HEADER + field.at
        spans += [(at, 8), (at + 8, 8)] if field.width == 16 else [(at, _bytes(field))]
    spots: dict[tuple[int, int], set[int]] = {}
    for position in 2, 3:  # a position must be in range, so one value would not tell it apart
        for field in _FIELDS[source]:
            if field.name.endswith("pos"):
                words.view(np.uint32)[(HEADER + field.at) // 4] = position
        restore(source, owner, words)
        memory = ctypes.string_at(id(owner), type(owner).__basicsize__)
        for start, size in spans:
            data = words.tobytes()[start:][:size]
            found = {at for at in range(0, len(memory), 4) if memory.startswith(data, at)}
            spots[start, size] = found & spots.get((start, size), found)
    if any(len(found) != 1 for found in spots.values()):
        return None
    places = [n for (start, size), found in spots.items() for n in (start, *found, size)]
    seed_at = 0
    if source == "MT19937":
        seed_at = memory.find(id(owner.seed_seq).to_bytes(8, "little"))
    flags = LOCKED * (source in BIT_GENERATORS)
    return np.array([flags, len(places) // 3, seed_at, *places]) if seed_at >= 0 else None


def attach(words: np.ndarray, source: str, owner: Any) -> None:
    """Have the program that is run on this very array leave its final state in `owner`."""
    places = layout(source)
    assert places is not None
    words[: HEADER // 8] = words.ctypes.data, id(owner), places.ctypes.data
