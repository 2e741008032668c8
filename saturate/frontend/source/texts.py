"""Rewrites the formatting of text, so that it can wait until the program runs."""

from __future__ import annotations

import ast

# The names of the functions that take a message. Another function of such a name comes to no harm.
MESSAGES = frozenset({"print", "warn", "debug", "info", "warning", "error", "critical"})
_FORMATTING = ("str", "repr", "format", "round", "join")


def _later(function: ast.expr, *args: ast.expr, wait: bool = True) -> ast.Call:
    return ast.Call(_ours("text_later" if wait else "text_now"), [function, *args], [])


def _ours(name: str) -> ast.expr:
    return ast.Attribute(ast.Name("__saturate__", ast.Load()), name, ast.Load())


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "id", getattr(call.func, "attr", ""))


class Texts(ast.NodeTransformer):
    """In a message all formatting waits. Elsewhere only an f-string does, if it needs data."""

    def __init__(self) -> None:
        self.in_message = False

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        parts = node.value, ast.Constant(node.conversion), node.format_spec or ast.Constant("")
        return ast.copy_location(_later(_ours("formatted"), *parts, wait=self.in_message), node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        self.generic_visit(node)
        return ast.copy_location(_later(_ours("joined"), *node.values), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not (self.in_message and isinstance(node.op, ast.Mod)):
            return node
        return ast.copy_location(_later(_ours("modulo"), node.left, node.right), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        outer, name = self.in_message, called_name(node)
        self.in_message = name in MESSAGES or (outer and name in _FORMATTING)
        self.generic_visit(node)
        self.in_message = outer
        if not (outer and name in _FORMATTING):
            return node
        later = _later(node.func, *node.args)
        later.keywords = node.keywords
        return ast.copy_location(later, node)
