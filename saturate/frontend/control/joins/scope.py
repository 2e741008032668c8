"""Which sizes may be named where paths meet."""

from __future__ import annotations

from saturate.frontend.state.memory import REGION
from saturate.ir import expr
from saturate.ir.builder import current
from saturate.ir.expr import Size


def in_scope(size: Size) -> bool:
    """Whether all the symbols of a size have values here."""
    open_ = set(expr.variables(size) - current().root.argument_symbols)
    region, builder = REGION.get(), current()
    while region and open_:
        open_.discard(region.counter)  # type: ignore[arg-type]
        region = region.parent
    while builder and open_:
        open_.difference_update(op.binds for op in builder.ops)
        builder = builder.parent  # type: ignore[assignment]
    return not open_
