"""`bind`, the one op that checks a value while the program runs."""

from __future__ import annotations

from typing import Any

from saturate.ir.builder import current
from saturate.ir.errors import ERRORS, expect
from saturate.ir.expr import Size, Symbol
from saturate.ir.program import Definition, Kind, Op, define
from saturate.ir.types import I64, Type
from saturate.ir.value import Value, as_value


def _bind_type(x: Type, *, symbol: Symbol, error: str | None, message: str) -> list[Type]:
    expect(x == Type(I64, ()), f"cannot bind {symbol} to {x}")
    expect(error is None or error in ERRORS, f"unknown error {error!r}")
    return []


def _has_error(op: Op) -> bool:
    return op.attrs["error"] is not None


define(Definition("bind", _bind_type, None, kind=Kind.OPAQUE, may_fail=_has_error, effect=True))


def bind(
    x: Any,
    low: Size | None = None,
    high: Size | None = None,
    hint: int = 128,
    error: type[Exception] | None = IndexError,
    message: str = "index {} is out of bounds",
) -> Size:
    """An integer scalar as a size or index. Outside `low..high` the program raises `error`.

    This is the only run-time check. What relies on it mentions the new symbol, and so can never
    be moved ahead of it. `{}` in the message stands for the value. With no `error`, the caller
    vouches that `x` is in range, and the op is dropped if nothing mentions its symbol.
    """
    symbol = current().symbol("n", low, high, hint)
    attrs = {"symbol": symbol, "error": error and error.__name__, "message": message}
    current().emit("bind", [as_value(x, I64)], attrs)
    return symbol.expr


def check(condition: Value, error: type[Exception], message: str) -> None:
    """Raise at run time unless the boolean scalar holds."""
    bind(condition, 1, 1, 1, error, message)
