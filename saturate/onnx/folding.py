"""Works out, while a model is imported, the small tensors that give shapes and axes.

Operators emit ordinary ops for shape arithmetic. When one needs a tensor's contents, the ops
that lead to it are evaluated here, on integers and size expressions, and are later pruned.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from saturate.ir import checks, expr
from saturate.ir.builder import Builder, decomposition
from saturate.ir.errors import Error, UnsupportedError
from saturate.ir.expr import Expr, Size
from saturate.ir.interpreter import run_op
from saturate.ir.numbering import producer
from saturate.ir.program import Op, Var
from saturate.ir.types import Type
from saturate.ir.value import Value, as_value

# Elements in the largest input to specialize on: pads or a region of interest, at rank 8.
SMALL = 16
# Elements in the largest tensor to evaluate. Work on weights is left to the optimizer.
LARGE = 1 << 12


def _quotient(a: Size, b: Size) -> Size:
    if b < 0:
        a, b = -a, -b
    return 0 if not b else a // b if a >= 0 else -(-a // b)


def _remainder(a: Size, b: Size) -> Size:
    return 0 if not b else a % b if b > 0 else -(-a % -b)


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": lambda a: expr.maximum(a, -a),
    "quotient": _quotient,
    "remainder": _remainder,
    "minimum": expr.minimum,
    "maximum": expr.maximum,
    "equal": expr.equal,
    "not_equal": lambda a, b: not expr.equal(a, b),
    "less": operator.lt,
    "less_equal": operator.le,
    "select": lambda condition, a, b: a if condition else b,
}
# Ops that only move elements, and how many of their first operands hold them.
_MOVES = {"view": 1, "pad": 2, "update": 2, "gather": 1}


def _numbers(array: np.ndarray, var: Var) -> np.ndarray:
    """Sizes at their present values, which later calls are then held to."""
    if array.dtype != object:
        return array
    return np.array(list(map(operator.index, array.flat)), var.type.dtype).reshape(array.shape)


def _moved(op: Op, operands: Sequence[np.ndarray]) -> np.ndarray:
    """Run the op on the elements' positions in a pool, in place of the elements."""
    count, pool = _MOVES[op.name], [0]
    positions = []
    for array in operands[:count]:
        positions.append(len(pool) + np.arange(array.size).reshape(array.shape))
        pool += array.astype(object).flat
    assert op.definition.evaluate
    indices = map(_numbers, operands[count:], op.operands[count:])
    return np.array(pool, object)[op.definition.evaluate(*positions, *indices, **op.attrs)]


def _symbolic(op: Op, operands: Sequence[np.ndarray]) -> list[Any] | None:
    """The results of an op on sizes, unless it has no meaning for expressions."""
    if op.name == "iota":
        mapping = op.attrs["map"]
        return [np.reshape([mapping.at(i)[0] for i in np.ndindex(mapping.shape)], mapping.shape)]
    if op.symbols:
        raise UnsupportedError("an index is known only at run time")
    if op.name in _MOVES:
        return [_moved(op, operands)]
    if op.name in _ON_SIZES:
        return [np.frompyfunc(_ON_SIZES[op.name], len(operands), 1)(*operands)]
    if op.name == "cast" and op.result.type.dtype in (np.int32, np.int64):
        return list(operands)
    if op.name == "reduce" and op.attrs["combine"] in _ON_SIZES:
        combine = np.frompyfunc(_ON_SIZES[op.attrs["combine"]], 2, 1)
        over = reversed(op.attrs["axes"])
        return [functools.reduce(lambda x, axis: combine.reduce(x, axis), over, operands[0])]
    if op.definition.evaluate is None:
        body = decomposition(op)
        values = dict(zip(body.inputs, operands, strict=True))
        for inner in body.ops:
            results = _evaluate(inner, [values[var] for var in inner.operands])
            values.update(zip(inner.results, results, strict=True))
        return [values[var] for var in body.outputs]
    return None


