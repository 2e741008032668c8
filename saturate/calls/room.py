"""The memory for lists whose length has no bound before the program runs."""

from __future__ import annotations

from collections.abc import Iterable

from saturate.calls.guards import Read

FULL = "a list outgrew its buffer"

# Memory that is never written costs next to nothing, so the steps can be large.
_FIRST, _FACTOR, _MOST = 1 << 20, 8, 1 << 38


class Room:
    """The size of each such list's buffer, which a program reads as a hidden argument."""

    def __init__(self) -> None:
        self.nbytes = _FIRST


def rooms(reads: Iterable[Read]) -> list[Room]:
    return [read.key for read in reads if type(read.key) is Room]


def enlarged(reads: Iterable[Read], error: BaseException) -> bool:
    """Make more room if the call stopped for lack of it. It can then be made again."""
    full = getattr(error, "cause", None) == FULL
    found = [room for room in rooms(reads) if room.nbytes < _MOST] if full else []
    for room in found:
        room.nbytes *= _FACTOR
    return bool(found)
