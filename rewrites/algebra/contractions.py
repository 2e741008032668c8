"""Contractions are reassociated, and views, scalings and additions move through them."""

from __future__ import annotations

from saturate.ir import primitives
from saturate.ir.index import IndexMap, axes
from saturate.ir.primitives import contraction_labels
from saturate.ir.value import Value
from saturate.rewrites.facts import facts, permutation
from saturate.rewrites.labels import (
    Labelled,
    among,
    arranged,
    combined,
    fresh,
    intermediate,
    is_broadcast,
    is_transposition,
    moving,
    nested,
    operands,
    product,
    size,
    unbroadcast,
    without,
)
from saturate.rewrites.patterns import Addition, Scalar, Scaling, Spec, Spread, contract, view
from saturate.rewrites.rule import require, rule, worthwhile

# Moving a scaling pays for its self-check only if far fewer elements are scaled.
SHRINK = 8


@rule(
    "reorders",
    lambda a, b, c, inner, outer: contract(contract(a, b, inner), c, outer),
    ignores_sizes=True,
)
def reassociate(a: Value, b: Value, c: Value, inner: Spec, outer: Spec) -> Value:
    """(A @ B) @ C = A @ (B @ C)"""
    middle, right, out = contraction_labels(outer)
    (x, y), z = nested(a, b, inner, middle, outer), Labelled(c, right)
    worthwhile(without(among(y.labels, right), out + x.labels) or set(right) <= set(y.labels))
    return product(x, intermediate(y, z, out + x.labels), out).array


@rule("exact", lambda a, b, spec, f: view(contract(a, b, spec), f))
def view_through_contraction(a: Value, b: Value, spec: Spec, f: IndexMap) -> Value:
    """(A @ B)[i, j] = A[i, :] @ B[:, j], for slices, diagonals, transposes and reshapes"""
    x, y, out = operands(a, b, spec)
    result = contract(a, b, spec)
    if (order := permutation(f, result.shape)) is not None:  # axes of one element stay too
        return primitives.contract(a, b, f"{x.labels},{y.labels}->{''.join(out[i] for i in order)}")
    whole = size(result)
    worthwhile(not is_broadcast(f) and (size(f) == whole or 8 * size(f) <= 7 * whole))
    names = fresh(spec, len(f.shape))
    new = "".join(next(names) for _ in f.shape)
    sizes = x.sizes | dict(zip(new, f.shape, strict=True))

    def sliced(operand: Labelled) -> Labelled:
        parts = [
            "".join(new[i] for i in moving([f.index[out.index(k)]])) if k in out else k
            for k in operand.labels
        ]
        labels = among("".join(parts), sizes)
        shape = tuple(sizes[k] for k in labels)
        at = dict(zip(labels, axes(shape), strict=True))
        at |= dict(zip(out, f.at([at.get(k, 0) for k in new]), strict=True))
        index = tuple(at[k] for k in operand.labels)
        return Labelled(primitives.view(operand.array, IndexMap(shape, index)), labels)

    x, y = sliced(x), sliced(y)
    worthwhile(size(f) < whole or size(x.array) + size(y.array) <= size(a) + size(b))
    kept = among(new, x.labels + y.labels)
    result = primitives.contract(x.array, y.array, f"{x.labels},{y.labels}->{kept}")
    return arranged(Labelled(result, kept), new, sizes)


def _absorbed(x: Value, f: IndexMap, b: Value, spec: Spec) -> tuple[Value, bool]:
    """`contract(view(x, f), b)` on `x` itself, and whether that sums `b` beforehand."""
    whole, y, out = operands(view(x, f), b, spec)
    small = unbroadcast(Spread(x, f), whole.labels)
    result = arranged(product(small, y, out), out, whole.sizes | y.sizes)
    return result, bool(without(whole.labels, small.labels + out))


@rule("exact", lambda x, f, b, spec: contract(view(x, f), b, spec))
def absorb_view(x: Value, f: IndexMap, b: Value, spec: Spec) -> Value:
    """contract(A.T, B) and contract(broadcast(A), B) are contractions of A and B"""
    left, _, out = contraction_labels(spec)
    worthwhile(is_broadcast(f) or (is_transposition(f, x) and facts(x).structured))
    result, presummed = _absorbed(x, f, b, spec)
    require(without(left, out) and not presummed)
    return result


@rule("reorders", lambda x, f, b, spec: contract(view(x, f), b, spec), subsumes=True)
def contract_with_repeats(x: Value, f: IndexMap, b: Value, spec: Spec) -> Value:
    """broadcast(x[:, None]) @ B = x[:, None] * B.sum(0)"""
    worthwhile(is_broadcast(f))
    result, presummed = _absorbed(x, f, b, spec)
    worthwhile(presummed)
    return result


@rule("reorders", lambda op, x, s, b, spec: contract(op(x, s), b, spec))
def scale_after_contraction(op: Scaling, x: Value, s: Spread, b: Value, spec: Spec) -> Value:
    """(A / s[:, None]) @ B = (A @ B) / s[:, None]"""
    left, _, out = contraction_labels(spec)
    worthwhile(s.map is None or s.array.shape)  # `uniform_operand` offers the scalar itself
    factor = unbroadcast(s, left)
    require(x.ndim == len(left) and not without(factor.labels, out))
    result = contract(x, b, spec)
    worthwhile(facts(x).structured or SHRINK * size(result) <= size(x))
    return combined(op.name, Labelled(result, out), factor, out).array


