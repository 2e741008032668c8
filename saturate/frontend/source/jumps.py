"""Rewrites `break`, `continue` and `return` as flags, which may then depend on data."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from saturate.frontend.source.liveness import SCOPES

RESULT, RETURNED = "_saturate_result", "_saturate_returned"
BROKE, CONTINUED = "_saturate_broke", "_saturate_continued"


class _Loop(NamedTuple):
    stop: str  # no further trip starts
    skip: str  # the rest of this trip is skipped


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: Any, at: ast.AST) -> ast.stmt:
    value = value if isinstance(value, ast.expr) else ast.Constant(value)
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), at)


def _jumps(nodes: Sequence[ast.AST], kinds: tuple[type, ...]) -> bool:
    """Whether one of these jumps leaves the nodes."""
    for node in nodes:
        if isinstance(node, kinds):
            return True
        if isinstance(node, ast.For | ast.While):
            outward = tuple(kind for kind in kinds if kind is ast.Return)
            if _jumps(node.body, outward) or _jumps(node.orelse, kinds):
                return True
        elif not isinstance(node, (*SCOPES, ast.expr)) and _jumps(
            list(ast.iter_child_nodes(node)), kinds
        ):
            return True
    return False


def _may_jump(*nodes: ast.AST) -> bool:
    return _jumps(nodes, (ast.Break, ast.Continue, ast.Return))


def _ends(body: Sequence[ast.stmt]) -> bool:
    """Whether control never runs off the end of a block."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _ends(last.body) and _ends(last.orelse)
    return isinstance(last, ast.Break | ast.Continue | ast.Return | ast.Raise)


def _unless(flag: str, body: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
    test = ast.UnaryOp(ast.Not(), load(flag))
    return [ast.copy_location(ast.If(test, body, []), at)] if body else []


def _block(body: Sequence[ast.stmt], loops: tuple[_Loop, ...]) -> list[ast.stmt]:
    done: list[ast.stmt] = []
    for at, node in enumerate(body):
        rest = list(body[at + 1 :])
        if isinstance(node, ast.If) and _may_jump(node) and _ends(node.body) != _ends(node.orelse):
            # What follows belongs to the arm that gets there.
            (node.orelse if _ends(node.body) else node.body).extend(rest)
            rest = []
        jumps, ends = _may_jump(node), _ends([node])
        done += _statement(node, loops)
        if ends or not rest:
            return done
        if jumps:
            return done + _unless(
                loops[-1].skip if loops else RETURNED, _block(rest, loops), rest[0]
            )
    return done


def _statement(node: Any, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
    if isinstance(node, ast.Return):
        flags = [RETURNED, *(flag for loop in loops for flag in loop)]
        return [assign(RESULT, node.value, node), *(assign(flag, True, node) for flag in flags)]
    if isinstance(node, ast.Break | ast.Continue):
        flags = [*loops[-1]] if isinstance(node, ast.Break) else [loops[-1].skip]
        return [assign(flag, True, node) for flag in flags]
    if isinstance(node, ast.Assert):
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        test = ast.BoolOp(ast.And(), [load("__debug__"), ast.UnaryOp(ast.Not(), node.test)])
        return [
            ast.copy_location(ast.If(test, [ast.copy_location(ast.Raise(error), node)], []), node)
        ]
    if isinstance(node, ast.AnnAssign):
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return [ast.copy_location(plain, node)]
    if isinstance(node, ast.For | ast.While):
        return _loop(node, loops)
    if type(node) in SCOPES:
        return [node]
    guarded = isinstance(node, ast.Try) and _may_jump(*node.body)
    for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if hasattr(part, name):
                setattr(part, name, _block(getattr(part, name), loops))
    if guarded:
        node.orelse = _unless(loops[-1].skip if loops else RETURNED, node.orelse, node)
    return [node]


def _loop(node: Any, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
    place = f"{node.lineno}_{node.col_offset}"
    only_returns = _jumps(node.body, (ast.Return,)) and not _jumps(node.body, (ast.Break,))
    stop = RETURNED if only_returns and not loops else f"_saturate_stop_{place}"
    own = _Loop(stop, f"_saturate_skip_{place}")
    stops, skips = _jumps(node.body, (ast.Break, ast.Return)), _may_jump(*node.body)
    node.body = [assign(own.skip, False, node)] * skips + _block(node.body, (*loops, own))
    after, node.orelse, node.stop = _block(node.orelse, loops), [], own.stop if stops else None
    if not stops:
        return [node, *after]
    return [assign(own.stop, False, node), node, *_unless(own.stop, after, node)]


def without_jumps(function: ast.FunctionDef) -> list[ast.stmt]:
    """The function's body, with one `return` at its end. A loop that can be left has a `stop`."""
    body = list(function.body)
    last = body[-1]
    forever = (
        isinstance(last, ast.While) and isinstance(last.test, ast.Constant) and last.test.value
    )
    if not _ends(body) and not (forever and not _jumps(last.body, (ast.Break,))):  # type: ignore[attr-defined]
        body.append(ast.copy_location(ast.Return(None), last))
    end = ast.copy_location(ast.Return(load(RESULT)), last)
    return [assign(RETURNED, False, function), *_block(body, ()), end]


def leaves_by(body: Sequence[ast.stmt], kind: type[ast.stmt]) -> bool:
    """Whether a jump of this kind can leave the statements."""
    return _jumps(body, (kind,))


def flags_for_jumps(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Some of a function's statements, which set flags in place of the jumps that leave them."""
    looped = _jumps(body, (ast.Break, ast.Continue))
    start = [assign(flag, False, body[0]) for flag in (RETURNED, BROKE, CONTINUED)]
    return [*start, *_block(body, (_Loop(BROKE, CONTINUED),) if looped else ())]
