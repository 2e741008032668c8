"""Quantities and places, written for a reader."""

import os
from collections.abc import Mapping, Sequence
from typing import Any


def _scaled(value: float, units: Sequence[str]) -> str:
    """Three digits, in the first of these units, each a thousand times the last, that fits."""
    for unit in units:
        if value < 999.5 or unit is units[-1]:
            break
        value /= 1000
    digits = 0 if value >= 99.95 or unit is units[0] else 1 if value >= 9.995 else 2
    return f"{value:.{digits}f} {unit}".rstrip()


def seconds(value: float) -> str:
    return _scaled(value * 1e9, ("ns", "us", "ms", "s"))


def size(nbytes: float) -> str:
    return _scaled(nbytes, ("B", "kB", "MB", "GB", "TB", "PB"))


def count(value: float) -> str:
    return _scaled(value, ("", "k", "M", "G", "T", "P"))


def ratio(before: float, after: float) -> str:
    """How `after` compares, as a time."""
    if not before or not after or 0.95 < before / after < 1.05:
        return "about the same"
    factor = max(before / after, after / before)
    return f"{factor:,.{int(factor < 100)}f}x {'faster' if after < before else 'slower'}"


def plural(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def place(source: Mapping[str, Any] | None) -> str:
    """A line of a file, or a node of a model."""
    if not source:
        return ""
    if not source["line"]:
        return source["file"]
    return f"{os.path.basename(source['file'])}:{source['line']}"


def printable(text: str) -> str:
    """With escapes for the characters that a terminal would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
