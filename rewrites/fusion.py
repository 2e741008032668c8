"""Fusion rules: the forms that a value may take inside the op that reads it.

They are egglog rules, in the e-graph of the algebra and on its terms. `(Read c p)` is the e-class
of the ways in which the term `c` may get its operand `p`. It starts with `(Loaded c p)`, a read
from memory. Some rules make the forms `(Element p)` and `(Tile p)`; others put those into reads.

The rules carry no axes, so they hold at any rank: the cost model chooses which loops are shared.
All are exact, since the order of a sum is ours in every mode.
"""

from __future__ import annotations

from dataclasses import dataclass

from saturate.ir.program import Kind
from saturate.plan.tracker import Form

DECLARATIONS = (
    "(datatype Form (Element i64) (Tile i64) (Filled Form) (Whole i64)"
    " (Read i64 i64) (Loaded i64 i64) (Fused i64 i64 i64 Form))",
    "(relation Kind (i64 i64))",
    # An edge along which elements are read. An array that is overwritten or passed on has none.
    "(relation Edge (i64 i64))",
    # One where the indices of both ends are still simple once they are composed.
    "(relation SimpleEdge (i64 i64))",
    "(ruleset fuse)",
    "(rule ((Edge c p)) ((union (Read c p) (Loaded c p))) :ruleset fuse)",
)

TRIVIAL = (Kind.INDEXING, Kind.ELEMENTWISE, Kind.WRITE, Kind.SCAN)
LOOPS = (*TRIVIAL, Kind.REDUCTION, Kind.PRODUCT)


def _among(variable: str, kinds: tuple[Kind, ...]) -> str:
    bits = sum(1 << kind for kind in kinds)
    return f"(Kind {variable} kind_{variable}) (!= 0 (& {bits} (<< 1 kind_{variable})))"


@dataclass(frozen=True)
class FormRule:
    """A way to compute a part of a term `p` of these kinds, which has what `left` asks for."""

    name: str
    equation: str
    kinds: tuple[Kind, ...]
    left: str
    right: str
    numerics: str = "exact"

    def text(self, number: int) -> str:
        return f"(rule ({_among('p', self.kinds)} {self.left}) ({self.right}) :ruleset fuse)"


@dataclass(frozen=True)
class FusionRule:
    """A consumer of these kinds computes its operand itself, if that has the needed form."""

    name: str
    equation: str
    producer: Kind
    consumers: tuple[Kind, ...]
    form: Form
    numerics: str = "exact"

    def text(self, number: int) -> str:
        edge, part = ("SimpleEdge", "Element") if self.form == Form.INLINED else ("Edge", "Tile")
        left = f"({edge} c p) (Kind p {self.producer:d}) {_among('c', self.consumers)}"
        right = f"(union (Read c p) (Fused c p {number} part))"
        return f"(rule ({left} (= part ({part} p))) ({right}) :ruleset fuse)"


_MAPS = Kind.INDEXING, Kind.ELEMENTWISE
FORM_RULES = (
    FormRule("element_of_map", "f(x) = [f(x[i]) for i]", _MAPS, "", "(Element p)"),
    FormRule(
        "element_of_reduction",
        "reduce(x) = [reduce over j of x[i, j] for i]",
        (Kind.REDUCTION,),
        "",
        "(Element p)",
    ),
    FormRule(
        "tile_of_elements",
        "x[tile] = [x[i] for i in tile]",
        (*_MAPS, Kind.REDUCTION),
        "(= each (Element p))",
        "(union (Tile p) (Filled each))",
    ),
    FormRule(
        "tile_of_whole_rows",
        "a product or a scan = its tiles, each from whole rows of its operands",
        (Kind.PRODUCT, Kind.SCAN),
        "",
        "(union (Tile p) (Whole p))",
    ),
)

FUSION_RULES = (
    FusionRule("inline_view", "view(x, m)[i] = x[m(i)]", Kind.INDEXING, LOOPS, Form.INLINED),
    FusionRule("inline_elementwise", "f(x)[i] = f(x[i])", Kind.ELEMENTWISE, LOOPS, Form.INLINED),
    FusionRule(
        "reduce_tree",
        "reduce(reduce(x))[i] = reduce over j of (reduce over k of x[i, j, k])",
        Kind.REDUCTION,
        (Kind.REDUCTION,),
        Form.INLINED,
    ),
    FusionRule(
        "reduce_tree_plus_trivial",
        "f(reduce(x))[i] = f(reduce over j of x[i, j])",
        Kind.REDUCTION,
        TRIVIAL,
        Form.INLINED,
    ),
    FusionRule("stage_view", "view(x)[tile] = view(x[tile'])", Kind.INDEXING, LOOPS, Form.STAGED),
    FusionRule(
        "stage_elementwise", "f(x)[tile] = f(x[tile])", Kind.ELEMENTWISE, LOOPS, Form.STAGED
    ),
    FusionRule(
        "stage_reduction",
        "reduce(x)[tile] = reduce(x[tile, :])",
        Kind.REDUCTION,
        LOOPS,
        Form.STAGED,
    ),
    FusionRule(
        "stage_product", "(a @ b)[i, j] = a[i, :] @ b[:, j]", Kind.PRODUCT, LOOPS, Form.STAGED
    ),
    FusionRule("stage_scan", "scan(x)[tile, :] = scan(x[tile, :])", Kind.SCAN, LOOPS, Form.STAGED),
)

# These two act on the forms that extraction has chosen. They are switched off by name like rules.
MERGE_SIBLINGS, RECOMPUTE_SHARED = "merge_siblings", "recompute_shared"
