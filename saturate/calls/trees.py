"""Nested tuples, lists and dicts, taken apart and put together again."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple


class Parts(NamedTuple):
    """`make(items)` gives an equal container. Those with equal `form` differ only in items."""

    form: Hashable
    items: list[Any]
    make: Callable[[list[Any]], Any]


def _keyed(make: Callable[..., Any], keys: tuple[Any, ...], items: list[Any]) -> Any:
    return make(dict(zip(keys, items, strict=True)))


def keyed(make: Callable[..., Any], entries: dict[Any, Any], form: Hashable) -> Parts:
    """The parts of what `make(entries)` gives."""
    keys = tuple(entries)
    return Parts((form, keys), list(entries.values()), functools.partial(_keyed, make, keys))


def _namespace(entries: dict[str, Any]) -> types.SimpleNamespace:
    return types.SimpleNamespace(**entries)


def _slice(items: list[Any]) -> slice:
    return slice(*items)


def parts(x: Any) -> Parts | None:
    kind: Any = type(x)
    if kind is tuple or kind is list:
        return Parts((kind, len(x)), list(x), kind)
    if kind is dict or kind is collections.OrderedDict:
        return keyed(kind, x, kind)
    if kind is collections.defaultdict:
        return keyed(functools.partial(kind, x.default_factory), x, kind)
    if kind is slice:
        return Parts(kind, [x.start, x.stop, x.step], _slice)
    if kind is types.SimpleNamespace:
        return keyed(_namespace, vars(x), kind)
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return Parts(kind, list(x), kind._make)
    return None


def map_leaves(fn: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) is tuple:
        return tuple([map_leaves(fn, item) for item in tree])
    found = parts(tree)
    return fn(tree) if found is None else found.make([map_leaves(fn, x) for x in found.items])


def leaves(tree: Any) -> Iterator[Any]:
    found = parts(tree)
    if found is None:
        yield tree
    else:
        for item in found.items:
            yield from leaves(item)
