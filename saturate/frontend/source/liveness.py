"""Which variables a piece of code assigns, and which it may read before it assigns them."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, except what is inside nested functions and classes."""
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, SCOPES):
            waiting += ast.iter_child_nodes(node)


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    found: set[str] = set()
    private: set[ast.AST] = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.comprehension):
            private.update(ast.walk(node.target))
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.update(() if node in private else [node.id])
        elif isinstance(node, ast.alias):
            found.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            found.update(filter(None, [node.rest]))
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            found.update(filter(None, [getattr(node, "name", None)]))
    return found


def read(node: ast.AST) -> set[str]:
    """The names that a node may read from the scope that it is in."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    if isinstance(node, ast.Nonlocal):
        return set()
    found = set().union(*map(read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        found.add(node.target.id)
    if isinstance(node, _COMPREHENSIONS):
        targets = assigned(loop.target for loop in node.generators)
        found = found - targets | read(node.generators[0].iter)
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        body = node.body if isinstance(node.body, list) else []
        own = assigned(body) | {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
        outer = declared(body, ast.Nonlocal)
        found = found - own | outer | read(node.args)
    return found


def declared(body: Sequence[ast.stmt], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    return {name for node in own_nodes(body) if isinstance(node, kind) for name in node.names}


class LiveNames:
    """The names that are `live` after each `if` and at each loop's head, and those that are live
    `before` and `after` any statement. The `results` are read once the body has ended."""

    def __init__(self, body: Sequence[ast.stmt], results: Iterable[str] = ()) -> None:
        self.live: dict[ast.stmt, set[str]] = {}
        self.before: dict[ast.stmt, set[str]] = {}
        self.after: dict[ast.stmt, set[str]] = {}
        self.at_jump: dict[ast.stmt, set[str]] = {}  # after a `break` or a `continue` inside it
        self._head: set[str] = set()
        self._handled: set[str] = set()  # what may be read after an exception
        # What closures or other functions can see may be read at any time.
        self.always = declared(body, ast.Nonlocal) | declared(body, ast.Global)
        for node in own_nodes(body):
            if isinstance(node, SCOPES):
                self.always |= read(node)
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.GeneratorExp):
                self.always |= read(node.value)
        self._exposed: dict[ast.stmt, set[str]] = {}
        self._at_entry = self._block(body, set(results))
        nodes = [node for statement in body for node in ast.walk(statement)]
        self._deleted = {
            n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Del)
        }

    def perhaps_unbound(self, parameters: set[str]) -> set[str]:
        """The names that some path may read while they have no value."""
        return (self._at_entry | self.always) - parameters | self._deleted

    def _block(self, body: Sequence[ast.stmt], live: set[str]) -> set[str]:
        for statement in reversed(body):
            self.after[statement], self.at_jump[statement] = live | self._handled, self._head
            live = self._before(statement, self.after[statement])
            live = self.before[statement] = live | self._handled  # it may raise before it assigns
        return live

    def _inside(self, body: Sequence[ast.stmt], live: set[str], role: str) -> set[str]:
        """`_block`, for a body from anywhere in which control may go to where `live` are live."""
        outer = getattr(self, role)
        setattr(self, role, live)
        found = self._block(body, live)
        setattr(self, role, outer)
        return found

    def _before(self, node: ast.stmt, after: set[str]) -> set[str]:
        if isinstance(node, ast.If):
            self.live[node] = after | self.always
            return read(node.test) | self._block(node.body, after) | self._block(node.orelse, after)
        if isinstance(node, ast.For | ast.While):
            own = read(node.target if isinstance(node, ast.For) else node.test)
            own |= set(filter(None, [getattr(node, "stop", None)]))
            targets = assigned([node.target]) if isinstance(node, ast.For) else set()
            if node not in self._exposed:
                self._exposed[node] = own | (self._inside(node.body, own, "_head") - targets)
            head = after | self._exposed[node] | self._block(node.orelse, after)
            self._inside(node.body, head, "_head")
            self.live[node] = head | self.always
            return head | (read(node.iter) if isinstance(node, ast.For) else set())
        if isinstance(node, ast.Assign | ast.Import | ast.ImportFrom | ast.FunctionDef):
            targets = assigned(node.targets if isinstance(node, ast.Assign) else [node])
            return after - targets | read(node)
        if isinstance(node, ast.With):  # its manager may swallow an exception
            return self._inside(node.body, after, "_handled").union(*map(read, node.items))
        live = after | read(node)
        if any(isinstance(inner, ast.Break | ast.Continue) for inner in own_nodes([node])):
            live |= self._head
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for name in ("body", "orelse", "finalbody") if not isinstance(node, SCOPES) else ():
                self._inside(getattr(part, name, ()), live, "_handled")
        return live
