"""What generated code may store in the caller's arrays.

Two promises are kept. An element that the function does not write is not stored to, since another
thread may own it. And a call that fails leaves its arguments as they were.

A program's values do not say what is written: `a[mask] = 0` is a `select` between 0 and `a`, and a
copy of `a` with one row changed is a whole array. So lowering follows where an argument's elements
are moved to, and sees when they come back. `undo.py` has the code that runs around the program.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from saturate.ir.expr import Size
from saturate.ir.program import Var
from saturate.plan.nests.nest import Access, Apply, NestValue

# Ops that can hand on an element unchanged, as a `select` does.
_CONVERSIONS = frozenset({"cast", "bitcast", "real", "imag", "make_complex"})


@dataclass(eq=False)
class Argument:
    """An input that is written, and what has been learned of the stores to it."""

    number: int
    var: Var
    log: Var  # names the memory of its undo log
    private: bool = False  # some store may be of an unwritten element, so the code gets a copy
    logged: bool = False  # some store comes before a step that can fail
    exposed: int | None = None  # the time of the first store that cannot be undone
    stores: int = 0  # how many have been emitted
    expected: Size = 0  # elements that the logged stores write, if no loop ends early


class HeldArguments(NamedTuple):
    """The arguments whose elements some memory may hold.

    Storing a plain copy in its argument is a write that the function made, as in `a[:] = a[::-1]`.
    Once `mixed` with new elements, a copy may stand for those that the function left alone.
    """

    copied: frozenset[Argument] = frozenset()
    mixed: frozenset[Argument] = frozenset()

    def join(self, other: HeldArguments) -> HeldArguments:
        return HeldArguments(self.copied | other.copied, self.mixed | other.mixed)

    def mix(self) -> HeldArguments:
        return HeldArguments(self.copied, self.mixed | self.copied)


class InPlace(NamedTuple):
    """A kernel's root that lies in an argument's memory."""

    names: frozenset[Var]  # the values that the kernel reads from that memory
    log: Var | None
    threaded: bool


def handed_on(node: NestValue, names: frozenset[Var]) -> list[NestValue]:
    """The nodes whose value a tree of selects may give, but for reads of the memory `names`.

    A store to that memory leaves out what such a read hands on: see `Evaluator.written`.
    """
    found: dict[NestValue, None] = {}
    pending = [node]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += node.args[1:] if is_select(node) else ()
    return [x for x in found if not (is_select(x) or (isinstance(x, Access) and x.var in names))]


def is_select(node: NestValue) -> bool:
    return isinstance(node, Apply) and node.name == "select"


def origin_of(
    node: NestValue, of_var: Callable[[Var], HeldArguments], known: dict[NestValue, HeldArguments]
) -> HeldArguments:
    if node not in known:
        found = of_var(node.var) if isinstance(node, Access) else HeldArguments()
        if is_select(node) or (isinstance(node, Apply) and node.name in _CONVERSIONS):
            for arg in node.args[is_select(node) :]:
                found = found.join(origin_of(arg, of_var, known))
        known[node] = found.mix() if is_select(node) else found
    return known[node]
