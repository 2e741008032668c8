"""A function as Python around compiled pieces.

Before each statement the function offers the rest of its block to a piece. The piece runs as many
statements as it can and gives back the variables, or gives None, and then the statement runs as it
was written. So jumps, exceptions, closures and tracebacks stay Python's own.
"""

from __future__ import annotations

import ast
import copy
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from saturate.frontend.source import desugar, jumps, liveness, lookup
from saturate.frontend.source.jumps import BROKE, CONTINUED, RESULT, RETURNED, load
from saturate.frontend.source.later import shows_order
from saturate.frontend.source.liveness import SCOPES, LiveNames, own_nodes
from saturate.frontend.source.texts import Texts, called_name

HOST = "_saturate_host"  # the free variable through which the function reaches its pieces
_FLAGS = RETURNED, RESULT, BROKE, CONTINUED
_IDLE = (ast.Pass, ast.Global, ast.Nonlocal, ast.Break, ast.Continue, ast.Import, ast.ImportFrom)


class Statement(NamedTuple):
    """A statement, and what a piece that starts there is given and gives back."""

    node: ast.stmt
    rest: tuple[int, ...]  # the numbers of the statements that such a piece may hold
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    end: int  # the number after those of the statements inside it


def _blocks(node: ast.AST) -> Iterator[tuple[Any, str]]:
    for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in ("body", "orelse", "finalbody") if not isinstance(node, SCOPES) else ():
            if getattr(part, name, None):
                yield part, name


def _outliving(body: Sequence[ast.stmt]) -> list[ast.AST]:
    """The closures that may run later than the statement that makes them."""
    calls = [n for n in own_nodes(body) if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)]
    eager = [
        call for call in calls if called_name(call) in ("sum", "min", "max", "any", "all", "sorted")
    ]
    used_at_once = {
        x for call in eager for x in (*call.args[:1], *(k.value for k in call.keywords))
    }
    closures = (n for n in own_nodes(body) if isinstance(n, (*SCOPES, ast.GeneratorExp)))
    return [node for node in closures if node not in used_at_once]


def _parsed(text: str, like: ast.AST) -> list[Any]:
    """Statements of ours, on the line of one of the user's."""
    module = ast.parse(text)
    for node in ast.walk(module):
        node.lineno = node.end_lineno = like.lineno  # type: ignore[attr-defined]
        node.col_offset = node.end_col_offset = 0  # type: ignore[attr-defined]
    return module.body


