"""`scipy_call`: the one op by which compiled code calls any routine of the catalog.

The op states the types of its results, and checks them each time it runs. So a program loads
without SciPy, and a result of another type makes the call give way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir.attributes import Operand, list_items
from saturate.ir.builder import current
from saturate.ir.errors import UnsupportedError, expect
from saturate.ir.expr import Expr
from saturate.ir.program import Definition, define
from saturate.ir.types import Type, as_dtype
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.warning import HEEDED
from saturate.ops.scipy.catalog import routine_at
from saturate.ops.scipy.listening import Listener

_SEQUENCES = {"tuple": tuple, "list": list}
_PLAIN = (bool, int, float, complex, str, type(None), Expr)


class RoutineCall(NamedTuple):
    """A call with an `Operand` for each array. A sequence starts with the name of its type."""

    routine: str
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]


def described(path: str, args: Any, kwargs: dict[str, Any]) -> tuple[RoutineCall, list[Value]]:
    """A call on Values and plain data, and its operands."""
    operands: list[Value] = []

    def attribute(x: Any) -> Any:
        if type(x) in (tuple, list):
            return type(x).__name__, *map(attribute, x)
        if isinstance(x, Value | np.ndarray | np.number | np.bool):
            operands.append(as_value(x))
            return Operand(len(operands) - 1, operands[-1].weak)
        if isinstance(x, np.dtype | type):
            return as_dtype(x)
        if type(x) not in _PLAIN:
            raise UnsupportedError(f"scipy.{path} is not supported with a {x.__class__.__name__}")
        return x

    positional = tuple(map(attribute, args))
    named = tuple((name, attribute(x)) for name, x in kwargs.items())
    return RoutineCall(path, positional, named), operands


def _argument(x: Any, arrays: Sequence[np.ndarray]) -> Any:
    if type(x) is Operand:
        array = arrays[x.position]
        return array if array.ndim else array.item() if x.weak else array[()]
    if type(x) is tuple:
        return _SEQUENCES[x[0]]([_argument(item, arrays) for item in x[1:]])
    return x


def writes(name: str, x: Any) -> bool:
    """Whether this argument lets a routine write to an array."""
    if name.startswith("overwrite"):
        return x is not False
    return name in ("out", "output", "distances", "indices") and not (
        x is None or isinstance(x, str | type | np.dtype)
    )


def _invoke(call: RoutineCall, arrays: Sequence[np.ndarray]) -> Any:
    return routine_at(call.routine)(
        *[_argument(x, arrays) for x in call.args],
        **{name: _argument(x, arrays) for name, x in call.keywords},
    )


def invoke(call: RoutineCall, arrays: Sequence[np.ndarray]) -> Any:
    try:
        return _invoke(call, arrays)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
    # Some routines in Cython ask for a writeable buffer although they only read it.
    copies = [array.copy() for array in arrays]
    result = _invoke(call, copies)
    if any(a.tobytes() != b.tobytes() for a, b in zip(arrays, copies, strict=True)):
        raise UnsupportedError(f"scipy.{call.routine} writes to an argument")
    return result


def items_of(result: Any) -> list[Any]:
    """The arrays and numbers in a result."""
    if isinstance(result, tuple | list):
        return [x for item in result for x in items_of(item)]
    return [] if result is None else [result]


def _infer(
    *operands: Type, routine: str, args: Any, keywords: Any, types: Any, heeded: bool
) -> list[Type]:
    expect(isinstance(routine, str), "a routine is named by a string")
    expect(all(isinstance(t, Type) for t in types), f"scipy.{routine} needs its results' types")
    used = [x.position for x in list_items((args, keywords)) if type(x) is Operand]
    expect(sorted(used) == list(range(len(operands))), f"the operands of scipy.{routine}")
    expect(not any(writes(*pair) for pair in keywords), f"scipy.{routine} may not write")
    return list(types)


def _evaluate(
    *arrays: np.ndarray, routine: str, args: Any, keywords: Any, types: Any, heeded: bool
) -> list[np.ndarray]:
    call = RoutineCall(routine, args, keywords)
    if heeded:  # Python will make the call, and warn once and from the user's line
        with Listener() as listener:
            result = invoke(call, arrays)
        if listener.heard is not None:
            raise UnsupportedError(f"scipy.{routine} warns: {listener.heard}")
    else:
        result = invoke(call, arrays)
    found = [result] if type(result) is np.ndarray else list(map(np.asarray, items_of(result)))
    if tuple([(x.dtype, x.shape) for x in found]) != types:
        raise UnsupportedError(f"the types that scipy.{routine} returns depend on its data here")
    return found


define(Definition("scipy_call", _infer, _evaluate, may_fail=True, host=True))


def emit_call(call: RoutineCall, operands: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    attrs = call._asdict() | {"types": tuple(types), "heeded": HEEDED.get()}
    return current().emit("scipy_call", operands, attrs)
