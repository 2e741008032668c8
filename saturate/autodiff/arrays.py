"""The arrays in the nested containers that transformed functions take and return."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from saturate.autodiff.programs import refusal
from saturate.calls.trees import leaves, map_leaves, parts
from saturate.ir.expr import Expr
from saturate.ir.parameter import Parameter
from saturate.ir.value import Value


def is_array(x: Any) -> bool:
    kinds = Value | Expr | Parameter | np.ndarray | np.generic
    return isinstance(x, kinds) or hasattr(x, "__saturate_call__")


def is_numeric(x: Any) -> bool:
    return is_array(x) or isinstance(x, bool | int | float | complex)


class Arrays:
    """The leaves of `tree` that are `chosen`, in order."""

    def __init__(self, tree: Any, chosen: Callable[[Any], bool] = is_numeric) -> None:
        self.tree, self._chosen = tree, chosen
        self.arrays = [x for x in leaves(tree) if chosen(x)]

    def rebuilt(self, arrays: Iterable[Any]) -> Any:
        """The tree with others in their places."""
        rest = iter(arrays)
        return map_leaves(lambda x: next(rest) if self._chosen(x) else x, self.tree)

    def matching(self, other: Any, what: str) -> list[Any]:
        """What stands in their places in `other`, where None may stand for a whole branch."""

        def visit(own: Any, given: Any) -> list[Any]:
            mine, theirs = parts(own), parts(given)
            if given is None or (mine is None and not self._chosen(own)):
                return [None for x in leaves(own) if self._chosen(x)]
            if mine is None:
                return [given]
            if isinstance(own, dict) and isinstance(given, dict) and own.keys() == given.keys():
                return [x for key in own for x in visit(own[key], given[key])]
            if theirs is None or isinstance(own, dict) or len(mine.items) != len(theirs.items):
                outline = str(map_leaves(lambda _: ..., own)).replace("Ellipsis", "...")
                raise refusal(TypeError, f"{what} must have the structure {outline}")
            return [x for pair in zip(mine.items, theirs.items, strict=True) for x in visit(*pair)]

        return visit(self.tree, other)