@rule("reorders", lambda op, x, s, b, spec: contract(op(x, s), b, spec))
def scale_other_operand(op: Scaling, x: Value, s: Spread, b: Value, spec: Spec) -> Value:
    """(A * s) @ B = A @ (s[:, None] * B)"""
    worthwhile(facts(x).structured or SHRINK * size(b) <= size(x))
    worthwhile(s.map is None or s.array.shape)
    left, right, _ = contraction_labels(spec)
    factor = unbroadcast(s, left)
    require(x.ndim == len(left) and not without(factor.labels, right))
    worthwhile(size(factor.array) < size(x))
    return contract(x, combined(op.name, Labelled(b, right), factor, right).array, spec)


@rule("real", lambda op, a, b, spec, s: op(contract(a, b, spec), s))
def scale_weights(op: Scaling, a: Value, b: Value, spec: Spec, s: Spread) -> Value:
    """(x @ W) * s = x @ (W * s), for constants W and s"""
    worthwhile(facts(a).known and facts(s.array).known)
    x, _, out = operands(a, b, spec)
    factor = unbroadcast(s, out)
    require(not without(factor.labels, x.labels))
    return contract(combined(op.name, x, factor, x.labels).array, b, spec)


@rule("reorders", lambda op, p, q, b, spec: contract(op(p, q), b, spec))
def distribute(op: Addition, p: Value, q: Value, b: Value, spec: Spec) -> Value:
    """(W + U @ V) @ x = W @ x + (U @ V) @ x"""
    shape = p.shape or q.shape
    p, q = (x if x.shape else primitives.view(x, IndexMap(shape, ())) for x in (p, q))
    # Neither a difference of plain arrays nor the square of a residual is ever expanded.
    worthwhile(facts(p).structured or facts(q).structured)
    leaves_loop = facts(b).steady and facts(p).steady != facts(q).steady
    worthwhile(size(b) < size(p) or (size(b) == size(p) and not facts(b).additive) or leaves_loop)
    return op(contract(p, b, spec), contract(q, b, spec))


@rule("reorders", lambda op, a, p, q, spec: op(contract(a, p, spec), contract(a, q, spec)))
def factor(op: Addition, a: Value, p: Value, q: Value, spec: Spec) -> Value:
    """A @ x + A @ y = A @ (x + y)"""
    return contract(a, op(p, q), spec)


def _are_plain(*arrays: Value) -> bool:
    """Whether factoring them would not just undo what `distribute` has done."""
    return not any(x.structured or x.repeats or x.assembled for x in map(facts, arrays))


@rule(
    "reorders",
    lambda op, by, a, p, q, t, spec: op(contract(a, p, spec), by(contract(a, q, spec), t)),
    lambda op, by, a, p, q, s, spec: op(by(contract(a, p, spec), s), contract(a, q, spec)),
    lambda op, by, a, p, q, t, spec: op(contract(a, p, spec), contract(by(a, t), q, spec)),
    lambda op, by, a, p, q, s, spec: op(contract(by(a, s), p, spec), contract(a, q, spec)),
    lambda op, by, a, p, q, s, t, spec: op(
        by(contract(a, p, spec), s), by(contract(a, q, spec), t)
    ),
    lambda op, by, a, p, q, s, t, spec: op(
        contract(by(a, s), p, spec), contract(by(a, t), q, spec)
    ),
)
def factor_multiples(
    op: Addition,
    by: Scaling,
    a: Value,
    p: Value,
    q: Value,
    spec: Spec,
    s: Scalar | None = None,
    t: Scalar | None = None,
) -> Value:
    """s * (A @ X) + t * (A @ Y) = A @ (s * X + t * Y), wherever the numbers stand"""
    require(a.shape)
    worthwhile(_are_plain(p, q))
    return contract(a, op(p if s is None else by(p, s), q if t is None else by(q, t)), spec)


@rule(
    "reorders",
    lambda op, then, d, a, p, q, spec: then(op(d, contract(a, p, spec)), contract(a, q, spec)),
    lambda op, then, d, a, p, q, t, spec: then(
        op(d, contract(a, p, spec)), t * contract(a, q, spec)
    ),
    lambda op, then, d, a, p, q, s, t, spec: then(
        op(d, s * contract(a, p, spec)), t * contract(a, q, spec)
    ),
)
def factor_past_addend(
    op: Addition,
    then: Addition,
    d: Value,
    a: Value,
    p: Value,
    q: Value,
    spec: Spec,
    s: Scalar | None = None,
    t: Scalar | None = None,
) -> Value:
    """D + A @ X + A @ Y = D + A @ (X + Y)"""
    worthwhile(_are_plain(p, q))
    p, q = p if s is None else s * p, q if t is None else t * q
    return op(d, contract(a, p + q if op.name == then.name else p - q, spec))


@rule("exact", lambda x, b, spec: contract(-x, b, spec))
def negate_after_contraction(x: Value, b: Value, spec: Spec) -> Value:
    """(-A) @ B = -(A @ B)"""
    worthwhile(facts(x).structured)
    return -contract(x, b, spec)
