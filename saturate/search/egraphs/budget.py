"""The limits of a search."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real

from saturate.ir.errors import Error


@dataclass(frozen=True)
class Budget:
    """`enodes` is how many the rules may add. Without it, the limit grows with the program.

    Time is a last resort, since a plan should not depend on the machine's load.
    """

    enodes: int | None = None
    iterations: int = 40
    seconds: float = 60.0

    def node_limit(self, written: int) -> int:
        # All the orders of a chain of 16 matrices fit in the first term.
        return written + (5000 + 3 * written if self.enodes is None else self.enodes)

    def match_limit(self, written: int) -> int:
        """How many matches of one rule are applied in one iteration."""
        return 4000 + 2 * written


def as_budget(given: object) -> Budget:
    """From None, a number of e-nodes, or a mapping of `Budget`'s fields."""
    if given is None or isinstance(given, Budget):
        return given or Budget()
    fields = given if isinstance(given, Mapping) else {"enodes": given}
    kinds = {"enodes": Integral, "iterations": Integral, "seconds": Real}
    for name, value in fields.items():
        if name not in kinds:
            raise Error(f"a budget limits {', '.join(kinds)}, not {name!r}")
        if not isinstance(value, kinds[name]) or not value >= 0:  # type: ignore[operator]
            raise Error(f"a budget's {name} must be a count that is not negative, not {value!r}")
    return Budget(**fields)
