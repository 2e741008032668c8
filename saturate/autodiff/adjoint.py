"""The adjoint of an index map: for each element of the source, the sum of all that read it.

The map is solved for its domain's axes, so that the adjoint is again a view or a pad, with a sum
over the axes left free. Those fuse and run in parallel, which a scatter does not.
"""

from __future__ import annotations

from typing import NamedTuple

from saturate.autodiff.node import reshaped, summed, widened
from saturate.ir import expr, primitives, scalar
from saturate.ir.elementwise import broadcast
from saturate.ir.expr import Axis, Expr, Floor, Size
from saturate.ir.index import IndexMap, Shape, axes, flatten
from saturate.ir.value import Value

# Free axes make the adjoint visit pairs that do not meet. A vector of them costs about as much
# as one element of a scatter, so beyond this ratio the scatter is cheaper.
MOST_VISITS = 16


class Affine(NamedTuple):
    offset: Size
    steps: dict[int, Size]  # by the position of the domain's axis


class Inverse(NamedTuple):
    """`map` goes from the source's axes and then the free ones to the domain.

    Its last `conditions` indices must be 0 for the element to be read at all.
    """

    map: IndexMap
    conditions: int


def _axes_in(e: Size) -> set[Axis]:
    return {v for v in expr.variables(e) if isinstance(v, Axis)}


def affine(e: Size) -> Affine | None:
    steps = {}
    for axis in sorted(_axes_in(e)):
        steps[axis.position], e = expr.split(e, axis)
    return None if any(map(_axes_in, (e, *steps.values()))) else Affine(e, steps)


def _equations(map: IndexMap, source: Shape) -> list[tuple[Size, Affine]] | None:
    """Pairs of a position in the source and the affine expression that reads it.

    The axes that a reshape divides are flattened together, which cancels their floors.
    """
    equations, start = [], 0
    for stop in range(1, len(source) + 1):
        part = slice(start, stop)
        inner = IndexMap(map.shape, map.index[start + 1 : stop])
        if not inner.within(source[start + 1 : stop]):  # it would spill into the next row
            return None
        if form := affine(flatten(map.index[part], source[part])):
            equations.append((flatten(axes(source)[part], source[part]), form))
            start = stop
    return equations if start == len(source) else None


def _is_positional(digits: list[tuple[int, Size]], shape: Shape) -> bool:
    """Whether each step, from the least, exceeds all that the lesser ones can add up to."""
    reach: Size = 0
    for position, step in digits:
        if not expr.nonnegative(step - reach - 1):
            return False
        reach += step * (shape[position] - 1)
    return True


def inverse(map: IndexMap, source: Shape) -> Inverse | None:
    equations = _equations(map, source)
    if equations is None:
        return None
    shape, conditions = list(source), []
    solved: dict[int, Size] = {}

    def leave_free(position: int) -> None:
        shape.append(map.shape[position])
        solved[position] = axes(tuple(shape))[-1]

    for target, (offset, steps) in sorted(equations, key=lambda pair: len(pair[1].steps)):
        digits: list[tuple[int, Size]] = []
        falling = {i for i, step in steps.items() if expr.hint(step) < 0}
        for i in sorted(steps.keys() - solved.keys(), key=lambda i: -expr.hint(map.shape[i])):
            digit = i, -steps[i] if i in falling else steps[i]
            trial = sorted([*digits, digit], key=lambda pair: expr.hint(pair[1]))
            if _is_positional(trial, map.shape):
                digits = trial
            else:
                leave_free(i)
        rest = target - offset - sum(steps[i] * solved[i] for i in steps if i in solved)
        rest += sum(step * (map.shape[i] - 1) for i, step in digits if i in falling)
        for i, step in reversed(digits):
            count = expr.floor_div(rest, step)
            rest -= count * step
            solved[i] = map.shape[i] - 1 - count if i in falling else count
        conditions += [rest] if rest != 0 else []
    for i, n in enumerate(map.shape):
        if n != 1 and i not in solved:
            leave_free(i)
    index = (*(solved.get(i, 0) for i in range(len(map.shape))), *conditions)
    return Inverse(IndexMap(tuple(shape), index), len(conditions))


def is_one_to_one(map: IndexMap, source: Shape) -> bool:
    found = inverse(map, source)
    return found is not None and found.map.shape == source


