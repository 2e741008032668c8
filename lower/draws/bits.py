"""The bit generators, and the way to call NumPy's own samplers on them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Protocol

from saturate.calls.generators import NORMAL, PYTHON, field_at, state_type
from saturate.lower.draws.library import NUMPY
from saturate.lower.emit.builder import UNLIKELY
from saturate.lower.emit.module import LlvmModule
from saturate.lower.emit.scalar_code import Cell, ScalarCode, Word

LIKELY = ', !prof !{!"branch_weights", i32 100, i32 1}'

_WORDS, _MIDDLE = 624, 397  # of the Mersenne twister


class Stream(ScalarCode):
    """A function that draws. Its first parameters are the generator's state and a spare one: the
    cached normal, or the set-up that a sampler keeps from one element to the next."""

    def __init__(self, module: LlvmModule, source: str) -> None:
        super().__init__(module)
        self.source, self.is_twister = source, source in ("MT19937", PYTHON)
        self.state, self.spare = self.parameter("ptr", "noalias"), self.parameter("ptr", "noalias")

    def field(self, name: str, scalar: str, index: Word | int = 0, lanes: int = 0) -> Cell:
        return self.state.at(field_at(self.source, name)).place.at(index, scalar, lanes)

    def cached(self) -> tuple[Cell, Cell]:
        """Whether there is a normal left over, and that normal."""
        flag, value = (self.spare.at(field_at(NORMAL, x)).place for x in ("has_gauss", "gauss"))
        return Cell(flag, "i32"), Cell(value, "double")

    def numpy(self, name: str, result: str, *args: Word, first: Word | None = None) -> Word:
        """Call a sampler that NumPy exports. The `first` 64 bits that it gets are already drawn."""
        # Once its address is handed out, a state can no longer stay in registers.
        words = int(state_type(self.source).size)
        state = self.state if self.is_twister else self.room(words)
        context, bitgen = self.room(3), self.room(5)
        context.at(0, "ptr").set(state)
        context.at(1, "i64").set(first is not None)
        context.at(2, "i64").set(first or 0)
        bitgen.at(0, "ptr").set(context)
        for at, draw in enumerate((next64, next32, uniform, next64), 1):
            bitgen.at(at, "ptr").set(self.named(self._callback(draw)))
        if not self.is_twister:
            self.copy(state, self.state, 8 * words)
        drawn = self.call(NUMPY + name, result, bitgen, *args)
        if not self.is_twister:
            self.copy(self.state, state, 8 * words)
        return drawn

    def _callback(self, draw: Sampler) -> str:
        def write() -> str:
            g = Stream(self.module, self.source)
            g.fn.parameters.pop()
            context, g.spare = g.state, g.named("null")
            g.state = context.at(0, "ptr").get()
            if draw is next64:
                with g.when(context.at(1, "i64").differs(0)):
                    context.at(1, "i64").set(0)
                    g.give(context.at(2, "i64"))
            g.give(draw(g))
            return g.finish()

        return self.module.shared(("callback", draw, self.source), write)


class Sampler(Protocol):
    def __call__(self, g: Stream, /, *args: Word) -> Word: ...


def routine(attributes: str = "") -> Callable[[Callable[..., Word | None]], Sampler]:
    """Makes a function of the generated code, which may `give` its result early."""

    def decorate(write: Callable[..., Word | None]) -> Sampler:
        def define(outer: Stream, scalars: tuple[str, ...]) -> tuple[str, str]:
            g = Stream(outer.module, outer.source)
            if (result := write(g, *map(g.parameter, scalars))) is not None:
                g.give(result)
            return g.finish(attributes), g.result

        @functools.wraps(write)
        def call(g: Stream, /, *args: Word) -> Word:
            words = [Word(g, x.value) for x in args]
            scalars = tuple(x.value.scalar for x in words)
            name, result = g.module.shared((write, g.source, scalars), lambda: define(g, scalars))
            return g.call(name, result, g.state, g.spare, *words)

        return call

    return decorate


inline = routine("alwaysinline")


@routine("noinline")
def _twist(g: Stream) -> None:
    def step(i: Word | int, following: Word | int, far: Word | int, lanes: int = 0) -> None:
        own, after, other = (g.field("key", "i32", at, lanes) for at in (i, following, far))
        y = (own & 0x80000000) | (after & 0x7FFFFFFF)
        own.set(other ^ (y >> 1) ^ (-(y & 1) & 0x9908B0DF))

    # A word depends on none that is less than 227 places before it, so vectors are safe.
    lanes, turn = 16, _WORDS - _MIDDLE
    for start, stop, far in (0, turn, _MIDDLE), (turn, _WORDS - 1, -turn):
        rest = stop - (stop - start) % lanes
        for i in g.count(start, rest, lanes):
            step(i, i + 1, i + far, lanes)
        for i in g.count(rest, stop):
            step(i, i + 1, i + far)
    step(_WORDS - 1, 0, _MIDDLE - 1)


def _tempered(y: Word) -> Word:
    y = y ^ (y >> 11)
    y = y ^ ((y << 7) & 0x9D2C5680)
    y = y ^ ((y << 15) & 0xEFC60000)
    return y ^ (y >> 18)


@inline
def _twister32(g: Stream) -> Word:
    position = g.variable(g.field("pos", "i32"))
    with g.when(~position.below(_WORDS), UNLIKELY):
        _twist(g)
        position.set(0)
    y = g.field("key", "i32", position.resized(64)).get()
    g.field("pos", "i32").set(position + 1)
    return _tempered(y)


@routine("noinline")
def _pair_over_the_end(g: Stream) -> Word:
    first = _twister32(g).resized(64)
    return first | (_twister32(g).resized(64) << 32)


@inline
def _twister_pair(g: Stream) -> Word:
    """Two words, the earlier in the low half."""
    position = g.field("pos", "i32").get()
    with g.when(~position.below(_WORDS - 1), UNLIKELY):
        g.give(_pair_over_the_end(g))
    pair = g.field("key", "i32", position.resized(64), 2).get()
    g.field("pos", "i32").set(position + 2)
    return _tempered(pair).bits_as("i64")


def _rotated_right(g: Stream, x: Word, by: Word) -> Word:
    return g.call("llvm.fshr.i64", "i64", x, x, by)


def _halves(x: Word) -> tuple[Word, Word]:
    return (x >> 64).resized(64), x.resized(64)


def _pcg64(g: Stream) -> Word:
    multiplier = g.number(0x2360ED051FC65DA44385DF649FCCF645, "i128")
    state = g.field("state", "i128") * multiplier + g.field("inc", "i128")
    g.field("state", "i128").set(state)
    high, low = _halves(state)
    return _rotated_right(g, high ^ low, high >> 58)


def _pcg64_dxsm(g: Stream) -> Word:
    multiplier, state = 0xDA942042E4DD58B5, g.field("state", "i128").get()
    g.field("state", "i128").set(state * multiplier + g.field("inc", "i128"))
    high, low = _halves(state)
    high = (high ^ (high >> 32)) * multiplier
    return (high ^ (high >> 48)) * (low | 1)


def _sfc64(g: Stream) -> Word:
    a, b, c, counter = (g.field("state", "i64", at) for at in range(4))
    result = a + b + counter
    counter.set(counter + 1)
    a.set(b ^ (b >> 11))
    b.set(c + (c << 3))
    c.set(_rotated_right(g, c, g.number(40)) + result)
    return result


@routine("noinline")
def _philox_block(g: Stream) -> None:
    carry = g.number(1)
    for at in range(4):
        word = g.field("counter", "i64", at)
        word.set(word + carry)
        carry = carry & word.equals(0).resized(64)
    x = [g.field("counter", "i64", at).get() for at in range(4)]
    key = [g.field("key", "i64", at).get() for at in range(2)]
    for _ in range(10):
        high0, low0 = _halves(x[0].resized(128) * 0xD2E7470EE14C6C93)
        high1, low1 = _halves(x[2].resized(128) * 0xCA5A826395121157)
        x = [high1 ^ x[1] ^ key[0], low1, high0 ^ x[3] ^ key[1], low0]
        key = [key[0] + 0x9E3779B97F4A7C15, key[1] + 0xBB67AE8584CAA73B]
    for at in range(4):
        g.field("buffer", "i64", at).set(x[at])


def _philox(g: Stream) -> Word:
    position = g.variable(g.field("buffer_pos", "i32"))
    with g.when(~position.below(4)):
        _philox_block(g)
        position.set(0)
    g.field("buffer_pos", "i32").set(position + 1)
    return g.field("buffer", "i64", position.resized(64))


_WIDE = {"PCG64": _pcg64, "PCG64DXSM": _pcg64_dxsm, "SFC64": _sfc64, "Philox": _philox}


@inline
def next64(g: Stream) -> Word:
    if g.is_twister:
        return _rotated_right(g, _twister_pair(g), g.number(32))
    return _WIDE[g.source](g)


@inline
def next32(g: Stream) -> Word:
    """A generator of 64 bits keeps the upper half for the next time."""
    if g.is_twister:
        return _twister32(g)
    has_half, half = g.field("has_uint32", "i32"), g.field("uinteger", "i32")
    with g.when(has_half.differs(0)):
        has_half.set(0)
        g.give(half)
    whole = next64(g)
    has_half.set(1)
    half.set((whole >> 32).resized(32))
    return whole.resized(32)


@inline
def uniform(g: Stream) -> Word:
    """53 bits, as a float from 0 up to 1."""
    if not g.is_twister:
        return (next64(g) >> 11).real() * 2.0**-53
    pair = _twister_pair(g)
    return (((pair & 0xFFFFFFE0) << 21) | (pair >> 38)).real() * 2.0**-53
