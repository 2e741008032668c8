"""Which part of an array each trip of a loop touches, found from the index maps.

An array that a loop carries goes by many variables: each update makes one, and so does each region
that it passes through. Together they are its *versions*. If all that a trip writes lies in a *slab*
that no other trip writes, and no trip reads what an earlier one wrote, then a trip can work on a
copy of its slab.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from saturate.ir import expr
from saturate.ir.expr import Axis, Size, Symbol
from saturate.ir.index import IndexMap, axes
from saturate.ir.interpreter import concrete
from saturate.ir.passes.proof import KnownBounds
from saturate.ir.program import Attrs, Op, Program, Var, symbols_in, walk
from saturate.ir.types import Type
from saturate.rewrites.loops.rule import Dependence

_MOST_PROOFS = 1 << 14  # pairs of a read and a write, times the facts that each proof looks through


class ArrayVersions(NamedTuple):
    variables: set[Var]
    accesses: list[Op]  # the views and the updates of them


def own_symbols(body: Program) -> list[Symbol]:
    """The symbols that a region defines, at any depth, each after those that its range mentions."""
    return [s for op in walk(body) if (s := op.binds or op.attrs.get("counter"))]


def passed_on(op: Op) -> tuple[Var, ...]:
    """The operands that become the inputs of an op's regions."""
    return op.operands[len(op.operands) - len(op.regions[0].inputs) :]


def versions_of(body: Program, start: Var) -> ArrayVersions:
    """Raises `Dependence` if the array is used in any other way than by views and updates."""
    found = ArrayVersions({start}, [])
    _follow(body, found)
    return found


def _follow(program: Program, found: ArrayVersions) -> None:
    known = found.variables
    for op in program.ops:
        if known.isdisjoint(op.operands):
            continue
        if op.name in ("view", "update") and known.isdisjoint(op.operands[1:]):
            found.accesses.append(op)
            known.update(op.results if op.name == "update" else ())
        elif op.name in ("loop", "branch", "each"):
            for region in op.regions:
                known.update(
                    x for x, y in zip(region.inputs, passed_on(op), strict=True) if y in known
                )
                _follow(region, found)
            ends = [region.outputs[op.name == "loop" :] for region in op.regions]
            ends += [op.operands[1:]] if op.name == "loop" else []
            for result, *sources in zip(op.results, *ends, strict=False):
                kept = {source in known for source in sources}
                if True in kept and (False in kept or op.name == "each"):
                    raise Dependence("an array is replaced as a whole", op.source)
                known.update([result] if True in kept else ())
        else:
            raise Dependence("it uses the whole of an array that the loop changes", op.source)


class Slab(NamedTuple):
    """The part of an array that one trip works on. `map` may mention the loop's counter."""

    map: IndexMap
    dropped: frozenset[int] | None  # the axes that it lacks; None if each access is all of it
    outside: frozenset[Op]  # reads that find the array as it was before the loop

    def local(self, access: IndexMap) -> IndexMap:
        if self.dropped is None:
            return IndexMap.identity(access.shape)
        kept = (e for axis, e in enumerate(access.index) if axis not in self.dropped)
        return IndexMap(access.shape, tuple(kept))


def _other_trip(counter: Symbol, inner: Sequence[Symbol], last: Size) -> dict[Symbol, Size]:
    """The symbols of any trip up to the `last`, and of all that is inside it."""
    names: dict[Symbol, Size] = {counter: Symbol(f"{counter.name}'", 0, last).expr}
    for symbol in inner:
        low, high = concrete((symbol.low, symbol.high), names)  # type: ignore[arg-type]
        names[symbol] = Symbol(f"{symbol.name}'", low, high).expr
    return names


def _anywhere(map: IndexMap, names: dict[Symbol, Size]) -> tuple[Size, ...]:
    """The index of an access in another trip, over axes that no other access has."""
    moved = concrete(map, names)  # type: ignore[arg-type]
    return moved.at([Symbol(f"@{at}'", 0, n - 1).expr for at, n in enumerate(moved.shape)])


def _apart(a: Sequence[Size], b: Sequence[Size], facts: KnownBounds) -> bool:
    """Whether two indices always differ: along an axis, or across a diagonal of two axes."""
    gaps = [i - j for i, j in zip(a, b, strict=True)]
    pairs = list(itertools.combinations(gaps, 2))
    gaps += [p + q for p, q in pairs] + [p - q for p, q in pairs]
    return any(facts.prove(gap - 1) or facts.prove(-gap - 1) or _never_zero(gap) for gap in gaps)


def _never_zero(gap: Size) -> bool:
    """As when one access takes the even elements, and the other the odd ones."""
    terms = dict(expr.terms_of(gap))
    constant = terms.pop((), 0)
    step = min(map(abs, terms.values()), default=0)
    return step > 1 and constant % step != 0 and all(c % step == 0 for c in terms.values())


def moves_with(e: Size, counter: Symbol, facts: KnownBounds) -> bool:
    """Whether an index differs from trip to trip."""
    step, rest = expr.split(e, counter)
    steady = counter not in symbols_in((step, rest))
    return steady and (facts.prove(step - 1) or facts.prove(-step - 1))