class Splitting:
    """The statements of one function, numbered in the order of the text."""

    def __init__(self, function: types.FunctionType, node: Any, owner: str | None) -> None:
        self.function, self._owner, self._node = function, owner, desugar.bare(node)
        if isinstance(node, ast.Lambda):
            body: list[ast.stmt] = [ast.copy_location(ast.Return(self._node.body), node.body)]
            self._node, arguments = desugar.define("_saturate_function", body), self._node.args
            self._node.args = arguments
            ast.copy_location(self._node, node)
        desugar.spell_out_super(self._node)
        body = self._node.body
        given = {a.arg for a in ast.walk(self._node.args) if isinstance(a, ast.arg)}
        self._scopes = {kind: liveness.declared(body, kind) for kind in (ast.Global, ast.Nonlocal)}
        self._locals = (liveness.assigned(body) | given).difference(*self._scopes.values())
        self._live = LiveNames(body)
        self._doubtful = self._live.perhaps_unbound(given)
        self._closures, self.shows_order = _outliving(body), shows_order(body)
        self.statements: list[Statement] = []
        self._number(body)

    @staticmethod
    def of(function: types.FunctionType) -> Splitting | None:
        found = lookup.definition(function.__code__, function.__globals__)
        made = found and Splitting(function, *found)
        return None if not made or desugar.is_frame_bound(made._node) else made

    def _number(self, block: Sequence[ast.stmt]) -> None:
        numbers = []
        for node in block:
            numbers.append(len(self.statements))
            self.statements.append(Statement(node, (), (), (), 0))
            for part, name in _blocks(node):
                self._number(getattr(part, name))
            self.statements[numbers[-1]] = Statement(node, (), (), (), len(self.statements))
        exposed, rest = LiveNames(block).before, tuple[int, ...]()
        read, written = set[str](), set[str]()
        for number, node in reversed(list(zip(numbers, block, strict=True))):
            if self._stays_in_python(node):
                rest, read, written = (), set(), set()
                continue
            rest, read = (number, *rest), read | liveness.read(node)
            written |= liveness.assigned([node]) & self._locals
            inputs = tuple(sorted(exposed[node] & read & self._locals))
            self.statements[number] = self.statements[number]._replace(
                rest=rest, inputs=inputs, outputs=tuple(sorted(written))
            )

    def _needed(self, run: Sequence[ast.stmt]) -> set[str]:
        """The variables that may be read after these statements."""
        live, last = self._live, run[-1]
        jumped = any(jumps.leaves_by(run, kind) for kind in (ast.Break, ast.Continue))
        inside = {*own_nodes(run)}
        seen = (liveness.read(node) for node in self._closures if node not in inside)
        return live.after[last].union(live.at_jump[last] if jumped else (), *seen)

    def _stays_in_python(self, node: ast.stmt) -> bool:
        """A piece has its own copies of the variables, which no closure outside it would see."""
        inside, assigned = {*own_nodes([node])}, liveness.assigned([node])
        if any(isinstance(n, ast.Name) and isinstance(n.ctx, ast.Del) for n in inside):
            return True
        for closure in (n for n in self._closures if n not in inside):
            shared = {x for n in ast.walk(closure) if isinstance(n, ast.Nonlocal) for x in n.names}
            if (liveness.read(closure) & assigned | shared & liveness.read(node)) & self._locals:
                return True
        return False

    def starts_a_piece(self, number: int) -> bool:
        node, rest, *_ = self.statements[number]
        docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return bool(rest) and not docstring and not isinstance(node, _IDLE)

    def piece(self, start: int, count: int) -> tuple[types.FunctionType, tuple[int, ...]]:
        """A function for the tracer alone, and which of the statement's inputs it takes.

        The function returns the next statement's number, the flags of the jumps, and the outputs.
        """
        first = self.statements[start]
        run = [self.statements[number].node for number in first.rest[:count]]
        body: list[ast.stmt] = [kind(sorted(xs)) for kind, xs in self._scopes.items() if xs]
        for at, node in enumerate(run):
            body += [
                *_parsed(f"__saturate__.reached({at})", node),
                Texts().visit(copy.deepcopy(node)),
            ]
        taken = [name for name in first.inputs if name in LiveNames(run).before[run[0]]]
        given = {*_FLAGS, *liveness.assigned(run) & self._needed(run) & {*first.outputs}}
        ast.copy_location(body[0], run[0])
        # Assigning them makes the parameters count as variables, whose reads are checked.
        unused = _parsed(f"if False: {' = '.join([*taken, RESULT])} = 0", run[0])
        body = [*unused, *jumps.flags_for_jumps(body)]
        body = desugar.rewrite_body(body, {*taken} - self._doubtful, sorted(given))
        names = tuple(name if name in given else None for name in (*_FLAGS, *first.outputs))
        following = self.statements[first.rest[count - 1]].end
        values = f"__saturate__.values_of(lambda: ({', '.join(given)},), {names!r})"
        body += _parsed(f"return {following}, *{values}", run[-1])
        made = ast.copy_location(desugar.define("_saturate_piece", body, *taken), run[0])
        return self._function(made), tuple(map(first.inputs.index, taken))

    def python(
        self,
        host: object,
        pieces: Collection[int],
        timed: bool,
        follows: Callable[[ast.expr], bool],
    ) -> types.FunctionType:
        """The function with these pieces. Calls that it `follows` go through `host.callee`."""
        numbers, node = iter(range(len(self.statements))), copy.deepcopy(self._node)

        def block(body: list[ast.stmt]) -> list[ast.stmt]:
            made: list[ast.stmt] = []
            place = ""  # holds the next statement's number, once a piece may skip some
            for statement in body:
                number = next(numbers)
                _Calls(follows).own_expressions(statement)
                for part, name in _blocks(statement):
                    setattr(part, name, block(getattr(part, name)))
                if isinstance(statement, ast.Global | ast.Nonlocal):
                    made.append(statement)
                    continue
                mark = f"if {HOST}.profile.on: {HOST}.enter({number})"
                plain = [*_parsed(mark if timed else "", statement), statement]
                skips = place
                if number in pieces:
                    place = place or f"_saturate_next_{number}"
                    plain = self._offer(number, place, timed, plain)
                    made += _parsed("" if skips else f"{place} = 0", statement)
                if skips:
                    (test,) = _parsed(f"if {place} <= {number}: pass", statement)
                    test.body, plain = plain, [test]
                made += plain
            return made

        (guarded,) = _parsed(f"try: pass\nfinally:\n if {HOST}.replay: {HOST}.end_replay()", node)
        guarded.body, node.body = block(node.body), [guarded]
        made = self._function(node, host)
        made.__defaults__, made.__kwdefaults__ = (
            self.function.__defaults__,
            self.function.__kwdefaults__,
        )
        return made

    def _offer(self, number: int, place: str, timed: bool, plain: list[ast.stmt]) -> list[ast.stmt]:
        node, rest, inputs, outputs, _ = self.statements[number]
        lines, missing = [], f"{HOST}.missing"
        for name in self._doubtful.intersection(inputs):
            lines += [
                f"try: _saturate_{name}_ = {name}",
                f"except NameError: _saturate_{name}_ = {missing}",
            ]
        args = ", ".join(f"_saturate_{x}_" if x in self._doubtful else x for x in inputs)
        lines += [f"if {HOST}.profile.on: {HOST}.enter(None)"] * timed
        lines += [f"_saturate_got = {HOST}.pieces[{number}]({args})"]
        lines += ["if _saturate_got is None: pass", "else:", f" {place} = _saturate_got[0]"]
        for at, name in enumerate(outputs, 1 + len(_FLAGS)):
            lines.append(f" if _saturate_got[{at}] is not {missing}: {name} = _saturate_got[{at}]")
        run = [self.statements[k].node for k in rest]
        exits = (
            (ast.Return, 1, "return _saturate_got[2]"),
            (ast.Break, 3, "break"),
            (ast.Continue, 4, "continue"),
        )
        lines += [
            f" if _saturate_got[{at}]: {jump}"
            for kind, at, jump in exits
            if jumps.leaves_by(run, kind)
        ]
        made = _parsed("\n".join([*lines, " del _saturate_got"]), node)
        made[-1].body = plain
        return made

    def _function(self, node: ast.stmt, host: object = None) -> types.FunctionType:
        original = self.function
        code = lookup.compiled_like(original.__code__, node, self._owner, HOST)
        if code is None:
            raise SyntaxError("the function has free variables that its code lacks")
        cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
        closure = tuple(cells.get(name) or types.CellType(host) for name in code.co_freevars)
        return types.FunctionType(code, original.__globals__, original.__name__, None, closure)


class _Calls(ast.NodeTransformer):
    """Sends calls that may be of the user's functions through the host, to compile those too."""

    def __init__(self, follows: Callable[[ast.expr], bool]) -> None:
        self.follows = follows

    def own_expressions(self, statement: ast.stmt) -> None:
        for name, value in ast.iter_fields(statement) if not isinstance(statement, SCOPES) else ():
            if isinstance(value, ast.expr):
                setattr(statement, name, self.visit(value))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        follows = self.follows(node.func)
        self.generic_visit(node)
        if follows:
            callee = ast.Attribute(load(HOST), "callee", ast.Load())
            node.func = ast.copy_location(ast.Call(callee, [node.func], []), node.func)
        return node
