"""Rewrites a Numba function's variables, operators and calls as calls of `operations.py`."""

from __future__ import annotations

import ast
import copy
import types
from typing import Any

from saturate.frontend.python.jitted import operations
from saturate.frontend.python.jitted.frozen import Frozen
from saturate.frontend.python.jitted.inference import Inferred
from saturate.frontend.source.desugar import define, rewrite
from saturate.frontend.state.recording import refusal
from saturate.ir.errors import Source

JITTED_CALL = "_saturate_jitted"  # the global that calls another Numba function

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and_"},
    **{ast.BitOr: "or_", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
# With their parts rewritten, these mean the same to Numba as to Python.
_UNCHANGED = (
    *(ast.Assign, ast.AnnAssign, ast.Expr, ast.Return, ast.Pass, ast.Break, ast.Continue),
    *(ast.Constant, ast.Tuple, ast.Slice, ast.Starred, ast.keyword, ast.expr_context),
    *(ast.Attribute, ast.UnaryOp, ast.Compare, ast.IfExp, ast.BoolOp, ast.Subscript),
    *(ast.unaryop, ast.cmpop, ast.boolop),
)


def _is_folded(node: ast.AST) -> bool:
    """Python computes an expression of constants before Numba sees it."""
    parts = ast.BinOp, ast.UnaryOp, ast.Constant, ast.operator, ast.unaryop
    return all(isinstance(part, parts) for part in ast.walk(node))


def _choices(node: ast.AST) -> list[ast.AST]:
    """The outermost expressions in a statement whose value is one of several."""
    if isinstance(node, ast.IfExp | ast.BoolOp):
        return [node]
    return [found for child in ast.iter_child_nodes(node) for found in _choices(child)]


class _Typed(ast.NodeTransformer):
    """`held` collects the objects that the new code names."""

    def __init__(self, frozen: Frozen, inferred: Inferred, raises: bool) -> None:
        self.frozen, self.inferred, self.raises = frozen, inferred, raises
        self.held: dict[str, Any] = {}
        self.lines = range(0)  # of the statement, or of its head
        self.choices: list[ast.AST] = []

    def _hold(self, x: Any) -> ast.expr:
        self.held[name := f"_saturate_held{len(self.held)}"] = x
        return ast.Name(name, ast.Load())

    def _call(self, function: Any, *args: Any, keywords: Any = ()) -> ast.expr:
        given = [x if isinstance(x, ast.AST) else self._hold(x) for x in args]
        return ast.Call(self._hold(function), given, list(keywords))  # type: ignore[arg-type]

    def _types(self, table: dict[tuple[int, str], set[Any]], name: str) -> set[Any]:
        return {kind for line in self.lines for kind in table.get((line, name), ())}

    def _refuse(self, node: Any, what: str) -> Exception:
        source = Source(self.frozen.function.__code__.co_filename, node.lineno)
        return refusal(f"{what} is not supported in a Numba function", source)

    def _enter(self, node: Any, first: int) -> None:
        self.lines, self.choices = range(first, node.end_lineno + 1), _choices(node)

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt) and not isinstance(node, ast.If | ast.While | ast.For):
            self._enter(node, node.lineno)
        made = self._part(node)
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Call):
            made = self._call(operations.rounded, made)
        if any(node is choice for choice in self.choices):
            kinds = {k for line in self.lines for k in self.inferred.choices.get(line, ())}
            if kinds and len(self.choices) > 1:
                raise self._refuse(node, "more than one choice between types in a statement")
            made = self._call(operations.typed, made, kinds)
        return ast.copy_location(made, node)

    def _part(self, node: Any) -> Any:
        """Like `visit`, for an operand that Numba computes along with the expression around it."""
        if isinstance(node, ast.expr) and _is_folded(node):
            return node
        if outer := self.frozen.outer(node):
            return ast.copy_location(ast.Name(outer[0], ast.Load()), node)
        return ast.copy_location(super().visit(node), node)

    def _operand(self, node: ast.expr) -> ast.expr:
        return self.visit(node) if isinstance(node, ast.IfExp | ast.BoolOp) else self._part(node)

    def generic_visit(self, node: ast.AST) -> Any:
        if not isinstance(node, _UNCHANGED):
            raise self._refuse(node, f"Python's {type(node).__name__}")
        return super().generic_visit(node)

    def visit_Raise(self, node: ast.stmt) -> ast.stmt:
        """Numba then makes the call, and raises."""
        return ast.Raise(self._call(ValueError, "a Numba function raises here"))

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return ast.If(self.visit(node.test), [ast.Pass()], [self.visit_Raise(node)])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return (
            ast.Assign([self.visit(node.target)], self.visit(node.value))
            if node.value
            else ast.Pass()
        )

    def visit_If(self, node: ast.If | ast.While) -> ast.stmt:
        self._enter(node.test, node.lineno)
        self.choices = [choice for choice in self.choices if choice is not node.test]
        node.test = self.visit(node.test)
        return self._blocks(node)

    visit_While = visit_If

    def visit_For(self, node: ast.For) -> ast.stmt:
        self._enter(node.iter, node.lineno)
        node.iter, node.target = self._iterable(node.iter), self.visit(node.target)
        return self._blocks(node)

    def _blocks(self, node: ast.If | ast.While | ast.For) -> ast.stmt:
        node.body, node.orelse = [*map(self.visit, node.body)], [*map(self.visit, node.orelse)]
        return node

    def _iterable(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.Call) or not self.frozen.outer(node.func):
            return self.visit(node)
        return self._called(operations.iterated, node, [*map(self._iterable, node.args)])

    def _called(self, how: Any, node: ast.Call, args: list[ast.expr]) -> ast.expr:
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        kinds, keywords = self._types(self.inferred.calls, name), map(self.visit, node.keywords)
        if isinstance(node.func, ast.Attribute) and not self.frozen.outer(node.func):
            owner = self.visit(node.func.value)
            return self._call(operations.method, owner, name, kinds, *args, keywords=keywords)
        jitted = ast.Name(JITTED_CALL, ast.Load())
        return self._call(how, jitted, self.visit(node.func), kinds, *args, keywords=keywords)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return self._called(operations.call, node, [*map(self._argument, node.args)])

    def _argument(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.List):  # as for `np.array`, whose type is checked
            items = [self._argument(x) if type(x) is ast.List else self.visit(x) for x in node.elts]
            return ast.List(items, ast.Load())
        return self._operand(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return node
        return self._call(operations.variable, node, self._types(self.inferred.variables, node.id))

    def _operator(self, op: ast.AST, *operands: ast.expr) -> ast.expr:
        parts = map(self._operand, operands)
        return self._call(operations.operate, _OPERATORS[type(op)], self.raises, *parts)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return self._operator(node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return self._operator(node.op, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if any(type(op) not in _OPERATORS for op in node.ops):
            if len(node.ops) > 1 or not _is_folded(node.comparators[0]):
                raise self._refuse(node, "this comparison")
            return self.generic_visit(node)
        if len(node.ops) == 1:
            return self._operator(node.ops[0], node.left, node.comparators[0])
        nothing = ast.arguments([], [], None, [], [], None, [])
        links = [
            ast.Tuple(
                [self._hold(_OPERATORS[type(op)]), ast.Lambda(nothing, self.visit(x))], ast.Load()
            )
            for op, x in zip(node.ops, node.comparators, strict=True)
        ]
        return self._call(operations.chain, self.visit(node.left), *links)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        elements = self._call(operations.Elements, self.visit(node.value))
        return ast.Subscript(elements, self.visit(node.slice), node.ctx)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        how, target = (_OPERATORS[type(node.op)], self.raises), node.target
        if isinstance(target, ast.Subscript):
            place: Any = self.visit(target)
            place.ctx = ast.Load()
            return ast.Expr(self._call(operations.update, *how, place, self.visit(node.value)))
        old = copy.deepcopy(target)
        old.ctx = ast.Load()
        if not isinstance(getattr(old, "value", old), ast.Name):
            raise self._refuse(node, "this target")
        new = self._call(operations.augmented, *how, self.visit(old), self.visit(node.value))
        return ast.Assign([self.visit(target)], new)


def typed_code(
    frozen: Frozen, inferred: Inferred, raises: bool
) -> tuple[types.CodeType, dict[str, Any]]:
    """Code that takes all its arguments by position, and the objects that it names."""
    node, original = copy.deepcopy(frozen.node), frozen.function.__code__
    body = node.body
    statements = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
    rewriter = _Typed(frozen, inferred, raises)
    names = original.co_varnames[: original.co_argcount]
    function = define(original.co_name, [*map(rewriter.visit, statements)], *names)
    function = ast.fix_missing_locations(ast.copy_location(function, node))
    module = ast.fix_missing_locations(ast.Module([rewrite(function)], []))
    constants = compile(module, original.co_filename, "exec", dont_inherit=True).co_consts
    code = next(x for x in constants if isinstance(x, types.CodeType))
    return code.replace(co_name=original.co_name), rewriter.held