def _evaluate(op: Op, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Results are arrays of their own dtype, or of objects if they hold an expression."""
    on_sizes = op.symbols or any(array.dtype == object for array in operands)
    results = _symbolic(op, operands) if on_sizes else None
    if results is None:
        with np.errstate(all="ignore"):
            return run_op(op, {}, list(map(_numbers, operands, op.operands)))
    arrays = [np.asarray(result, object) for result in results]
    return [
        array if any(isinstance(x, Expr) for x in array.flat) else array.astype(var.type.dtype)
        for array, var in zip(arrays, op.results, strict=True)
    ]


class KnownValues:
    """What is known of one program's values. `fixed` holds the inputs that it specialized on.

    To specialize on an input whose array is given only as a type is an error.
    """

    def __init__(self, inputs: Sequence[Value], arrays: Sequence[np.ndarray | Type] | None) -> None:
        self.fixed: dict[int, np.ndarray] = {}
        self._inputs, self._arrays = inputs, arrays or ()
        self._data: dict[Var, np.ndarray] = {}
        self._origins: dict[Var, Op] = {}
        self._outer: dict[Var, Var] = {}
        self._read: dict[Builder, int] = {}
        # For each value that can be evaluated, the positions of the inputs that it depends on.
        self._needs: dict[Var, frozenset[int]] = {}
        for position, (value, array) in enumerate(zip(inputs, self._arrays, strict=False)):
            if value.shape == array.shape and array.size <= SMALL:
                self._needs[value.var] = frozenset([position])
                if not isinstance(array, Type):
                    self._data[value.var] = array

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _FOLDER.set(self)
        try:
            yield
        finally:
            _FOLDER.reset(token)

    def _operands(self, op: Op) -> list[Var]:
        return [self._outer.get(var, var) for var in op.operands]

    def _catch_up(self, builder: Builder) -> None:
        if builder.parent:
            self._catch_up(builder.parent)
        self._outer.update({inner: outer for outer, (_, inner) in builder.captured.items()})
        for op in builder.ops[self._read.get(builder, 0) :]:
            needs = [self._needs.get(var) for var in self._operands(op)]
            types = [var.type for var in op.results]
            if op.regions or None in needs or any(isinstance(t.size, Expr) for t in types):
                continue
            if op.name == "constant" or all(t.size <= LARGE for t in types):
                self._origins.update(dict.fromkeys(op.results, op))
                self._needs.update(dict.fromkeys(op.results, frozenset().union(*needs)))  # type: ignore[arg-type]
        self._read[builder] = len(builder.ops)

    def contents(self, value: Value, specialize: bool) -> np.ndarray | None:
        if value.constant is not None:
            return value.constant.array
        self._catch_up(value.builder)
        needs = self._needs.get(value.var)
        if needs is None or not (specialize or needs <= self.fixed.keys()):
            return None
        for var in (self._inputs[position].var for position in sorted(needs)):
            if var not in self._data:
                raise Error(f"the plan depends on the values of {var.name!r}, so give its array")
        pending = [value.var]
        while pending:
            if pending[-1] in self._data:
                pending.pop()
                continue
            op = self._origins[pending[-1]]
            if missing := [var for var in self._operands(op) if var not in self._data]:
                pending += missing
                continue
            try:
                results = _evaluate(op, [self._data[var] for var in self._operands(op)])
            except UnsupportedError:
                return None
            self._data.update(zip(op.results, results, strict=True))
        self.fixed.update({position: np.array(self._arrays[position]) for position in needs})
        return self._data[value.var]


_FOLDER: ContextVar[KnownValues] = ContextVar("folder")


def known(value: Value, specialize: bool = False) -> np.ndarray | None:
    """A value's contents, if constants and shapes settle them, or small inputs to `specialize`."""
    return _FOLDER.get().contents(value, specialize)


def folded(value: Value) -> Value:
    """A small value that is computed from constants alone, as a constant."""
    small = value.constant is None and isinstance(value.size, int) and value.size <= SMALL
    array = known(value) if small else None
    return value if array is None else as_value(array.copy(), value.dtype)


def numbers(x: Any) -> np.ndarray:
    """The contents of an attribute or an input that must be known when compiling."""
    if not isinstance(x, Value):
        return np.asarray(x)
    array = known(x, specialize=True)
    if array is None:
        raise UnsupportedError(f"its operand {x.type} must be known when compiling, but is not")
    return _numbers(array, x.var)


def ints(x: Any) -> list[int]:
    return [int(n) for n in numbers(x).flat]


def integer(x: Any) -> int:
    return int(numbers(x).item())


def elements(x: Any, specialize: bool = True) -> list[Size | Value]:
    """Each of some integers as a size, or as a scalar if it depends on the data."""
    array = known(x, specialize) if isinstance(x, Value) else np.asarray(x)
    if array is not None:
        return [n if isinstance(n, Expr) else int(n) for n in array.flat]
    if isinstance(x.size, Expr):
        raise UnsupportedError(f"the length of its operand {x.type} must be known when compiling")
    if x.ndim == 1 and (op := producer(x)) and op.name == "concatenate":
        parts = (Value(var, x.builder) for var in op.operands)
        return [n for part in parts for n in elements(part, specialize=False)]
    return list(x.reshape(-1))


def as_sizes(given: Iterable[Size | Value], low: int | None = 0) -> list[Size]:
    """Those that depend on the data become run-time symbols from `low` up."""
    message = "a size that is computed from the data must not be negative, but is {}"
    return [
        checks.bind(n, low, error=ValueError, message=message) if isinstance(n, Value) else n
        for n in given
    ]


def sizes(x: Any, low: int | None = 0, specialize: bool = True) -> list[Size]:
    return as_sizes(elements(x, specialize), low)