def slab_of(
    body: Program, array: Var, found: ArrayVersions, counter: Symbol, facts: KnownBounds
) -> Slab:
    """The smallest slab that holds all the writes, and the reads that may see them."""
    inner, shape = own_symbols(body), array.type.shape
    writes = {op.attrs["map"] for op in found.accesses if op.name == "update"}
    names = _other_trip(counter, inner, counter.expr)
    written = [_anywhere(map, names) for map in writes]
    reads = {op.attrs["map"] for op in found.accesses} - writes
    untouched = {
        map: all(_apart(map.index, index, facts) for index in written)
        for map in reads
        if 0 < len(writes) * len(reads) * (len(facts.given) + 1) <= _MOST_PROOFS
    }
    outside = frozenset(op for op in found.accesses if untouched.get(op.attrs["map"]))
    maps = list(dict.fromkeys(op.attrs["map"] for op in found.accesses if op not in outside))

    def is_fixed(e: Size, n: Size) -> bool:
        plain = not any(isinstance(v, Axis) or v in inner for v in expr.variables(e))
        return plain and facts.prove(e) and facts.prove(n - 1 - e)

    if len(maps) == 1 and counter not in symbols_in(maps[0].shape):
        steady = symbols_in(maps[0]).isdisjoint(inner) and maps[0].within(shape)
        if steady and (counter not in symbols_in(maps[0]) or is_own(maps[0], counter, facts)):
            return Slab(maps[0], None, outside)
    indices = [set(each) for each in zip(*(map.index for map in maps), strict=True)]
    fixed = {at: e for at, (e, *more) in enumerate(indices) if not more and is_fixed(e, shape[at])}
    rest = tuple(n for at, n in enumerate(shape) if at not in fixed)
    along = iter(axes(rest))
    index = tuple(fixed[at] if at in fixed else next(along) for at in range(len(shape)))
    return Slab(IndexMap(rest, index), frozenset(fixed), outside)


def is_own(slab: IndexMap, counter: Symbol, facts: KnownBounds) -> bool:
    """Whether the slabs of two trips have no element in common."""
    for e in slab.index:
        step = expr.split(e, counter)[0]
        walked = [v for v in expr.variables(e) if isinstance(v, Axis)]
        strides = [expr.split(e, axis)[0] for axis in walked]
        affine = e - sum(s * a.expr for s, a in zip(strides, walked, strict=True))
        if all(isinstance(s, int) for s in strides) and moves_with(affine, counter, facts):
            width = sum(abs(s) * (a.extent - 1) for s, a in zip(strides, walked, strict=True))  # type: ignore[arg-type,misc]
            loose = any(isinstance(v, Axis) for v in expr.variables(affine))
            if not loose and (facts.prove(step - width - 1) or facts.prove(-step - width - 1)):
                return True
    return False


def conflict(found: ArrayVersions, slab: Slab) -> Dependence:
    """Why the trips that share a slab cannot be told apart."""
    writes = {op.attrs["map"] for op in found.accesses if op.name == "update"}
    reads = [op for op in found.accesses if op.name == "view" and op not in slab.outside]
    odd = [op for op in reads if op.attrs["map"] not in writes] or reads
    if odd:
        return Dependence("it may read an element that an earlier trip wrote", odd[0].source)
    return Dependence("two trips may write the same element", found.accesses[0].source)


def localized(body: Program, found: ArrayVersions, slab: Slab, whole: Var) -> Program:
    """The body with each version of the array in the shape of the slab.

    It gets the array as it was before the loop as one more input, `whole`.
    """
    new = {var: Var(Type(var.type.dtype, slab.map.shape)) for var in found.variables}
    accesses = set(found.accesses)

    def rewritten(program: Program, original: Var) -> Program:
        def each(variables: Sequence[Var]) -> tuple[Var, ...]:
            return tuple(new.get(var, var) for var in variables)

        ops = []
        for op in program.ops:
            changed = op.replace(operands=each(op.operands), results=each(op.results))
            if op in slab.outside:
                changed = op.replace(operands=(original,))
            elif op in accesses:
                local = slab.local(op.attrs["map"])
                if local.is_identity(slab.map.shape):
                    new[op.result] = changed.operands[-1]
                    continue
                changed = changed.replace(attrs=Attrs({"map": local}))
            elif op.regions and not found.variables.isdisjoint(op.operands):
                regions = tuple(rewritten(region, Var(whole.type)) for region in op.regions)
                changed = changed.replace(operands=(*changed.operands, original), regions=regions)
            ops.append(changed)
        inputs, outputs = (*each(program.inputs), original), each(program.outputs)
        return program.replace(inputs=inputs, ops=tuple(ops), outputs=outputs)

    return rewritten(body, whole)


def needed_for(program: Program, wanted: Sequence[Var]) -> Program:
    """Only the ops that these values need, with the binds of the symbols that they mention."""
    live, symbols, kept = set(wanted), set[Symbol](), []
    for op in reversed(program.ops):
        if op.binds in symbols or not live.isdisjoint(op.results):
            live.update(op.operands)
            symbols |= op.symbols | symbols_in(op.binds)
            kept.append(op)
    return program.replace(ops=tuple(reversed(kept)), outputs=tuple(wanted))


def reached_from(
    program: Program, start: Sequence[Var | Symbol], also: Callable[[Op], bool] = lambda op: False
) -> Iterator[Op]:
    """The ops that depend on these variables or symbols, or on an op for which `also` holds."""
    tainted = set[object](start)
    for op in program.ops:
        used = (*op.operands, *op.symbols, *symbols_in(op.binds))
        if also(op) or not tainted.isdisjoint(used):
            tainted.update((*op.results, op.binds) if op.binds else op.results)
            yield op
