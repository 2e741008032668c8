"""What the printer and the parser agree on: the version, reserved words and records."""

from __future__ import annotations

import re
from typing import TypeVar

from saturate.ir.types import DTYPES

T = TypeVar("T", bound=type)

VERSION = 2
WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# Reserved words match in any letter case. A name that is spelled like one is quoted or relabelled.
LITERALS = {"true": True, "false": False, "none": None, "ellipsis": ...}
STATEMENTS = {"assume", "on", "region", "return"}
RESERVED = {
    *DTYPES,
    *LITERALS,
    *STATEMENTS,
    *("axis", "bits", "complex", "floor", "inf", "max", "min", "nan", "operand", "symbol"),
    *("tuple", "weak"),
}

RECORDS: dict[str, type] = {}


def record(cls: T) -> T:
    """Let a frozen dataclass or named tuple stand in attributes and in `Op.distribution`.

    Its text is `Name(field=value, ...)`. Older texts stay readable if new fields have defaults.
    """
    RECORDS[cls.__name__] = cls
    return cls
