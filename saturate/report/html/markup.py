"""Builds HTML in which every string is text, unless it was built here."""

from __future__ import annotations

import html
from collections.abc import Iterable

from saturate.report.units import printable

COLOURS = 8  # the classes c0, c1... of the style sheet


class Markup(str):
    __slots__ = ()


def _escaped(text: object) -> str:
    text = f"{text:.1f}" if isinstance(text, float) else str(text)
    return html.escape("\n".join(map(printable, text.split("\n"))))


def joined(children: Iterable[object]) -> Markup:
    return Markup("".join(x if isinstance(x, Markup) else _escaped(x) for x in children))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. In an attribute's name `_` is `-`, or nothing at the end; None leaves it out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{joined(children)}</{name}>")


def colour(kernel: int) -> str:
    return f"c{(kernel - 1) % COLOURS}"
