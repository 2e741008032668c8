"""What a user may choose about one compilation."""

from dataclasses import dataclass
from typing import Any

NUMERICS_MODES = ("strict", "safe", "fast")


@dataclass(frozen=True)
class Options:
    numerics: str = "safe"
    threads: int | None = None  # None: all that the process may use
    rules: tuple[Any, ...] = ()  # the user's own, beside ours
    budget: Any = None
    disabled: frozenset[str] = frozenset()  # the names of rules to leave out
    undoable: bool = False  # the call changes objects too, so Ctrl-C must undo its array writes
