"""Values that are None on some paths.

Tests for None look at a flag. Any other use checks that there is a value, and acts on that.
"""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable
from typing import Any

from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.control.branches import branch
from saturate.frontend.control.joins import PerhapsNone
from saturate.frontend.state.traced import Scalar


def is_none(x: Any) -> Any:
    return Scalar((~x.present).weakened()) if type(x) is PerhapsNone else x is None


def is_not_none(x: Any) -> Any:
    return Scalar(x.present.weakened()) if type(x) is PerhapsNone else x is not None


def opened(x: Any) -> Any:
    """`x` with values in place of all that may be None, also inside containers."""
    if not any(type(leaf) is PerhapsNone for leaf in leaves(x)):
        return x
    return map_leaves(lambda leaf: leaf.operand() if type(leaf) is PerhapsNone else leaf, x)


def either_way(fn: Callable[[Any], Any], x: PerhapsNone) -> Any:
    """`fn(x)`, for a function that takes None too."""
    return branch(x.present, lambda: fn(x.value), lambda: fn(None))


def _forwarded(fn: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: fn(other, self.operand())
    return lambda self, *args: fn(self.operand(), *args)


def _comparison(fn: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: either_way(lambda x: fn(x, other), self)


_ARITHMETIC = ["add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"]
_ARITHMETIC += ["and", "or", "xor", "lshift", "rshift"]
_OTHERS = ["lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "index"]
_OTHERS += ["getitem", "setitem", "contains"]
_BUILTINS = int, float, complex, bool, len, iter, reversed, hash, repr, str, format, round, divmod
_METHODS = {
    **{name: _forwarded(getattr(operator, f"__{name}__")) for name in (*_ARITHMETIC, *_OTHERS)},
    **{f"i{name}": _forwarded(getattr(operator, f"__i{name}__")) for name in _ARITHMETIC},
    **{f"r{name}": _forwarded(getattr(operator, f"__{name}__"), True) for name in _ARITHMETIC},
    **{fn.__name__: _forwarded(fn) for fn in (*_BUILTINS, math.floor, math.ceil, math.trunc)},
    **{fn.__name__: _forwarded(fn) for fn in (copy.copy, copy.deepcopy)},
    **{fn.__name__: _comparison(fn) for fn in (operator.eq, operator.ne)},
}
for _name, _method in _METHODS.items():
    setattr(PerhapsNone, f"__{_name}__", _method)
