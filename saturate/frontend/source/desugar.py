"""Rewrites a function's control flow as calls of `flow.py`, with each block a nested function."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any

from saturate.frontend.source import liveness
from saturate.frontend.source.jumps import assign, load, without_jumps
from saturate.frontend.source.liveness import LiveNames, own_nodes
from saturate.frontend.source.texts import Texts

# Code that uses these depends on being the frame that it was written in.
_FRAME_BOUND = (ast.Yield, ast.YieldFrom, ast.Await)
_FRAME_READERS = {"locals", "vars", "dir", "eval", "exec"}

_ITEM = "_saturate_item"


def _flow(name: str) -> ast.expr:
    return ast.Attribute(load("__saturate__"), name, ast.Load())


def _call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(_flow(name), list(args), [])


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _later(value: ast.expr, *names: str) -> ast.expr:
    return ast.Lambda(_parameters(*names), value)


def define(name: str, body: list[ast.stmt], *parameters: str) -> ast.FunctionDef:
    function: Any = ast.parse("def f(): pass").body[0]
    function.name, function.args, function.body = name, _parameters(*parameters), body
    return function


def _names(names: set[str]) -> ast.expr:
    return ast.Constant(tuple(sorted(names)))  # type: ignore[arg-type]


def _deferrable(*nodes: ast.AST) -> bool:
    return not any(isinstance(node, (ast.NamedExpr, *_FRAME_BOUND)) for node in own_nodes(nodes))


class _Expressions(ast.NodeTransformer):
    """`and`, `or`, `not`, `is`, chained comparisons and conditional expressions."""

    bars: int | None = None  # in the head of a `for` statement, how many progress bars it has

    def visit(self, node: ast.AST) -> Any:
        return ast.copy_location(super().visit(node), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return rewrite_function(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        if node.exc and _deferrable(node.exc):
            node.exc = ast.copy_location(_call("raised", _later(node.exc)), node.exc)
        return node

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.AST:
        self.generic_visit(node)
        for handler in node.handlers:
            handler.type = handler.type and _call("caught", handler.type)
        if node.handlers:
            node.body = [ast.With([ast.withitem(_call("attempt"))], node.body)]
        return node

    visit_TryStar = visit_Try

    def visit_With(self, node: ast.With) -> ast.AST:
        """A context manager may swallow what the block raises."""
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = _call("managed", item.context_expr)
        return node

    def visit_pattern(self, node: ast.AST) -> ast.AST:
        return node

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _deferrable(node):
            values = [_call("condition", self.test(value)) for value in node.values]
            return ast.copy_location(self._chain(node, values), node)
        return self.visit(node)

    def _chain(self, node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
        first, *rest = values
        name = "both" if isinstance(node.op, ast.And) else "either"
        return _call(name, first, _later(self._chain(node, rest))) if rest else first

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _deferrable(node):
            return self.generic_visit(node)
        return self._chain(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _call("negation", self.test(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _deferrable(node.body, node.orelse):
            return self.generic_visit(node)
        arms = (_later(self.visit(arm)) for arm in (node.body, node.orelse))
        return _call("branch", self.test(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        chained = len(node.ops) > 1
        if chained and not _deferrable(node):
            return self.generic_visit(node)
        left, *rights = map(self.visit, (node.left, *node.comparators))
        if not chained:
            return _comparison(left, node.ops[0], rights[0])
        links = (
            ast.Tuple(
                [_later(_comparison(load("a"), op, load("b")), "a", "b"), _later(right)], ast.Load()
            )
            for op, right in zip(node.ops, rights, strict=True)
        )
        return _call("compare", left, *links)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """`sum(... for ...)` and `np.array([... for ...])`, which may be loops."""
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        kinds = (ast.ListComp, ast.GeneratorExp) if name == "sum" else (ast.ListComp,)
        over: Any = node.args[0] if len(node.args) == 1 and not node.keywords else None
        if name not in ("sum", "array", "asarray", "stack") or not isinstance(over, kinds):
            return self.generic_visit(node)
        loop, *others = over.generators
        deferrable = not any(isinstance(n, (ast.NamedExpr, *_FRAME_BOUND)) for n in ast.walk(over))
        if others or loop.ifs or loop.is_async or not deferrable:
            return self.generic_visit(node)
        items = self.iterable(loop.iter)
        loop.iter, over.elt = load(_ITEM), self.visit(over.elt)
        return _call("gathered", self.visit(node.func), items, _later(over, _ITEM))

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a `for` runs over."""
        if not isinstance(node, ast.Call):
            return self.visit(node)
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if name in ("tqdm", "trange") and self.bars is not None:
            self.bars += 1
            args = [self.visit(node.func), *map(self.iterable, node.args)]
            return ast.copy_location(ast.Call(_flow("with_bar"), args, node.keywords), node)
        if name not in _SEQUENCES:
            return self.visit(node)
        args = [self.visit(node.func), *map(self.iterable, node.args)]
        return ast.copy_location(ast.Call(_flow("sequence"), args, node.keywords), node)


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    none = isinstance(right, ast.Constant) and right.value is None
    if none or not isinstance(op, ast.Is | ast.IsNot):
        return ast.Compare(left, [op], [right])
    same = _call("same", left, right)
    return same if isinstance(op, ast.Is) else _call("negation", same)


