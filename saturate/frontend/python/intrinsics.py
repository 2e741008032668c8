"""All that rewritten code finds under the name `__saturate__`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from saturate.calls.guards import MISSING
from saturate.frontend.control import flow
from saturate.frontend.control.comparing import comparable
from saturate.frontend.control.comprehensions import comprehension, gathered, listed
from saturate.frontend.control.lists import growable
from saturate.frontend.control.nullable import is_none, is_not_none, opened
from saturate.frontend.control.sequences import positions
from saturate.frontend.control.sharing import changing
from saturate.frontend.control.snapshot import variables
from saturate.frontend.control.tables import contains, indexable
from saturate.frontend.effects.progress import watched
from saturate.frontend.effects.text import formatted, joined, modulo, text_later, text_now
from saturate.frontend.state.recording import recording

__all__ = ["formatted", "joined", "modulo", "text_later", "text_now"]
__all__ += ["comprehension", "contains", "gathered", "growable", "indexable", "is_none"]
__all__ += ["changing", "is_not_none", "comparable", "listed", "opened", "positions"]


def __getattr__(name: str) -> Any:
    return getattr(flow, name)


def reached(statement: int) -> None:
    """A piece has come to another of its statements."""
    trace = recording()
    if trace.refusal:  # the statement before has caught it
        raise trace.refusal
    trace.statement = statement


def values_of(closure: Callable[[], Any], names: Sequence[str | None]) -> list[Any]:
    """The variables that a piece gives back. They may be unbound."""
    slots = variables(closure)
    mangled = {"__" + name.rpartition("__")[2]: slot for name, slot in slots.items()}
    return [(slots.get(name) or mangled[name]).get() if name else MISSING for name in names]


def with_bar(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What a `for` runs over, where its text names tqdm."""
    messages = recording().environment.messages  # type: ignore[attr-defined]
    items, bar = watched(messages, fn, args, kwargs)
    messages.bars.append(bar)
    return items


def close_bar() -> None:
    """After that loop."""
    if bar := recording().environment.messages.bars.pop():  # type: ignore[attr-defined]
        bar.close()