def _floors(e: Size) -> list[Floor]:
    """The floors in `e`, innermost first."""
    atoms = e.atoms() if isinstance(e, Expr) else []
    inner = [f for a in atoms if isinstance(a, Floor) for f in _floors(a.dividend)]
    return inner + [atom for atom in atoms if isinstance(atom, Floor)]


def _without_a_floor(cotangent: Value, map: IndexMap) -> tuple[Value, IndexMap] | None:
    """Split an axis into the quotient and remainder that a repeat, tile or roll takes of it."""
    for floor in (floor for e in map.index for floor in _floors(e)):
        form, k = affine(floor.dividend), floor.divisor
        if form is None or list(form.steps.values()) not in ([1], [-1]) or _axes_in(k):
            continue
        ((at, sign),) = form.steps.items()
        n = map.shape[at]
        least = form.offset if sign == 1 else form.offset - n + 1
        first = expr.floor_div(least, k)
        count = expr.floor_div(least + n - 1, k) - first + 1
        if n == k and not isinstance(count, int):
            count = 2
        shape = (*map.shape[:at], count, k, *map.shape[at + 1 :])
        new = axes(shape)
        old = ((new[at] + first) * k + new[at + 1] - form.offset) * sign
        split = IndexMap(shape, (*new[:at], old, *new[at + 2 :]))
        index = split.through(map)
        if sum(len(_floors(e)) for e in index.index) < sum(len(_floors(e)) for e in map.index):
            return primitives.pad(cotangent, split), index
    return None


def _scattered(cotangent: Value, map: IndexMap, source: Shape) -> Value:
    if not map.within(source):
        inside = primitives.pad(primitives.full(source, True, bool), map, False)
        cotangent = scalar.select(inside, cotangent, 0)
    indices = [primitives.iota(map.shape, e) for e in map.index]
    zeros = primitives.full(source, 0, cotangent.dtype)
    return primitives.scatter(zeros, cotangent, indices, "add")


def adjoint(cotangent: Value, map: IndexMap, source: Shape) -> Value:
    """The compact cotangent of an array of shape `source`, from that of its view or pad."""
    used = {axis.position for e in map.index for axis in _axes_in(e)}
    cotangent = summed(cotangent, map.shape, [i for i in range(len(map.shape)) if i not in used])
    shape = tuple(n for i, n in enumerate(map.shape) if i in used)
    kept = iter(axes(shape))
    map = IndexMap(shape, map.at([next(kept) if i in used else 0 for i in range(len(map.shape))]))
    found = inverse(map, source)
    if found is None and (simpler := _without_a_floor(broadcast(cotangent, shape), map)):
        return adjoint(*simpler, source)
    if found is None or _is_wasteful(found.map.shape, shape, source):
        return _scattered(broadcast(widened(cotangent), shape), map, source)
    padded = shape + (1,) * found.conditions
    if found.map.within(padded):
        read = _compact_view(cotangent, found.map)
    else:
        read = primitives.pad(reshaped(broadcast(cotangent, shape), padded), found.map)
    return summed(read, found.map.shape, range(len(source), len(found.map.shape)))


def _is_wasteful(visited: Shape, domain: Shape, source: Shape) -> bool:
    visits, *needed = (expr.hint(expr.product(shape)) for shape in (visited, domain, source))
    return visits > MOST_VISITS * sum(needed)


def _compact_view(x: Value, map: IndexMap) -> Value:
    if not x.shape:
        return x
    index = tuple(0 if n == 1 else e for n, e in zip(x.shape, map.index, strict=False))
    used = {axis.position for e in index for axis in _axes_in(e)}
    shape = tuple(n if i in used else 1 for i, n in enumerate(map.shape))
    return primitives.view(x, IndexMap(shape, index))


def box(map: IndexMap) -> list[tuple[Size, Size]] | None:
    """The least and greatest index along each axis of the source, for an affine map."""
    ends = []
    for form in (affine(e) for e in map.index):
        if form is None:
            return None
        spans = [step * (map.shape[i] - 1) for i, step in form.steps.items()]
        low, high = (sum(end(span, 0) for span in spans) for end in (expr.minimum, expr.maximum))
        ends.append((form.offset + low, form.offset + high))
    return ends
