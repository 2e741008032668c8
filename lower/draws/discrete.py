"""Integers in a range, permutations and choices, as each family of generators draws them."""

from __future__ import annotations

from collections.abc import Callable

from saturate.ir.expr import Size, minimum
from saturate.lower.draws.bits import Sampler, Stream, inline, next32, next64, uniform
from saturate.lower.draws.standard import random_bits
from saturate.lower.emit.builder import UNLIKELY
from saturate.lower.emit.scalar_code import Cell, Word

Source = Callable[[Stream], Word]


def _multiplied(g: Stream, last: Word, source: Source, bits: int) -> None:
    """Lemire's method: the upper half of a product, unless the lower shows that it is biased."""
    last = last.resized(bits)
    with g.when(last.equals(-1)):
        g.give(source(g).resized(64))
    count = last + 1
    with g.repeat():
        product = source(g).resized(2 * bits) * count.resized(2 * bits)
        result, rest = (product >> bits).resized(64), product.resized(bits)
        with g.when(rest.below(count), UNLIKELY):
            g.give_if(~rest.below(~last % count), result)
        g.give_if(~rest.below(count), result)


def _masked(g: Stream, last: Word, source: Source, bits: int) -> None:
    mask = g.number(-1) >> (64 - g.bit_length(last))
    with g.repeat():
        x = source(g).resized(64) & mask
        g.give_if(x.at_most(last), x)


def _up_to(method: Callable[[Stream, Word, Source, int], None]) -> Sampler:
    @inline
    def sample(g: Stream, last: Word) -> None:
        g.give_if(last.equals(0), last)
        with g.when(last.at_most(0xFFFFFFFF)):
            method(g, last, next32, 32)
        method(g, last, next64, 64)

    return sample


@inline
def _python_up_to(g: Stream, last: Word) -> None:
    bits = g.bit_length(last + 1)
    with g.repeat():
        x = random_bits(g, bits)
        g.give_if(x.at_most(last), x)


# An integer from 0 to `last`.
_UP_TO = {
    "Generator": _up_to(_multiplied),
    "RandomState": _up_to(_masked),
    "Random": _python_up_to,
}


