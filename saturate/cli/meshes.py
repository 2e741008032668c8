"""Meshes and placements, as they are written on a command line."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from saturate.ir.distributed.mesh import Mesh, Partial, Replicate, Shard
from saturate.ir.errors import Error
from saturate.ir.program import Program


def parse_mesh(text: str) -> Mesh:
    if not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9}){0,7}", shape := "".join(text.lower().split())):
        raise Error(f"--mesh takes a shape such as 4 or 8x32, not {text!r}")
    return Mesh([int(n) for n in shape.split("x")])


def _placement(text: str) -> Any:
    if not (found := re.fullmatch(r"r|s(-?[0-9]{1,2})|p([a-z]*)", text.strip().lower())):
        raise Error(f"a placement is S0, S1... (shard an axis), R or P (partial), not {text!r}")
    if found[1]:
        return Shard(int(found[1]))
    return Replicate() if found[2] is None else Partial(found[2] or "sum")


def parse_placements(texts: Sequence[str], program: Program) -> list[Any]:
    """For each input its placements, or None where the plan is to choose them."""
    names = [var.name or str(at) for at, var in enumerate(program.inputs)]
    found: list[Any] = [None] * len(names)
    for text in texts:
        name, _, placements = map(str.strip, text.rpartition("="))
        if name not in names:
            raise Error(f"--place takes NAME=S0,R for one of {', '.join(names)}; not {text!r}")
        found[names.index(name)] = [_placement(item) for item in placements.split(",")]
    return found
