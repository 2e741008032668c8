"""Stand-ins for objects that hold arrays, and the reads of pandas objects that can be guarded."""

from __future__ import annotations

import operator
import sys
from typing import Any, NoReturn

import numpy as np

from saturate.calls.guards import OfType
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Traced, in_traced_code

_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift divmod"
_OTHERS = """getitem setitem delitem iter reversed len contains bool int float complex index neg pos
    abs invert lt le gt ge eq ne hash str repr format round copy deepcopy array array_ufunc
    array_function"""


class Container(Traced):
    """It looks like an object of the class `_kind`, and refuses all that no subclass defines."""

    _kind: type

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._kind

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal(f"this use of a {self._kind.__name__} is not supported")

    def __getattribute__(self, name: str) -> Any:
        if in_traced_code(1):
            return self._attribute(name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._refuse()

    def _attribute(self, name: str) -> Any:
        """What the user's code gets for an attribute."""
        raise refusal(f"{self._kind.__name__}.{name} is not supported")

    def __saturate_numpy__(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """A NumPy function whose first argument is this."""
        raise refusal(f"{function.__name__} of a {self._kind.__name__} is not supported")

    read = __delattr__ = __dir__ = _refuse
    type = property(_refuse)


for _name in *(side + op for op in _OPERATORS.split() for side in ("", "r", "i")), *_OTHERS.split():
    setattr(Container, f"__{_name}__", Container._refuse)


def _has_plain_numbers(series: Any) -> bool:
    """Then its values are a view of what it holds, and reading them computes nothing."""
    return isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc"


def _has_column(frame: Any, key: str | int) -> bool:
    return frame.columns.nlevels == 1 and key in frame.columns


class PandasObject(Container):
    """A DataFrame or a Series. Its labels give its arithmetic a meaning that only pandas has."""

    _read: int

    def __init__(self, read: int) -> None:
        trace = recording()
        vars(self).update(_kind=type(trace.seen[read]), _read=read)
        trace.guard(read, OfType(self._kind))

    def _values(self) -> Any:
        trace = recording()
        if self._kind.__name__ != "Series" or not trace.assume(_has_plain_numbers, self._read):
            raise refusal("only the values of a Series of NumPy's numbers are read in place")
        return trace.environment.adopt(trace.read("attribute", self._read, "values")[0])

    def _attribute(self, name: str) -> Any:
        trace = recording()
        if name == "shape":
            return trace.environment.adopt(trace.read("attribute", self._read, name)[0])
        if name == "to_numpy":
            return lambda *args, **kwargs: self._refuse() if args or kwargs else self._values()
        return self._values() if name == "values" else Container._attribute(self, name)

    def __len__(self) -> int:
        return operator.index(self.__saturate_len__())

    def __saturate_len__(self) -> Any:
        trace = recording()
        return trace.environment.adopt(trace.read("apply", 0, (len, self._read))[0])

    def __getitem__(self, key: Any) -> Any:
        trace = recording()
        if self._kind.__name__ != "DataFrame" or type(key) not in (str, int):
            self._refuse()
        if not trace.assume(_has_column, self._read, trace.hold(key)):
            self._refuse()
        return PandasObject(trace.read("item", self._read, key)[0])

    def __saturate_numpy__(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        if function in (np.asarray, np.array):
            return recording().environment.held(function)(self._values(), *args, **kwargs)
        return Container.__saturate_numpy__(self, function)


def is_pandas(kind: type) -> bool:
    pandas = sys.modules.get("pandas")
    return any(kind is getattr(pandas, name, None) for name in ("DataFrame", "Series"))
