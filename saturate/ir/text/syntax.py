"""What the printer and the parser agree on: the version and the reserved words."""

from __future__ import annotations

import re

from saturate.ir.types import DTYPES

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
