"""Where a copy stands for an object, what could tell the two apart is refused.

The items of a list of run-time length are stored as numbers, so each read of one makes a copy.
"""

from __future__ import annotations

import gc
import types
from collections.abc import Iterable, Iterator
from typing import Any

from saturate.frontend.control import sharing
from saturate.frontend.control.originals import Originals
from saturate.frontend.control.rows import Rows
from saturate.frontend.control.snapshot import Globals, place_of
from saturate.frontend.state.proxies import Proxy
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array


def _is_stored(x: Any) -> bool:
    return type(x) is Rows and not x.is_plain


def _sources(originals: Originals) -> set[Originals]:
    """These originals, and those that they are copies of in turn."""
    copies, found, left = recording().aliases.copies, set[Originals](), [originals]
    while left:
        if (x := left.pop()) not in found:
            found.add(x)
            left += [*x.inner, *(copies[key] for key in x.containers if key in copies)]
    return found


def check_results(returned: Any) -> None:
    """Refuse results in which the caller could tell two objects from one."""
    sharing.check_unchanged()
    trace = recording()
    roots, copies = [returned, *trace.outliving], trace.aliases.copies
    if trace.aliases and trace.aliases.any_two_among(sharing.reached(list(roots))):
        raise refusal("a result may be the same container as another, depending on data")
    found = sharing.reached(roots, lambda x: _is_stored(x) or id(place_of(x)) in copies)
    places = {id(place_of(x)) for x in found.values()}
    groups: list[tuple[Originals, tuple[Any, ...], Rows | None]]
    groups = [(copies[key], (), None) for key in places if key in copies]
    for rows in filter(_is_stored, found.values()):
        rows.described()
        groups.append((rows.originals, rows.head, rows))
    seen: set[Any] = places - copies.keys()
    arrays = [x for x in found.values() if type(x) is Array]
    for originals, head, items in groups:
        last, fresh, _ = trace.trails.get(items, (None, (), 0))
        known = {*map(id, (last, *fresh))}
        others = {m for x in arrays if id(x) not in known for m in x.storage.aliases()}
        sources = _sources(originals)
        held: set[Any] = {key for x in sources for key in x.containers}
        repeated = {kind for x in sources for kind in x.repeated} if items else set()
        if originals.memory.twins is not None:  # it has held arrays
            held |= originals.memory.aliases()
        # The first items are given back as the objects that they were.
        held -= {x.storage if type(x) is Array else id(place_of(x)) for x in head}
        if held & (seen | others) or repeated:
            raise refusal("an item of a list of run-time length may also be another result")
        seen |= held


def _parts(iterator: Any) -> Iterable[Any]:
    if type(iterator) is types.GeneratorType:
        return iterator.gi_frame.f_locals.values() if iterator.gi_frame else ()
    parts = gc.get_referents(iterator)
    return [y for x in parts for y in (x if type(x) is tuple else [x]) if not isinstance(y, type)]


def _nested(iterator: Any) -> Iterator[Any]:
    yield iterator
    if not issubclass(type(iterator), Proxy):
        for part in _parts(iterator):
            if hasattr(type(part), "__next__"):
                yield from _nested(part)


def may_run_on(iterator: Any) -> bool:
    """Whether nothing could show that items were taken from an iterator after its loop was left."""
    nested, named = list(_nested(iterator)), sharing.reached(sharing.named())
    frames = (x.gi_frame for x in nested if type(x) is types.GeneratorType)
    return not (
        any(id(x) in named or issubclass(type(x), Proxy) for x in nested)
        or any(frame and type(frame.f_globals) is Globals for frame in frames)
        or any(callable(part) for x in nested for part in _parts(x))
    )
