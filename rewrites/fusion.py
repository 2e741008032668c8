"""Fusion rules: the forms that a value may take inside the op that consumes it.

A value takes a form only if a rule gives it that form on every edge to a consumer. With no rule
it is stored. The rules carry no axes, so they hold at any rank: which loops are shared is the cost
model's choice. All are exact, since the order of a sum is ours in every mode.
"""

from dataclasses import dataclass

from saturate.ir.program import Kind
from saturate.plan.tracker import Form

TRIVIAL = (Kind.INDEXING, Kind.ELEMENTWISE, Kind.WRITE, Kind.SCAN)
LOOPS = (*TRIVIAL, Kind.REDUCTION, Kind.PRODUCT)


@dataclass(frozen=True)
class FusionRule:
    """Gives `form` to a producer of one kind, where a consumer of these kinds reads its elements.

    The guard is that edge: an array that is overwritten, returned or passed on whole has none.
    """

    name: str
    equation: str
    producer: Kind
    consumers: tuple[Kind, ...]
    form: Form
    numerics: str = "exact"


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

# Horizontal fusion joins finished kernels, so it is a step of extraction. It can be switched off
# by this name like a rule.
MERGE_SIBLINGS = "merge_siblings"
