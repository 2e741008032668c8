"""What a variable holds if it is unbound, or None, on some paths."""

from __future__ import annotations

from typing import Any

from saturate.frontend.state.traced import (
    Array,
    Deferred,
    in_traced_code,
    truth,
)
from saturate.ir import checks
from saturate.ir.errors import UnsupportedError
from saturate.ir.types import BOOL
from saturate.ir.value import Value, as_value


class PerhapsBound:
    """What such a variable holds. Rewritten code opens it wherever it reads the variable."""

    def __init__(self, bound: Value, value: Any) -> None:
        self.bound, self.value = bound, value


class PerhapsNone(Deferred):
    """What the user's code holds for such a value. `nullable.py` gives it its operators."""

    def __init__(self, present: Value, value: Any) -> None:
        self.present, self.value = present, value

    def __getattribute__(self, name: str) -> Any:
        if in_traced_code(1):
            return getattr(self.operand(), name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__saturate_"):
            raise AttributeError(name)
        return getattr(self.operand(), name)

    def truth(self) -> bool | Value:
        value = self.value
        if type(value) is Array and value.type.size != 1:
            checks.check(~self.present, UnsupportedError, "the truth of an array is ambiguous")
            return False
        return self.present & as_value(truth(value, 0), BOOL)

    def operand(self) -> Any:
        checks.check(self.present, TypeError, "a value is None where it is used")
        return self.value
