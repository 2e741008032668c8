"""The steps of the builtin `sum`, which from Python 3.12 keeps what its additions round away."""

from __future__ import annotations

import sys
from typing import Any

from saturate.frontend.control.branches import choose
from saturate.frontend.state.traced import NUMBERS, PYTHON_TYPES, Mixed

NOTHING = 0.0  # one object, so that a loop that loses nothing carries nothing
COMPENSATES = sys.version_info >= (3, 12)
# For each type of total, the types of item whose addition is compensated.
_COMPENSATED: dict[type, set[type]] = {float: {float}} if COMPENSATES else {}
if sys.version_info >= (3, 14):
    _COMPENSATED = {float: {bool, int, float}, complex: {*NUMBERS}}


def _types(x: Any) -> set[type]:
    if type(x) is Mixed:
        return {PYTHON_TYPES[k.dtype.kind] if k.python else k.dtype.type for k in x.kinds}
    return {x.__class__}


def added(total: Any, lost: Any, item: Any) -> tuple[Any, Any]:
    """The next total, and all that has been rounded away from it. That starts as NOTHING."""
    totals, items = _types(total), _types(item)
    if totals <= NUMBERS and items <= NUMBERS:
        if any(items & _COMPENSATED.get(kind, set()) for kind in totals):
            new = total + item
            taken = new - total
            return new, lost + ((total - (new - taken)) + (item - taken))
        if complex not in items:
            return total + item, lost
    return corrected(total, lost) + item, NOTHING


def corrected(total: Any, lost: Any) -> Any:
    """An infinite total has lost NaN, which must not spoil it."""
    if type(lost) is float and not lost:
        return total
    return choose((lost != 0) & (lost - lost == 0), total + lost, total)