class _Statements(_Expressions):
    def __init__(self, body: Sequence[ast.stmt], results: Sequence[str]) -> None:
        analysis = LiveNames(body, results)
        self.live, self.doubtful = analysis.live, analysis.perhaps_unbound
        self.globals = liveness.declared(body, ast.Global)

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(list(body), [])).body  # type: ignore[attr-defined]

    def visit(self, node: ast.AST) -> Any:
        found = ast.NodeTransformer.visit(self, node)
        for made in found if isinstance(found, list) else [found]:
            ast.copy_location(made, node)
            if isinstance(node, ast.If | ast.For | ast.While):  # errors point at its first line
                made.end_lineno, made.end_col_offset = made.lineno, made.col_offset
        return found

    def visit_Global(self, node: ast.AST) -> ast.AST:
        return ast.Pass()

    visit_Nonlocal = visit_Global

    def _nested(
        self, name: str, names: set[str], body: list[ast.stmt], *parameters: str
    ) -> ast.stmt:
        scopes: list[ast.stmt] = [
            kind(sorted(group))
            for kind, group in ((ast.Global, self.globals), (ast.Nonlocal, names - self.globals))
            if group
        ]
        return define(name, scopes + body, *parameters)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        names = liveness.assigned([*node.body, *node.orelse])
        made = [self._nested("_saturate_then", names, self.block(node.body))]
        if node.orelse:
            made.append(self._nested("_saturate_else", names, self.block(node.orelse)))
        otherwise = load("_saturate_else") if node.orelse else _flow("nothing")
        dead = _names(names - self.live[node])
        return [
            *made,
            ast.Expr(
                _call("branch", self.test(node.test), load("_saturate_then"), otherwise, dead)
            ),
        ]

    def _loop(self, node: Any, kind: str, over: ast.expr, names: set[str]) -> ast.stmt:
        stopped = _later(load(node.stop)) if node.stop else ast.Constant(None)
        dead = _names(names - self.live[node])
        return ast.Expr(_call(kind, over, load("_saturate_body"), stopped, dead, _names(names)))

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        names = liveness.assigned([node.target, *node.body])
        take = ast.copy_location(ast.Assign([node.target], load(_ITEM)), node.target)
        body = self._nested("_saturate_body", names, [take, *self.block(node.body)], _ITEM)
        self.bars = 0
        loop = self._loop(node, "for_loop", self.iterable(node.iter), names)
        bars, self.bars = self.bars, None
        return [body, loop, *(ast.Expr(_call("close_bar")) for _ in range(bars))]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        names = liveness.assigned([node.test, *node.body])
        return [
            self._nested("_saturate_test", names, [ast.Return(self.test(node.test))]),
            self._nested("_saturate_body", names, self.block(node.body)),
            self._loop(node, "while_loop", load("_saturate_test"), names),
        ]


class _Unbound(ast.NodeTransformer):
    """Checks each read of the variables that may be unbound on some paths."""

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        checked = node.id in self.names and isinstance(node.ctx, ast.Load)
        return ast.copy_location(_call("bound", node), node) if checked else node

    def _after_reading(self, node: ast.stmt, targets: Sequence[ast.expr]) -> list[ast.AST]:
        names = [x.id for x in targets if isinstance(x, ast.Name) and x.id in self.names]
        checks = [assign(name, _call("bound", load(name)), node) for name in names]
        return [*checks, self.generic_visit(node)]

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.AST]:
        return self._after_reading(node, [node.target])

    def visit_Delete(self, node: ast.Delete) -> list[ast.AST]:
        return self._after_reading(node, node.targets)

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.guard = node.guard and self.visit(node.guard)
        node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        return node


def is_frame_bound(function: ast.FunctionDef) -> bool:
    nodes = own_nodes(function.body)
    return any(
        isinstance(n, _FRAME_BOUND) or getattr(n, "id", None) in _FRAME_READERS for n in nodes
    )


def spell_out_super(function: ast.FunctionDef) -> None:
    """`super()` looks at its frame, which may now be a nested one."""
    first = [*function.args.posonlyargs, *function.args.args][:1]
    for call in own_nodes(function.body):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "super" and first:
            call.args = call.args or [load("__class__"), load(first[0].arg)]


def rewrite_function(node: ast.FunctionDef) -> ast.FunctionDef:
    if is_frame_bound(node):
        return _Expressions().generic_visit(node)  # type: ignore[return-value]
    spell_out_super(node)
    given = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
    node.body = rewrite_body(without_jumps(node), given)
    return node


def rewrite_body(
    body: list[ast.stmt], bound: set[str], results: Sequence[str] = ()
) -> list[ast.stmt]:
    """The body of a function without jumps. The parameters that surely have values are `bound`."""
    scopes = {kind: liveness.declared(body, kind) for kind in (ast.Global, ast.Nonlocal)}
    local = liveness.assigned(body).difference(*scopes.values())
    # An assignment that never runs makes the names local, for nested functions to share.
    binding = ast.Assign([ast.Name(name, ast.Store()) for name in sorted(local)], ast.Constant(0))
    statements = _Statements(body, results)
    doubtful = {x for x in local & statements.doubtful(bound) if not x.startswith("_saturate")}
    block = _Unbound(doubtful).visit(ast.Module(statements.block(body), []))
    return [
        *(kind(sorted(names)) for kind, names in scopes.items() if names),
        ast.If(ast.Constant(False), [binding], []),
        *block.body,
    ]


def bare(node: Any) -> Any:
    """A copy of a function or a lambda, without its decorators, defaults and annotations."""
    node = copy.deepcopy(node)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kw_defaults)
    for parameter in ast.walk(node.args):
        parameter.annotation = None  # type: ignore[attr-defined]
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.returns, node.name = [], None, "_saturate_function"
    return node


def rewrite(node: ast.FunctionDef | ast.Lambda) -> ast.stmt:
    """A statement that defines the rewritten function."""
    if isinstance(node, ast.Lambda):
        return ast.copy_location(
            ast.Expr(_Expressions().generic_visit(Texts().visit(bare(node)))), node
        )  # type: ignore[arg-type]
    return rewrite_function(Texts().visit(bare(node)))