def _piece(g: Stream, bits: int) -> Word:
    """Narrow integers share a word of 32 bits, whose rest is lost at the end of the array."""
    word, left = g.spare.at(0, "i32"), g.spare.at(1, "i32")
    with g.when(left.equals(0)):
        word.set(next32(g))
        left.set(32 // bits)
    piece = word.resized(bits)
    word.set(word >> bits)
    left.set(left - 1)
    return piece


def integers(family: str, bits: int) -> Sampler:
    """From `low` to `last`, which have so many bits."""

    @inline
    def narrow(g: Stream, last: Word) -> None:
        g.give_if(last.equals(0), last)
        if bits == 1:
            g.give(_piece(g, 1).resized(64))
            return
        method = _multiplied if family == "Generator" else _masked
        method(g, last, lambda g: _piece(g, bits), bits)

    def sample(g: Stream, /, *ends: Word) -> Word:
        low, last = ends
        offset = (_UP_TO[family] if bits >= 32 else narrow)(g, (last - low).resized(64))
        return low + offset.resized(max(bits, 8))

    return sample


def _swap(a: Cell, b: Cell) -> None:
    first, second = a.get(), b.get()
    a.set(second)
    b.set(first)


def _shuffle(g: Stream, up_to: Sampler, items: Word, count: Word, first: Word | int = 1) -> None:
    """Fisher and Yates's method, from the end down to position `first`."""
    for i in g.count(count - 1, first - 1, -1):
        _swap(items.at(i, "i64"), items.at(up_to(g, i), "i64"))


def _in_order(g: Stream, items: Word, count: Word) -> None:
    for i in g.count(0, count):
        items.at(i, "i64").set(i)


def permutation(g: Stream, family: str, out: Word, count: Word) -> None:
    _in_order(g, out, count)
    _shuffle(g, _UP_TO["Random" if family == "Random" else "RandomState"], out, count)


def scratch_words(count: Size, total: Size) -> Size:
    """Room for a hash set, or for all the items if there are at most 50 to each result."""
    return 4 * (count + 1) + minimum(total, 50 * (count + 1))


def _clear_set(g: Stream, scratch: Word, count: Word) -> Word:
    """Start a hash set that stays at most half full. Gives the mask of its positions."""
    mask = (g.number(2) << g.bit_length(count)) - 1
    g.fill(scratch, -1, (mask + 1) * 8)
    return mask


@inline
def _insert(g: Stream, scratch: Word, mask: Word, x: Word) -> None:
    """Gives whether it is new."""
    at = g.variable(x & mask)
    with g.repeat():
        slot = scratch.at(at, "i64")
        g.give_if(slot.equals(x), g.number(False, "i1"))
        with g.when(slot.equals(-1)):
            slot.set(x)
            g.give(g.number(True, "i1"))
        at.set((at + 1) & mask)


def distinct(g: Stream, out: Word, count: Word, scratch: Word, total: Word, mixed: Word) -> None:
    """`Generator.choice` without replacement: a shuffle of the tail, or Floyd's method."""
    up_to, start = _UP_TO["Generator"], total - count
    mixed = mixed.differs(0)
    many = (total > 10_000) & (count > total / g.select(mixed, g.number(50), 20))
    with g.when(many):
        _in_order(g, scratch, total)
        _shuffle(g, up_to, scratch, total, g.select(start > 1, start, 1))
        for i in g.count(0, count):
            out.at(i, "i64").set(scratch.at(start + i, "i64"))
        g.give()
    mask = _clear_set(g, scratch, count)
    for last in g.count(start, total):
        x = g.variable(up_to(g, last))
        with g.when(~_insert(g, scratch, mask, x)):
            x.set(last)
            _insert(g, scratch, mask, last)
        out.at(last - start, "i64").set(x)
    with g.when(mixed):
        _shuffle(g, up_to, out, count)


def sample(g: Stream, out: Word, count: Word, scratch: Word, total: Word) -> None:
    """`random.sample`: from a shrinking pool if that is smaller than a set, or else by retrying."""
    room = g.variable(1)
    with g.repeat() as until:
        until(room >= count * 3)
        room.set(room * 4)
    with g.when(total <= g.select(count > 5, room + 21, 21)):
        _in_order(g, scratch, total)
        for i in g.count(0, count):
            taken = scratch.at(_python_up_to(g, total - i - 1), "i64")
            out.at(i, "i64").set(taken)
            taken.set(scratch.at(total - i - 1, "i64"))
        g.give()
    mask = _clear_set(g, scratch, count)
    for i in g.count(0, count):
        with g.repeat() as until:
            x = _python_up_to(g, total - 1)
            until(_insert(g, scratch, mask, x))
        out.at(i, "i64").set(x)


def weighted(
    g: Stream, family: str, out: Word, count: Word, sums: Word, weights: Word, total: Word
) -> None:
    """Positions by their weights. NumPy scales the running sums, and Python the uniform number."""
    whole = g.variable(0.0)
    for i in g.count(0, total):
        whole.set(whole + weights.at(i, "double"))
        sums.at(i, "double").set(whole)
    for i in () if family == "Random" else g.count(0, total):
        sums.at(i, "double").set(sums.at(i, "double") / whole)
    for i in g.count(0, count):
        u = uniform(g) * whole if family == "Random" else uniform(g)
        # The sums are in order, so a search without branches finds what any other would.
        low, length = g.variable(0), g.variable(total)
        with g.repeat() as until:
            until(length <= 1)
            half = length >> 1
            low.set(g.select(sums.at(low + half - 1, "double") <= u, low + half, low))
            length.set(length - half)
        out.at(i, "i64").set(low)
