"""What attributes hold: nested lists of plain data, records, and references to operands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T", bound=type)


@dataclass(frozen=True)
class Operand:
    """In a composite op's attributes, stands for one of its operands."""

    position: int
    weak: bool = False


def map_lists(fn: Callable[[Any], Any], tree: Any) -> Any:
    return tuple(map_lists(fn, x) for x in tree) if type(tree) in (list, tuple) else fn(tree)


def list_items(tree: Any) -> list[Any]:
    return [x for item in tree for x in list_items(item)] if type(tree) in (list, tuple) else [tree]


RECORDS: dict[str, type] = {}


def record(cls: T) -> T:
    """Let a frozen dataclass or named tuple stand in attributes and in `Op.distribution`.

    Its text is `Name(field=value, ...)`. Older texts stay readable if new fields have defaults.
    """
    RECORDS[cls.__name__] = cls
    return cls
