"""Random draws as ops. A generator's state is an array, which each draw takes and gives anew.

The reference for a draw is the real generator, put in that state.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate.calls import generators
from saturate.calls.generators import NORMAL, PYTHON, PYTHON_NORMAL, state_type
from saturate.ir.builder import current
from saturate.ir.errors import expect
from saturate.ir.expr import Size
from saturate.ir.program import Definition, Kind, Op, Var, define, symbols_in
from saturate.ir.types import F64, Type
from saturate.ir.value import Value, as_value

# A draw from a known state becomes a constant, unless that would keep more elements than this.
MOST_FOLDED = 1 << 22


def cache_of(family: str) -> str:
    """The kind of state in which a family of generators keeps its spare normal."""
    return PYTHON_NORMAL if family == PYTHON else NORMAL


def real_generator(family: str, source: str, states: Sequence[np.ndarray]) -> Any:
    bits = generators.made(source)
    generator = bits if family == PYTHON else getattr(np.random, family)(bits)
    generators.restore(source, bits, states[0])
    for cached in states[1:]:
        generators.restore(cache_of(family), generator, cached)
    return generator


def states_of(
    generator: Any, family: str, source: str, before: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The states of a `real_generator` that was made from those `before`."""
    bits = generators.saved(source, generator if family == PYTHON else generator._bit_generator)
    if source == "MT19937":
        bits.view(np.uint8)[generators.RESEEDED] = before[0].view(np.uint8)[generators.RESEEDED]
    return [bits, *(generators.saved(cache_of(family), generator) for _ in before[1:])]


def _from_python(rng: random.Random, method: str, given: list[Any], n: int, total: int) -> Any:
    if method == "permutation":
        rng.shuffle(order := list(range(n)))
        return order
    if method == "sample":
        return rng.sample(range(total), n)
    if method == "weighted":
        return rng.choices(range(len(given[0])), given[0], k=n)
    name = "randint" if method == "integers" else method.partition(".")[0]
    return [getattr(rng, name)(*given) for _ in range(n)]


def _from_numpy(rng: Any, method: str, given: Sequence[np.ndarray], type: Type, total: int) -> Any:
    dtype, shape = type
    if method == "permutation":
        return rng.permutation(type.size)
    if method == "distinct":
        return rng.choice(total, shape, replace=False, shuffle=bool(given[0]))
    if method == "weighted":
        sums = given[0].cumsum()
        return (sums / sums[-1]).searchsorted(rng.random(shape), "right")
    if method == "integers" and isinstance(rng, np.random.Generator):
        return rng.integers(*given, shape, dtype, endpoint=True)
    if method == "integers":
        return rng.randint(given[0], given[1].astype(object) + 1, shape, dtype)
    return getattr(rng, method)(*given, shape, *([dtype] if dtype == np.float32 else []))


def _draw(
    *operands: np.ndarray, family: str, source: str, method: str, cached: bool, **result: Any
) -> list[np.ndarray]:
    states, given = operands[: 1 + cached], operands[1 + cached :]
    rng, type, total = real_generator(family, source, states), result["type"], result["total"]
    if family == PYTHON:
        drawn = _from_python(rng, method, [x.tolist() for x in given], type.size, total)
    else:
        drawn = _from_numpy(rng, method, given, type, total)
    drawn = np.asarray(drawn, type.dtype).reshape(type.shape)
    return [*states_of(rng, family, source, states), drawn]


def _draw_type(
    *operands: Type, family: str, source: str, method: str, cached: bool, type: Type, total: Size
) -> list[Type]:
    expect(family in ("Generator", "RandomState", PYTHON), f"unknown generator {family!r}")
    sources = (PYTHON,) if family == PYTHON else generators.BIT_GENERATORS
    expect(source in sources, f"{family} cannot draw from {source!r}")
    states = [state_type(source), state_type(cache_of(family))][: 1 + cached]
    expect(list(operands[: len(states)]) == states, f"a draw starts with its states, {states}")
    for given in operands[len(states) :]:
        fits = given.dtype == F64 if method == "weighted" else given.shape in ((), type.shape)
        expect(fits, f"{method} cannot make {type} from {given}")
    return [*states, type]


def _states(op: Op) -> tuple[Var, ...]:
    return op.operands[: len(op.results) - 1]


# As an effect, a draw stays after the checks on its parameters, which keep it from looping forever.
define(
    Definition(
        "draw", _draw_type, _draw, kind=Kind.OPAQUE, may_fail=False, effect=True, overwrites=_states
    )
)


def draw(
    family: str,
    source: str,
    method: str,
    states: Sequence[Value],
    parameters: Sequence[Value],
    type: Type,
    total: Size = 0,
) -> list[Value]:
    """The new states, and then the numbers. Each parameter is a scalar or has their shape.

    These methods give positions: "permutation"; "weighted", by its parameter; and "distinct" and
    "sample", without repeats among `total`. "integers" takes the least and the greatest.
    """
    operands = [*states, *parameters]
    attrs: dict[str, Any] = {"family": family, "source": source, "method": method}
    attrs |= {"cached": len(states) > 1, "type": type, "total": total}
    known = [x.constant.array for x in operands if x.constant is not None]
    if len(known) == len(operands) and not symbols_in((type, total)):
        try:
            if int(type.size) <= MOST_FOLDED:
                return list(map(as_value, _draw(*known, **attrs)))
        except (ValueError, ArithmeticError):
            pass  # the check that comes before the draw reports this
    return current().emit("draw", operands, attrs)


def seeded_state(seed: Any = None, *, source: str, legacy: bool) -> np.ndarray:
    """`legacy` is how `RandomState` seeds its twister. With no seed, the system gives one."""
    if source == PYTHON:
        return generators.saved(source, random.Random(seed))
    if not legacy:
        return generators.saved(source, getattr(np.random, source)(seed))
    bits = np.random.MT19937(0)
    bits._legacy_seeding(seed)  # type: ignore[attr-defined]
    words = generators.saved(source, bits)
    words.view(np.uint8)[generators.RESEEDED] = 1
    return words


def _seeded_type(*seed: Type, source: str, legacy: bool) -> Type:
    expect(source in (PYTHON, *generators.BIT_GENERATORS), f"unknown bit generator {source!r}")
    expect(len(seed) < 2 and all(x.dtype.kind in "iu" for x in seed), "a seed is made of integers")
    return state_type(source)


def _seeded(*seed: np.ndarray, source: str, legacy: bool) -> np.ndarray:
    return seeded_state(*(x.tolist() for x in seed), source=source, legacy=legacy)


define(Definition("seeded", _seeded_type, _seeded, may_fail=True, effect=True, host=True))


def _hand_back_type(loaded: Type, final: Type) -> list[Type]:
    expect(loaded == final and loaded in map(state_type, generators.SOURCES), "not a state")
    return []


# hand_back(input, final) leaves a state in the generator that an input was loaded from. The
# interpreter's inputs are attached to none.
define(
    Definition(
        "hand_back", _hand_back_type, lambda *_: [], kind=Kind.OPAQUE, may_fail=True, effect=True
    )
)
