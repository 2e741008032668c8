"""How a rule is declared: a left side, a right side with its guards, and a numerics class."""

from __future__ import annotations

import enum
import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from saturate.ir import primitives
from saturate.ir.builder import Builder
from saturate.ir.errors import Error, Source, Undecided
from saturate.ir.program import Program, Var
from saturate.ir.types import Type
from saturate.ir.value import Value, as_value
from saturate.rewrites import patterns
from saturate.rewrites.facts import Facts, Matched
from saturate.rewrites.patterns import CONSTANTS, KINDS, Pattern, Spread


class Numerics(enum.StrEnum):
    EXACT = "exact"
    ROUNDS = "rounds"
    REORDERS = "reorders"
    REAL = "real"


ALLOWED = {
    "strict": {Numerics.EXACT},
    "safe": {Numerics.EXACT, Numerics.ROUNDS, Numerics.REORDERS},
    "fast": set(Numerics),
}

# Off while a rule is tested, so that its soundness never rests on what is worthwhile.
THRIFTY: ContextVar[bool] = ContextVar("thrifty", default=True)


class Declined(Exception):
    """A guard does not hold."""


def require(condition: Any) -> None:
    """A guard: without the condition, the rule would be wrong."""
    if not condition:
        raise Declined


def worthwhile(condition: Any) -> None:
    """Without the condition the rule would still be right, but would only swell the e-graph."""
    require(condition or not THRIFTY.get())


@dataclass(frozen=True, eq=False)
class Rule:
    """See `rule`. Arguments are given by name: `Facts` for an array, and the rest as they are."""

    numerics: Numerics
    lefts: tuple[Callable[..., Any], ...]
    right: Callable[..., Any]
    checked: bool = False
    tentative: bool = False
    ignores_sizes: bool = False
    subsumes: bool = False
    fusing: bool = False
    stable: bool = False

    @property
    def name(self) -> str:
        return self.right.__name__

    @property
    def equation(self) -> str:
        return (inspect.getdoc(self.right) or self.name).partition("\n")[0]

    @functools.cached_property
    def kinds(self) -> dict[str, str]:
        """What each parameter stands for, by its annotation."""
        code, notes = self.right.__code__, self.right.__annotations__
        names = code.co_varnames[: code.co_argcount]
        kinds = {name: _kind(notes.get(name, "Value")) for name in names}
        for name, kind in kinds.items():
            if kind not in KINDS:
                raise Error(f"rule {self.name}: {name} is {kind}, not one of {', '.join(KINDS)}")
        return kinds

    @functools.cached_property
    def forms(self) -> list[tuple[Callable[..., Any], Pattern]]:
        """Each pattern to match, with the left side that it came from."""
        found = []
        for left in self.lefts:
            if unknown := set(_parameters(left)) - set(self.kinds):
                raise Error(f"rule {self.name}: its right side lacks {', '.join(sorted(unknown))}")
            kinds = {name: self.kinds[name] for name in _parameters(left)}
            try:
                found += [(left, pattern) for pattern in patterns.patterns(left, kinds)]
            except (Error, TypeError, ValueError) as error:
                raise Error(f"rule {self.name}: {error}") from error
            if unused := set(kinds) - found[-1][1].parameters:
                raise Error(
                    f"rule {self.name}: its left side does not use {', '.join(sorted(unused))}"
                )
        return found

    def left_side(self, left: Callable[..., Any], arguments: Mapping[str, Any]) -> Program:
        """The left side on these arguments."""

        def operand(name: str, x: Any) -> Any:
            if isinstance(x, Spread):
                return x.array if x.map is None else patterns.view(x.array, x.map)
            return as_value(x) if self.kinds[name] in CONSTANTS else x

        def side(values: dict[str, Any]) -> Value:
            return left(*(operand(name, values[name]) for name in _parameters(left)))

        return _traced(side, arguments)

    def right_side(self, arguments: Mapping[str, Any], type: Type) -> Program | None:
        """The right side on these arguments, or None if the rule does not apply to them.

        `type` is that of the left side, to which a scalar is broadcast.
        """

        def side(values: dict[str, Any]) -> Value:
            result = self.right(**values)
            require(result is not None)
            result = result if isinstance(result, Value) else as_value(result, type.dtype)
            return result if result.shape else primitives.full(type.shape, result, result.dtype)

        try:
            return _traced(side, arguments)
        except (Declined, Undecided):
            return None

    def __repr__(self) -> str:
        return f"<rule {self.name} ({self.numerics}): {self.equation}>"


def _kind(note: Any) -> str:
    """The name in an annotation, which may be text or evaluated, and may allow None."""
    if type(None) in typing.get_args(note):
        return _kind(typing.get_args(note)[0])
    if typing.get_origin(note) is typing.Annotated:
        return str(note.__metadata__[0])
    name = getattr(note, "__name__", str(note)).removesuffix(" | None").split(".")[-1]
    return "Value" if name == "ndarray" else name


def _parameters(fn: Callable[..., Any]) -> Sequence[str]:
    return fn.__code__.co_varnames[: fn.__code__.co_argcount]


def _traced(side: Callable[[dict[str, Any]], Value], arguments: Mapping[str, Any]) -> Program:
    """One side as a program, whose inputs are the arrays among the arguments, by name."""
    builder = Builder()
    builder.source = Source("a rule", 0)

    def value(name: str, x: Any) -> Any:
        if isinstance(x, Facts):
            builder.inputs.append(Var(x.type, name))  # no size of it may be assumed
            return Matched(builder.inputs[-1], builder, x)
        return Spread(value(name, x.array), x.map) if isinstance(x, Spread) else x

    with builder.active():
        result = side({name: value(name, x) for name, x in arguments.items()})
    return builder.finish([result]).pruned()


def rule(
    numerics: str,
    *left: Callable[..., Any],
    checked: bool | None = None,
    tentative: bool = False,
    ignores_sizes: bool = False,
    subsumes: bool = False,
    fusing: bool = False,
    stable: bool = False,
) -> Callable[[Callable[..., Any]], Rule]:
    """Declare that `left(...)` equals the decorated function, whose docstring is the equation.

    `numerics` is "exact", "rounds", "reorders" or "real". Several left sides may share a right
    side, which returns None, or calls `require`, where the rule does not hold.

    A plan checks the result of a "reorders" rule at run time, unless `checked` is False because
    the rule makes no new intermediate. If it is `stable`, nothing new cancels, and the check only
    looks for NaN and infinity.

    The planner is offered the program both with and without
    the `tentative` rules. A `fusing` rule adds arithmetic to save a pass over memory, so the
    planner is also offered the program with it wherever it applies.
    A rule that `ignores_sizes` is traced once for all arrays of the same ranks and dtypes.
    Once a rule that `subsumes` has rewritten a term, the other rules match only its result.
    """
    if numerics not in list(Numerics):
        raise Error(f"a rule's class is one of {', '.join(Numerics)}, not {numerics!r}")
    if not left or not all(map(inspect.isfunction, left)):
        raise Error("a rule's left side is a function, as in rule('real', lambda x: x - x)")
    checked = numerics == Numerics.REORDERS if checked is None else checked
    marks = checked, tentative, ignores_sizes, subsumes, fusing, stable
    return lambda right: Rule(Numerics(numerics), left, right, *marks)
