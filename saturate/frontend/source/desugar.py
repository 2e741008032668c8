"""Rewrites a function's control flow as calls of `flow.py`, with each block a nested function."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any

from saturate.frontend.source import liveness
from saturate.frontend.source.attempts import with_questions_as_branches
from saturate.frontend.source.jumps import assign, load, without_jumps
from saturate.frontend.source.liveness import LiveNames, own_nodes
from saturate.frontend.source.texts import Texts

# Code that uses these depends on being the frame that it was written in.
_FRAME_BOUND = (ast.Yield, ast.YieldFrom, ast.Await)
_FRAME_READERS = {"locals", "vars", "dir", "eval", "exec"}

_ITEM, _SINK = "_saturate_item", "_saturate_sink"

# By these names a builtin is likely to be called. What is really called is looked at later.
_CONSUMERS = {"sum", "any", "all", "min", "max", "sorted", "list", "tuple"}
_SEQUENCES = {"range", "prange", "enumerate", "zip", "reversed", "product", "count"}
_SEQUENCES |= {"ndindex", "ndenumerate", "nditer"}
_CHANGES = {"append", "extend", "insert", "pop", "remove", "reverse", "sort", "clear", "update"}


def _flow(name: str) -> ast.expr:
    return ast.Attribute(load("__saturate__"), name, ast.Load())


def _call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(_flow(name), list(args), [])


def _name_of(node: ast.expr) -> str:
    """The last word in the name of the function that is called, if this is a call."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", getattr(function, "attr", ""))


def _is_loop(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Whether a comprehension can be a loop. Closures in it would share one variable."""
    keyed = {
        k.value
        for n in ast.walk(node)
        if isinstance(n, ast.Call)
        for k in n.keywords
        if k.arg == "key"
    }
    taken = {n.args[0] for n in ast.walk(node) if _name_of(n) in _CONSUMERS and n.args}  # type: ignore[arg-type,attr-defined]
    odd = (ast.NamedExpr, ast.Lambda, ast.GeneratorExp, *_FRAME_BOUND)
    inside = set(ast.walk(node)) - keyed - taken - {node}
    return not any(
        isinstance(n, odd) or getattr(n, "is_async", 0) or getattr(n, "id", "") in _FRAME_READERS
        for n in inside
    )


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
    """Operators that Python does not let an object define, and what makes or indexes a list."""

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

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        node.subject = _call("opened", node.subject)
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

    def visit_List(self, node: ast.List) -> ast.AST:
        self.generic_visit(node)
        return _call("growable", node) if isinstance(node.ctx, ast.Load) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        makes = any(isinstance(x, ast.List | ast.ListComp) for x in (node.left, node.right))
        self.generic_visit(node)
        return _call("growable", node) if makes else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if type(node.ctx) is not ast.Load:
            node.value = _call("changing", node.value)
        if isinstance(node.slice, ast.Tuple):
            node.slice.elts = list(map(_index, node.slice.elts))
        elif not isinstance(node.slice, ast.Constant | ast.Slice) and type(node.ctx) is not ast.Del:
            node.value, node.slice = _call("indexable", node.value), _index(node.slice)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _is_loop(node):
            return _call("growable", self.generic_visit(node))  # type: ignore[arg-type]
        return _call("comprehension", *self._loops(node))

    def _loops(self, node: ast.ListComp | ast.GeneratorExp) -> tuple[ast.expr, ast.expr]:
        """A comprehension's first iterable, and a function that gives its items to a `Sink`."""

        def sink(method: str, *args: ast.expr) -> ast.expr:
            return ast.Call(ast.Attribute(load(_SINK), method, ast.Load()), list(args), [])

        step = sink("take", self.visit(node.elt))
        for loop in reversed(node.generators):
            for test in reversed(loop.ifs):
                step = _call("branch", self.test(test), _later(step), _flow("nothing"))
            # Only a comprehension can unpack into a target without being a statement.
            once = ast.comprehension(loop.target, ast.Tuple([load(_ITEM)], ast.Load()), [], 0)
            body = ast.Subscript(ast.ListComp(step, [once]), ast.Constant(0), ast.Load())
            over = load(_ITEM) if loop is node.generators[0] else self.iterable(loop.iter)
            step = sink("each", over, ast.copy_location(_later(body, _ITEM), loop.target))
        run = ast.copy_location(_later(step, _ITEM, _SINK), node)
        return self.iterable(node.generators[0].iter), run

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, over = _name_of(node), node.args[0] if len(node.args) == 1 else None
        lazy = isinstance(over, ast.GeneratorExp) and name in _CONSUMERS
        if (lazy or (isinstance(over, ast.ListComp) and name == "sum")) and _is_loop(over):  # type: ignore[arg-type]
            written: Any = copy.deepcopy(over)
            written.generators[0].iter = load(_ITEM)
            written = _later(self.generic_visit(written), _ITEM) if lazy else ast.Constant(None)  # type: ignore[arg-type]
            call = _call("gathered", self.visit(node.func), *self._loops(over), written)  # type: ignore[arg-type]
            call.keywords = list(map(self.visit, node.keywords))
            return call
        if isinstance(node.func, ast.Name) and name == "list" and not node.keywords:
            return _call("listed", node.func, *map(self.iterable, node.args))
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and name == "get":
            node.func.value = _call("indexable", node.func.value)
        if isinstance(node.func, ast.Attribute) and name in _CHANGES:
            node.func.value = _call("changing", node.func.value)
        return node

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a `for` runs over."""
        if not isinstance(node, ast.Call):
            return self.visit(node)
        if _name_of(node) in ("tqdm", "trange") and self.bars is not None:
            self.bars += 1
            args = [self.visit(node.func), *map(self.iterable, node.args)]
            return ast.copy_location(ast.Call(_flow("with_bar"), args, node.keywords), node)
        if _name_of(node) not in _SEQUENCES:
            return self.visit(node)
        args = [self.visit(node.func), *map(self.iterable, node.args)]
        return ast.copy_location(ast.Call(_flow("sequence"), args, node.keywords), node)


def _index(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Call) and _name_of(node) == "range" and not node.keywords:
        return _call("positions", node.func, *node.args)
    return node


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    if isinstance(op, ast.In | ast.NotIn):
        found = _call("contains", left, right)
        return found if isinstance(op, ast.In) else _call("negation", found)
    if not isinstance(op, ast.Is | ast.IsNot):
        plain = any(isinstance(x, ast.Constant) for x in (left, right))
        return ast.Compare(left if plain else _call("comparable", left), [op], [right])
    if isinstance(right, ast.Constant) and right.value is None:
        return _call("is_none" if isinstance(op, ast.Is) else "is_not_none", left)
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
    with_questions_as_branches(node)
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
    """A copy of a function or a lambda, without its decorators, defaults and types."""
    node = copy.deepcopy(node)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kw_defaults)
    for parameter in ast.walk(node.args):
        parameter.annotation = None  # type: ignore[attr-defined]
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.returns, node.name = [], None, "_saturate_function"
        vars(node).update(type_params=[])  # where the body names one, it is a free variable
    return node


def rewrite(node: ast.FunctionDef | ast.Lambda) -> ast.stmt:
    """A statement that defines the rewritten function."""
    if isinstance(node, ast.Lambda):
        rewritten: Any = _Expressions().generic_visit(Texts().visit(bare(node)))
        return ast.copy_location(ast.Expr(rewritten), node)
    return rewrite_function(Texts().visit(bare(node)))
