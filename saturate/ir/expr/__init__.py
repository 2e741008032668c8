"""Integer expressions for sizes and indices: polynomials over symbols, axes, floors and minima.

An expression without variables is a plain `int`. Every variable carries its own range, so
expressions simplify as they are built and bounds are proved without any context.
"""

from saturate.ir.expr.atoms import Atom, Axis, Floor, Min, Symbol, Variable
from saturate.ir.expr.evaluation import evaluate, hint, limits
from saturate.ir.expr.polynomial import (
    ORACLE,
    Expr,
    Monomial,
    Size,
    ceil_div,
    decide,
    equal,
    floor_div,
    from_terms,
    maximum,
    minimum,
    nonnegative,
    product,
    split,
    substitute,
    terms_of,
    variables,
)

__all__ = [
    "Atom",
    "Axis",
    "Expr",
    "Floor",
    "Min",
    "Monomial",
    "ORACLE",
    "Size",
    "Symbol",
    "Variable",
    "ceil_div",
    "decide",
    "equal",
    "evaluate",
    "floor_div",
    "from_terms",
    "hint",
    "limits",
    "maximum",
    "minimum",
    "nonnegative",
    "product",
    "split",
    "substitute",
    "terms_of",
    "variables",
]
