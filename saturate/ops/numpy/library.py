"""Library calls: ops that mean a function of NumPy. Python runs those with no native form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir.builder import as_list, current
from saturate.ir.expr import Expr
from saturate.ir.index import Shape
from saturate.ir.program import Definition, define
from saturate.ir.types import Type, as_dtype
from saturate.ir.value import Value
from saturate.ops.numpy.registry import known


class LibraryCall:
    """An op whose attributes are the keyword arguments of `function`.

    `shapes(*shapes, **attrs)` gives the shape of each result. Their dtypes, and the errors for bad
    arguments, are what the function gives for arrays of one element; `trial` overrides attributes
    that would not suit those. A call that `raises` on some data is made even if nothing reads it.
    `native(*values, **attrs)` gives the results without Python, or raises `NeedsPython`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        shapes: Callable[..., Sequence[Shape]],
        trial: Callable[..., dict[str, Any]] = lambda **attrs: attrs,
        raises: bool = False,
        native: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.function, self.shapes, self.trial = name, function, shapes, trial
        self._native, form = native, native and self._natively
        define(Definition(name, self._infer, function, may_fail=raises, host=True, native=form))

    def _natively(self, *operands: Value, **attrs: Any) -> list[Value]:
        assert self._native
        found = as_list(self._native(*operands, **attrs))
        types = self._infer(*(x.type for x in operands), **attrs)
        results = [x.astype(t.dtype) for x, t in zip(found, types, strict=True)]
        assert [x.type for x in results] == types, self.name
        return results

    def _model(self, types: Sequence[Type], attrs: dict[str, Any]) -> Any:
        samples = [np.ones((1,) * len(t.shape), t.dtype) for t in types]
        return self.function(*samples, **self.trial(**attrs))

    def _infer(self, *types: Type, **attrs: Any) -> list[Type]:
        dtypes = [as_dtype(np.asarray(x).dtype) for x in as_list(self._model(types, attrs))]
        shapes = self.shapes(*(t.shape for t in types), **attrs)
        return [Type(dtype, shape) for dtype, shape in zip(dtypes, shapes, strict=False)]

    def __call__(self, *operands: Value, **attrs: Any) -> Any:
        attrs = {name: _printable(x) for name, x in attrs.items()}
        results = current().emit(self.name, operands, attrs)
        if len(results) == 1:
            return results[0]
        kind = type(self._model([x.type for x in operands], attrs))
        return kind._make(results) if hasattr(kind, "_make") else tuple(results)


def _printable(x: Any) -> Any:
    if isinstance(x, list | tuple | range):
        return tuple(map(_printable, x))
    if x is None or isinstance(x, str | Expr):
        return x
    data = np.asarray(known(x))
    return _printable(data.tolist()) if data.ndim else data.item()
