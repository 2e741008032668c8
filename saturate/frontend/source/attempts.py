"""`try: L = cholesky(A) ... except LinAlgError:` asks whether a matrix is definite: a branch."""

from __future__ import annotations

import ast
import copy

from saturate.frontend.source.jumps import assign, load

# By these names a routine is likely to be called. What is really called is looked at later.
_ASKED = {"cholesky", "inv", "solve"}


def _question(node: ast.Try) -> ast.Call | None:
    """The call that a `try` starts with, if its one handler can run without an exception."""
    if len(node.handlers) != 1 or node.finalbody:
        return None
    first, (handler,) = node.body[0], node.handlers
    call = first.value if isinstance(first, ast.Assign | ast.Expr | ast.Return) else None
    if not isinstance(call, ast.Call) or handler.name:
        return None
    if getattr(call.func, "id", getattr(call.func, "attr", "")) not in _ASKED:
        return None
    named = ast.walk(handler.type) if handler.type else ()
    plain = all(isinstance(x, ast.Name | ast.Attribute | ast.Tuple | ast.Load) for x in named)
    nested = (ast.Raise, ast.Try, ast.FunctionDef, ast.Lambda, ast.ClassDef)
    return call if plain and not any(isinstance(x, nested) for x in ast.walk(handler)) else None


class _Questions(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node

    visit_ClassDef = visit_Lambda = visit_FunctionDef  # type: ignore[assignment]

    def visit_Try(self, node: ast.Try) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        if not (call := _question(node)):
            return node
        (handler,) = node.handlers
        failed, found = (f"_saturate_{x}{node.lineno}" for x in ("failed", "found"))
        flow = ast.Attribute(load("__saturate__"), "flagging", ast.Load())
        classes = copy.deepcopy(handler.type) or ast.Constant(None)
        flagged = ast.Call(ast.Call(flow, [call.func, classes], []), call.args, call.keywords)
        both = ast.Tuple([ast.Name(name, ast.Store()) for name in (failed, found)], ast.Store())
        asks = ast.copy_location(ast.Assign([both], ast.copy_location(flagged, call)), call)
        notes = ast.ExceptHandler(copy.deepcopy(handler.type), None, [assign(failed, True, node)])
        node.body[0].value = ast.copy_location(load(found), call)  # type: ignore[attr-defined]
        choice = ast.If(load(failed), copy.deepcopy(handler.body), [node])
        steps = ast.Try([asks], [notes], [], []), choice
        return [ast.fix_missing_locations(ast.copy_location(step, node)) for step in steps]


def with_questions_as_branches(function: ast.FunctionDef) -> None:
    _Questions().generic_visit(function)
