"""What the Python around a piece may do with its arrays, as far as the text tells."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence

from saturate.frontend.source.texts import called_name

_READERS = "print", "append", "plot", "show", "info", "debug", "save", "savetxt"
_WRITERS = "fill", "sort", "put", "copyto", "at", "shuffle"
_VIEW_OR_COPY = {"ravel", "reshape", "ascontiguousarray", "asfortranarray", "require"}
_SHOWING_ORDER = {"strides", "flags", "nditer", "as_strided"}


def _may_write(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):  # called for its effect
        return isinstance(node.value, ast.Call) and called_name(node.value) not in _READERS
    if isinstance(node, ast.Call):
        owner = getattr(node.func, "value", node.func)
        unknown = getattr(owner, "id", "") == "self" or owner is node.func
        return called_name(node) in _WRITERS or (unknown and called_name(node) not in dir(builtins))
    stored = isinstance(node, ast.Subscript) and type(node.ctx) is ast.Store
    return stored or isinstance(node, ast.AugAssign) or getattr(node, "arg", "") == "out"


def _flattens_as_stored(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or called_name(node) not in ("ravel", "flatten", "reshape"):
        return False
    given = (*node.args, *(keyword.value for keyword in node.keywords))
    return any(getattr(x, "value", None) in ("K", "A") for x in given)


def shows_order(statements: Sequence[ast.stmt]) -> bool:
    """Whether it may matter where an array has gaps, or how its axes lie in memory."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    names = {getattr(node, "attr", None) for node in nodes}
    if names & _SHOWING_ORDER or any(map(_flattens_as_stored, nodes)):
        return True
    return bool(names & _VIEW_OR_COPY) and any(map(_may_write, nodes))
