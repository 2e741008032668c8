"""Mutates each rule, and lists the mutants that its property test lets through.

    python tools/mutate_rules.py [RULE ...]

A mutant drops one condition of a guard, swaps two operands or changes a constant. One that
survives must be in `equivalent_mutants.toml`, under its kind and with the reason. One that is
listed as equivalent must also apply to every instance that its rule applies to.
"""

import ast
import contextlib
import copy
import inspect
import sys
import tomllib
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from saturate.rewrites.algebra.registry import RULES, TOPICS
from saturate.rewrites.check.checking import UnsoundRule, cases_of, check_rule
from saturate.rewrites.rule import THRIFTY, Rule

# By kind, function and mutant, why it survives.
LISTED: dict[str, dict[str, dict[str, str]]] = tomllib.loads(
    Path(__file__).with_name("equivalent_mutants.toml").read_text(encoding="utf-8")
)
EXAMPLES = 10, 40, 150  # most mutants die of the first few
LAST_EXAMPLES = 500  # for one that is still alive, and is not listed
COMMUTATIVE = ast.Add, ast.Mult, ast.BitAnd, ast.BitOr
Change = tuple[ast.expr, ast.expr]


def _calls(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == name


def _conditions(node: ast.expr) -> Iterator[ast.expr]:
    """The parts of a guard that each narrow it."""
    if not isinstance(node, ast.BoolOp):
        yield node
        return
    for part in node.values:
        if isinstance(node.op, ast.And) or isinstance(part, ast.BoolOp):
            yield from _conditions(part)
    if isinstance(node.op, ast.Or):
        yield node


def _changes(node: ast.AST) -> Iterator[Change]:
    match node:
        case ast.Call(args=[guard]) if _calls(node, "require"):
            yield from ((part, ast.Constant(True)) for part in _conditions(guard))
        case ast.Call(args=[*first, a, b]):
            yield node, ast.Call(node.func, [*first, b, a], node.keywords)
        case ast.BinOp(a, op, b) if not isinstance(op, COMMUTATIVE):
            yield node, ast.BinOp(b, op, a)
        case ast.Compare(a, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()] as ops, [b]):
            yield node, ast.Compare(b, ops, [a])
        case ast.IfExp(test, a, b):
            yield node, ast.IfExp(test, b, a)
        case ast.Constant(bool(value)):
            yield node, ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield node, ast.Constant(value + 1)


def _nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All but those under `worthwhile`, which the test ignores: no rule's truth rests on it."""
    if not _calls(node, "worthwhile"):
        yield node
        for child in ast.iter_child_nodes(node):
            if not (isinstance(child, ast.keyword) and child.arg == "strict"):
                yield from _nodes(child)


def _definition(function: FunctionType) -> ast.FunctionDef:
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list = []
    return definition


def _body(definition: ast.FunctionDef) -> list[ast.AST]:
    return [node for statement in definition.body for node in _nodes(statement)]


def functions() -> dict[FunctionType, list[Rule]]:
    """Each right side, and each function of a topic's file that one calls, with its rules."""
    topics = {module.__name__ for module in TOPICS}
    found: dict[FunctionType, list[Rule]] = {}
    for rule in RULES.values():
        stack: list[Any] = [rule.right]
        while stack:
            function = stack.pop()
            if rule not in found.setdefault(function, []):
                found[function].append(rule)
                names = (x.id for x in _body(_definition(function)) if isinstance(x, ast.Name))
                called = filter(inspect.isfunction, map(function.__globals__.get, names))
                stack += [x for x in called if x.__module__ in topics]
    return found


def _compiled(definition: ast.FunctionDef, old: ast.AST, new: ast.AST) -> CodeType:
    """The function's code, with `new` in the place of `old`."""
    source = ast.unparse(copy.deepcopy(definition, {id(old): copy.deepcopy(new)}))
    module = compile(source, "<mutant>", "exec")
    return next(x for x in module.co_consts if getattr(x, "co_name", None) == definition.name)


def mutants(function: FunctionType) -> Iterator[tuple[str, CodeType]]:
    """A label that says what was changed, and the code."""
    definition, labels = _definition(function), []
    for old, new in (change for node in _body(definition) for change in _changes(node)):
        before, after = ast.unparse(old), ast.unparse(new)
        if before != after:
            labels.append(f"drop {before}" if after == "True" else f"{before} -> {after}")
            count = labels.count(labels[-1])
            yield labels[-1] + f" #{count}" * (count > 1), _compiled(definition, old, new)


@contextlib.contextmanager
def _mutated(function: FunctionType, code: CodeType) -> Iterator[None]:
    original, function.__code__ = function.__code__, code
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        function.__code__ = original


def survives(function: FunctionType, code: CodeType, rules: list[Rule], listed: bool) -> bool:
    counts = EXAMPLES if listed else (*EXAMPLES, LAST_EXAMPLES)
    try:
        with _mutated(function, code):
            return all(check_rule(rule, n, shrink=False) for n in counts for rule in rules)
    except UnsoundRule:
        return False


def fires_less(function: FunctionType, code: CodeType, rules: list[Rule]) -> bool:
    """Whether the mutant declines an instance that one of the rules takes."""
    taken = [(rule, case) for rule in rules for case in cases_of(rule, EXAMPLES[-1])]
    token = THRIFTY.set(False)
    try:
        with _mutated(function, code):
            return any(
                rule.right_side(case.instance.arguments(), case.left.outputs[0].type) is None
                for rule, case in taken
            )
    finally:
        THRIFTY.reset(token)


def verdicts(function: FunctionType, rules: list[Rule]) -> Iterator[tuple[str, str]]:
    """For each mutant its label, and "caught", its listed kind, or what is wrong."""
    kinds = {x: kind for kind, each in LISTED.items() for x in each.get(function.__name__, ())}
    for label, code in mutants(function):
        kind = kinds.pop(label, None)
        if not survives(function, code, rules, kind is not None):
            yield label, "listed, but no survivor" if kind else "caught"
        elif kind == "equivalent" and fires_less(function, code, rules):
            yield label, "listed as equivalent, but fires less"
        else:
            yield label, kind or "survived"
    yield from ((label, "listed, but no mutant") for label in kinds)


def main(names: list[str]) -> int:
    users = functions()
    listed = (name for each in LISTED.values() for name in each)
    if unknown := {*names, *listed} - {function.__name__ for function in users}:
        sys.exit(f"there is no rule {', '.join(sorted(unknown))}")
    counts = dict.fromkeys(("caught", *LISTED, "unexplained"), 0)
    for function, rules in users.items():
        if names and function.__name__ not in names:
            continue
        for label, verdict in verdicts(function, rules):
            if verdict not in counts:
                print(f"{function.__name__}: {label}: {verdict}", flush=True)
            counts[verdict if verdict in counts else "unexplained"] += 1
    parts = (f"{count} {kind.replace('_', ' ')}" for kind, count in counts.items())
    print(f"{sum(counts.values())} mutants, {', '.join(parts)}")
    return int(counts["unexplained"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
