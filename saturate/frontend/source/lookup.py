"""Finds the source of a code object, and gives the code with its control flow rewritten."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import linecache
import opcode
import types
from collections.abc import Iterator
from typing import Any

from saturate.frontend.source.texts import MESSAGES
from saturate.ir.errors import Source, UnsupportedError

_FUTURE = __future__.annotations.compiler_flag
_CONTROL = {
    *opcode.hasjrel,
    *(opcode.opmap[name] for name in ("IS_OP", "UNARY_NOT", "PUSH_EXC_INFO", "RAISE_VARARGS")),
    *(number for name, number in opcode.opmap.items() if name.startswith("FORMAT_")),
    *(opcode.opmap[name] for name in ("BUILD_LIST", "CONTAINS_OP")),
}


def _inner(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _inner(constant)


def _uses(code: types.CodeType, opcodes: set[int]) -> bool:
    return any(not opcodes.isdisjoint(c.co_code[::2]) for c in (code, *_inner(code)))


@functools.lru_cache(maxsize=1 << 10)
def assigned_globals(code: types.CodeType) -> list[str]:
    changing = {opcode.opmap["STORE_GLOBAL"], opcode.opmap["DELETE_GLOBAL"]}
    parts = (code, *_inner(code)) if _uses(code, changing) else ()
    return [s.argval for part in parts for s in dis.get_instructions(part) if s.opcode in changing]


def tests_for_none(code: types.CodeType) -> bool:
    tests = {number for name, number in opcode.opmap.items() if name.endswith("_NONE")}
    return _uses(code, {*tests, opcode.opmap["IS_OP"]})


def _looks_up(code: types.CodeType) -> bool:
    """Whether it has a subscript that may index a list with data."""
    for part in code, *_inner(code):
        steps = list(dis.get_instructions(part))
        for before, step in zip(steps, steps[1:], strict=False):
            subscript = step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"
            if subscript and before.opname not in ("LOAD_CONST", "LOAD_SMALL_INT", "BUILD_SLICE"):
                return True
    return False


def _needs_source(code: types.CodeType) -> str | None:
    """What the code does that would go wrong on stand-ins, unless it is rewritten."""
    if code.co_qualname.startswith("__create_fn__"):  # a dataclass compares only its classes
        return None
    for part in code, *_inner(code):
        steps = list(dis.get_instructions(part))
        for before, step in zip(steps, steps[1:], strict=False):
            if step.opname == "CHECK_EXC_MATCH":
                return "`except`"
            if step.opname == "IS_OP" and (before.opname, before.argval) != ("LOAD_CONST", None):
                return "`is`"
    return None


def _compiled(statements: list[ast.stmt], like: types.CodeType) -> types.CodeType:
    module = ast.fix_missing_locations(ast.Module(statements, []))
    return compile(module, like.co_filename, "exec", like.co_flags & _FUTURE, dont_inherit=True)


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=1 << 10)
def _definition(code: types.CodeType, file: str, text: str) -> tuple[Any, str | None] | None:
    """The node that compiles to this very code, and the name of the class that it is in.

    A file may have been edited since it was imported, so its text alone proves nothing.
    """
    module = _parsed(text)
    body = module.body if module else []
    for top in body:
        first = min(n.lineno for n in (top, *getattr(top, "decorator_list", ())))
        if not first <= code.co_firstlineno <= (top.end_lineno or first):
            continue
        # Imports change how calls are compiled. A notebook compiles each statement alone.
        imports = [
            n for n in body if n is not top and not isinstance(n, ast.FunctionDef | ast.ClassDef)
        ]
        if any(
            code in _inner(_compiled(statements, code)) for statements in ([*imports, top], [top])
        ):
            found = list(_candidates(top, code, None))
            return min(found, key=lambda pair: _extent(pair[0])) if found else None
    return None


def _extent(node: Any) -> tuple[int, int]:
    return -node.lineno, -node.col_offset


def _candidates(
    node: Any, code: types.CodeType, owner: str | None
) -> Iterator[tuple[Any, str | None]]:
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        first = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
        named = (getattr(node, "name", "<lambda>"), first) == (code.co_name, code.co_firstlineno)
        if named and (isinstance(node, ast.FunctionDef) or _spans(node.body, code)):
            yield node, owner
    for child in ast.iter_child_nodes(node):
        yield from _candidates(child, code, node.name if isinstance(node, ast.ClassDef) else owner)


def _spans(body: Any, code: types.CodeType) -> bool:
    """Whether a lambda's body is where the code's instructions come from."""
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and d]
    inside = [start <= low and high <= end for low, high in places]
    # Some versions of Python place the return at the lambda itself.
    return any(inside) and all(
        ok or (low < start and high == end) for ok, (low, high) in zip(inside, places, strict=True)
    )


def definition(code: types.CodeType, globals: dict[str, Any]) -> tuple[Any, str | None] | None:
    """The node of a function's code and the name of its class, if its source is to be had."""
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, globals))
        if found := _definition(code, code.co_filename, text):
            return found
        linecache.checkcache(code.co_filename)
    return None


def rewritten(code: types.CodeType, globals: dict[str, Any]) -> types.CodeType:
    """The code itself, if there is nothing to rewrite or its source is not to be had."""
    needed = _uses(code, _CONTROL) or _sends_messages(code) or _looks_up(code)
    if "__saturate__" in code.co_names or not needed:
        return code
    if (found := definition(code, globals)) and (made := _rewritten(code, *found)):
        return made
    if form := _needs_source(code):
        place = Source(code.co_filename, code.co_firstlineno)
        raise UnsupportedError(
            f"{form} compiles only in a function whose source is in a file", place
        )
    return code


def _sends_messages(code: types.CodeType) -> bool:
    return any(not MESSAGES.isdisjoint(part.co_names) for part in (code, *_inner(code)))


@functools.lru_cache(maxsize=1 << 10)
def _rewritten(code: types.CodeType, node: Any, owner: str | None) -> types.CodeType | None:
    from saturate.frontend.source.desugar import rewrite

    try:
        return compiled_like(code, rewrite(node), owner)
    except (RecursionError, SyntaxError):
        return None


def compiled_like(
    code: types.CodeType, function: ast.stmt, owner: str | None, *more: str
) -> types.CodeType | None:
    """The code of a function that stands where `code` does, with `more` free variables."""
    from saturate.frontend.source.desugar import define

    statement: Any = define("_saturate_scope", [function], *code.co_freevars, *more)
    if owner:  # for private names to be mangled as they were
        outer: Any = ast.parse("class C: pass").body[0]
        outer.name, outer.body, statement = owner, [statement], outer
    made = list(_inner(_compiled([statement], code)))[2 if owner else 1]
    return _renamed(made, code) if set(made.co_freevars) <= {*code.co_freevars, *more} else None


def _renamed(code: types.CodeType, like: types.CodeType) -> types.CodeType:
    """With the blocks named after their function, as tracebacks should show them."""
    constants = tuple(
        _renamed(c, like) if isinstance(c, types.CodeType) else c for c in code.co_consts
    )
    if not code.co_name.startswith("_saturate"):
        return code.replace(co_consts=constants)
    return code.replace(co_consts=constants, co_name=like.co_name, co_qualname=like.co_qualname)
