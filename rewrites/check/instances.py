"""Random arguments for a rule, derived from the pattern of its left side.

A result type is drawn first, and then each op's attributes and operands, from the root down.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from saturate.ir.expr import hint
from saturate.ir.index import IndexMap, axes
from saturate.ir.primitives import COMBINERS, LABELS
from saturate.ir.program import DEFINITIONS, Attrs
from saturate.ir.types import DTYPES, F64, Type
from saturate.rewrites.bands import Band, Zeros
from saturate.rewrites.check.narrow import NARROW
from saturate.rewrites.facts import MODERATE, Facts
from saturate.rewrites.patterns import ANY, RESULT, Function, Hole, Pattern, Spread, Term
from saturate.rewrites.rule import Numerics, Rule, require

Shape = tuple[int, ...]
DTYPE_POOL = [
    DTYPES[x] for x in ["f64", "f32"] * 4 + ["i32", "i8", "u8", "i64", "bool", "f16", "c128"]
]
FUNCTIONS = {
    1: ["negative", "absolute", "floor"],
    2: ["subtract", "maximum", "multiply"],
    3: ["fma"],
}
COMPARISONS = ["less", "less_equal", "equal", "not_equal", "subtract"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]
CONSTANTS = [*SPECIAL[:3] * 3, *SPECIAL, 2, 2, 3, 4, -2, -3, 8, 0.5, -0.5, 1.5, -1.5, 2.5, 0.3]
CONSTANTS += [49, 100, 100.5]
_SHAPED = ["constant", "empty", "iota", "view", "pad", "update", "reduce", "contract", "gather"]
SOLVERS = ("lapack", "solution", "triangular_solve")
_SHAPED += (*SOLVERS, "sorted_rows")
RANKS = {"Matrix": 2, "Banded": 2, "Vector": 1, "Scalar": 0}
BANDS = [(-math.inf, 0), (0, math.inf), (0, 0), (0, 0), (-1, 1), (-2, 0), (1, 1), (-1, 2), (1, 2)]
BANDS += [(-math.inf, 1), (-1, math.inf), (-math.inf, -1), (-2, -1), (0, 1)]


class Instance:
    """Arguments for one pattern of a rule, and data for the arrays among them.

    `choices` are fractions, each of which picks one of some options. `Declined` is raised if they
    lead to shapes that do not fit together.
    """

    def __init__(self, choices: Iterator[float], rule: Rule, pattern: Pattern) -> None:
        self.choices, self.rule, self.terms = choices, rule, pattern.terms
        self.dtype = self.pick(DTYPE_POOL)
        self.solves = any(term.name in SOLVERS for term in self.terms)
        banded = [name for name in pattern.leaves if rule.kinds[name] == "Banded"]
        self.bands = {name: Band(*self.pick(BANDS)).doubted(self.pick([0, 1])) for name in banded}
        # Most sizes are this one, where matrices must be square.
        self.side = self.pick([3, 4, 2, 5, 1]) if self.solves or banded else None
        self.may_refuse = self.solves or rule.fusing  # some finite data, by giving NaN
        self.dtype = self.pick([F64] * 7 + [self.dtype]) if self.solves else self.dtype
        self.strays = self.pick(range(4)) == 3  # a search matches a mask's ops on any dtype
        scaled = "Bytes" in rule.kinds.values() and "Spread" in rule.kinds.values()
        self.moderate = scaled and self.pick([True, True, True, False])  # the scales of bytes
        self.bound: dict[str, Any] = {}
        self.types: dict[str, Type] = {}
        self.ranks = {name: RANKS.get(rule.kinds[name]) for name in pattern.leaves}
        self.ranks |= {name: 0 for name, type in pattern.leaves.items() if not type.shape}
        self.sources: dict[str, list[Shape]] = {}  # the operands of the op that bound each hole
        self.dtypes = {name: self._dtype(type) for name, type in pattern.leaves.items()}
        self.bound |= {name: self.pick([1, 2, 2, 3, 0, -1, -2]) for name in pattern.integers}
        if rule.name in NARROW and self.pick([True, True, True, False]):
            for name, x in NARROW[rule.name](self.pick).items():
                if name in self.ranks:
                    self.types[name] = Type(self.dtypes[name], x)
                elif name.removesuffix(".map") in pattern.parameters:
                    self.bound[name] = x
            require(self.types.keys() == self.ranks.keys())
            self._remaining()
        elif all(map(_is_open, self.terms)) or any(map(_needs_shapes, self.terms)):
            self._term(0, self.shape())
        else:
            self._free()

    def pick(self, options: Sequence[Any]) -> Any:
        return options[int(next(self.choices) * len(options))]

    def _remaining(self) -> None:
        """The functions and constants that a narrow draw has left open."""
        for position, term in enumerate(self.terms):
            if term.function:
                self.bound.setdefault(term.function, self._function(term))
            elif term.name == "constant":
                self._term(position, ())

    def size(self) -> int:
        if self.side and self.pick(range(5)):
            return self.side
        return self.pick([3, 2, 3, 4, 1])

    def shape(self, rank: int | None = None) -> Shape:
        return tuple(
            self.size() for _ in range(self.pick([2, 2, 1, 3, 0]) if rank is None else rank)
        )

    def shuffled(self, items: Sequence[Any]) -> list[Any]:
        return sorted(items, key=lambda _: next(self.choices))

    def _dtype(self, traced: Type) -> np.dtype:
        if traced.dtype == np.uint8 and not self.strays:
            return self.pick([DTYPES["u8"], DTYPES["i8"]] * 4 + [DTYPES["u16"]])
        return self.dtype if traced.dtype == F64 or self.strays else traced.dtype

    def _free(self) -> None:
        """For a left side in plain NumPy: arrays of one shape, or of sizes that often agree."""
        grown = self.pick([0, 0, 2, 5])
        common, sizes = (tuple(n + grown for n in x) for x in (self.shape(), self.shape(2)))
        for name, rank in self.ranks.items():
            shape = common if rank is None else tuple(self.pick(sizes) for _ in range(rank))
            self.types[name] = Type(self.dtypes[name], shape)
        for position, term in enumerate(self.terms):
            if term.name == "constant":
                self._term(position, ())

    def _operand(self, operand: int | str, shape: Shape) -> None:
        if isinstance(operand, int):
            return self._term(operand, shape)
        type = Type(self.dtypes[operand], shape)
        require(self.types.setdefault(operand, type) == type)
        require(self.ranks[operand] in (None, len(shape)))

    def _is_scalar(self, operand: int | str) -> bool:
        if isinstance(operand, str):
            return self.ranks[operand] == 0
        return self.terms[operand].name == "constant" and not self.terms[operand].type.shape

    def _term(self, position: int, shape: Shape) -> None:
        term = self.terms[position]
        holes = {key: x.parameter for key, x in term.attrs.items() if isinstance(x, Hole)}
        if term.function:
            self.bound[term.function] = self._function(term)
        reused = [name for name in holes.values() if name in self.bound]
        if reused and term.name in ("view", "update"):
            shapes = [self.sources[reused[0]][0], self.bound[reused[0]].shape][: len(term.operands)]
        elif reused and len(reused) == len(holes):
            shapes = self.sources[reused[0]]
        else:
            draw = getattr(self, f"_{term.name}") if term.name in _SHAPED else self._elementwise
            attrs, shapes = draw(term, shape)
            self.bound = {name: attrs[key] for key, name in holes.items()} | self.bound
            self.sources |= dict.fromkeys(holes.values(), shapes)
        for operand, source in zip(term.operands, shapes, strict=True):
            self._operand(operand, source)

    def _function(self, term: Term) -> Function:
        if term.name != ANY:
            return Function(term.name)
        counts = any(isinstance(x, int) and self.terms[x].name == "iota" for x in term.operands)
        self.dtype = np.dtype(np.int64) if counts else self.dtype
        name = self.pick(COMPARISONS if counts else FUNCTIONS[len(term.operands)])
        require(name != "fma" or self.dtype.kind == "f")
        return Function(name, Attrs(), len(term.operands) == 2 and self.pick([False, True]))

    def _elementwise(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        scalars = [self._is_scalar(x) for x in term.operands]
        if len(set(term.operands)) > 1 and not any(scalars) and self.pick(range(8)) == 7:
            scalars[self.pick(range(len(scalars)))] = True
        return {"dtype": self.pick(DTYPE_POOL)}, [() if x else shape for x in scalars]

    def _constant(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        dtype = self._dtype(term.type)
        if not term.type.shape:
            extremes = _extremes(dtype) if self.pick(range(8)) == 7 else []
            return {"value": _converted(self.pick(extremes or CONSTANTS), dtype)[()]}, []
        shape = self.pick([shape, (3, 3), (2, 2), (9, 9)])
        uniform = np.full(shape, _converted(self.pick(CONSTANTS), dtype))
        array = self.pick([uniform, uniform, np.eye(3, dtype=dtype), np.zeros(shape, dtype)]).copy()
        for _ in range(self.pick([0, 0, 1, 2])):
            array.flat[self.pick(range(array.size))] = _converted(self.pick(CONSTANTS), dtype)
        return {"value": array}, []

    def _empty(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        return {"type": Type(self.dtype, shape)}, []

    def _iota(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        taken = [e for x in self.bound.values() if isinstance(x, IndexMap) for e in x.index]
        along = self.pick([x for x in axes(shape) if x not in taken] * 4 + [*axes(shape), 0])
        if len(shape) > 1 and self.pick(range(8)) == 7:
            along -= self.pick(axes(shape))
        index = along * self.pick([1] * 7 + [2]) + self.pick([0] * 8 + [1, -1, 3, -4])
        return {"map": IndexMap(shape, (index,))}, []

    def _view(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        if self._is_scalar(term.operands[0]):
            return {"map": IndexMap(shape, ())}, [()]
        kind = self.pick(["broadcast", "broadcast", "slice", "transpose", "reshape", "mixed"])
        if any(x.name == "update" and x.attrs == term.attrs for x in self.terms):
            kind = "slice"  # what is stored through must be one to one
        at, parts = axes(shape), []
        for i in range(len(shape)) if self.pick([0, 1]) else self.shuffled(range(len(shape))):
            n = shape[i]
            forms = {
                "broadcast": [[], [(at[i], n)]],
                "transpose": [[(at[i], n)]],
                "slice": [
                    [(at[i], n)],
                    [(at[i] + 1, n + 2)],
                    [(n - 1 - at[i], n)],
                    [(2 * at[i], 2 * n)],
                ],
                "reshape": [[(at[i] // 2, (n + 1) // 2), (at[i] % 2, 2)], [(at[i], n)]],
            }
            others = [[(at[i], n)] * 2, [(at[i] + at[0], n + shape[0])], [(at[i], n), (1, 2)]]
            parts += self.pick(forms.get(kind) or [*others, *forms["slice"], []])
        return {"map": IndexMap(shape, tuple(i for i, _ in parts))}, [tuple(n for _, n in parts)]

    def _pad(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        index = tuple(i + self.pick([-1, 0, 1, -4, 3]) for i in axes(shape))
        return {"map": IndexMap(shape, index)}, [self.shape(len(shape)), ()]

    def _update(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        lengths = [self.pick(range(n, -1, -1)) for n in shape]  # 0 drops the axis
        if (slanted := self.pick(range(2 * len(shape) + 1))) < len(shape):
            lengths = [min(length, 2) for length in lengths]
        order = self.shuffled([i for i, n in enumerate(lengths) if n])
        piece = tuple(lengths[i] for i in order)
        index = []
        for i, (n, length) in enumerate(zip(shape, lengths, strict=True)):
            along = axes(piece)[order.index(i)] if length else 0
            room = n - max(length, 1)
            if i == slanted and piece and piece[other := self.pick(range(len(piece)))] <= room + 1:
                along += axes(piece)[other]  # a stride, a diagonal or a shear
                room -= piece[other] - 1
            start = along + self.pick(range(room + 1))
            index.append(self.pick([start, start, start, n - 1 - start]))
        return {"map": IndexMap(piece, tuple(index))}, [shape, piece]

    def _reduce(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        source = [(n, False) for n in shape]
        for n in self.shape(self.pick([1, 1, 2])):
            source.insert(self.pick(range(len(source) + 1)), (self.pick([n, n, 1]), True))
        over = tuple(i for i, (_, reduced) in enumerate(source) if reduced)
        combine = self.pick([*list(COMBINERS)[:4] * 3, *COMBINERS])
        return {"axes": over, "combine": combine}, [tuple(n for n, _ in source)]

    def _contract(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        summed = self.shape(self.pick([1, 1, 1, 2, 0]))
        sizes = dict(zip(LABELS, shape + summed, strict=False))
        out = LABELS[: len(shape)]
        sides = {k: self.pick(["l", "r", "l", "r", "lr"]) if k in out else "lr" for k in sizes}
        left, right = ("".join(self.shuffled([k for k in sizes if s in sides[k]])) for s in "lr")
        shapes = [tuple(sizes[k] for k in labels) for labels in (left, right)]
        return {"spec": f"{left},{right}->{out}"}, shapes

    def _gather(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        rank, count = self.pick([1, 1, 2, 0]), len(term.operands) - 1
        return {}, [self.shape(count) + shape[rank:], *[shape[:rank]] * count]

    def _flags(self, term: Term) -> dict[str, Any]:
        return {name: self.pick([False, True]) for name in term.attrs}

    def _sorted_rows(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        return self._flags(term), [shape]

    def _solution(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        require(len(shape) >= 2)
        return self._flags(term), [(*shape[:-1], shape[-2]), shape][: len(term.operands)]

    _triangular_solve = _solution

    def _lapack(self, term: Term, shape: Shape) -> tuple[dict[str, Any], list[Shape]]:
        """`shape` is that of the determinants, of the singular or eigenvalues, or of a matrix."""
        if term.attrs["name"].endswith("det"):
            return {}, [(*shape, *[self.size()] * 2)]
        if term.attrs["name"].startswith(("svd", "eig")):
            return {}, [(*shape, self.size())]
        return self._solution(term, shape)

    def arguments(self) -> dict[str, Any]:
        """By name, arrays first."""
        found: dict[str, Any] = {name: Facts(self.types[name]) for name in self.ranks} | self.bound
        for name in self.ranks:
            if name in self.bands:
                found[name] = found[name]._replace(zeros=Zeros(self.bands[name]))
            if self.rule.kinds[name] == "Spread":
                array = found[name]._replace(moderate=self.moderate)
                found[name] = Spread(array, found.pop(f"{name}.map", None))
        return found

    def data(self, picks: np.ndarray) -> list[np.ndarray]:
        """The arrays, whose elements are chosen by the bytes `picks`, which are used in a cycle."""
        arrays = []
        for name in self.ranks:
            type = self.types[name]
            count = math.prod(map(hint, type.shape)) * (2 if type.dtype.kind == "c" else 1)
            pool = np.array(self._pool(type.dtype, int(picks[-1]) % 3), float)
            values = pool[np.resize(picks, count) % len(pool)]
            values = values.view(complex) if type.dtype.kind == "c" else values
            arrays.append(_converted(values, type.dtype).reshape(tuple(map(hint, type.shape))))
            arrays[-1] = self._structured(name, arrays[-1], int(picks[0]))
            picks = np.roll(picks, -count)
        return arrays

    def _structured(self, name: str, x: np.ndarray, pick: int) -> np.ndarray:
        """With the zeros that its band says, or mostly definite if it is to be factored so."""
        if name in self.bands:
            (low, high, sure), (row, column) = self.bands[name], np.indices(x.shape)
            outside = np.nan if not sure and pick % 8 == 7 and x.dtype.kind == "f" else 0
            return np.where(
                (low <= column - row) & (column - row <= high), x, x.dtype.type(outside)
            )
        if self.moderate and self.rule.kinds[name] == "Spread":
            return np.where(abs(x) <= np.float64(MODERATE), x, x.dtype.type(0.3))
        names = (str(term.attrs.get("name")) for term in self.terms)
        if any(name.startswith("cholesky") for name in names) and pick % 4:
            return x + (8 * x.shape[-1] * np.eye(*x.shape[-2:])).astype(x.dtype)
        return x

    def _pool(self, dtype: np.dtype, wildness: int) -> list[float]:
        """Numbers that suit the rule's class; sums of small integers are exact in any order."""
        sums = any(term.name in ("reduce", "contract") for term in self.terms)
        numerics = self.rule.numerics
        pool: list[Any] = [1, 2, -1, 3, -2, 0, 4, -3]
        if numerics == Numerics.REAL:
            pool = [1, 2, 3, 0.5, 1.25, 0.3, -1, -2, -0.7, 3.5]
        elif numerics == Numerics.REORDERS:
            pool = [x for x in pool if x] + [0.5, -0.3, 7.1]
        elif sums:
            rounded = self.bound.get("combine") == "multiply"  # a product's order is the user's
            pool += [0.3, -7.1, 1.7] * rounded
            # Where special values are common, most sums are NaN, and any two forms agree.
            pool = [pool, pool * 4 + [0, math.inf, -math.inf], pool + SPECIAL][wildness]
        else:
            pool += [*SPECIAL, *_extremes(dtype), 0.1, -0.7, 1 / 3, 49, 1e10, -20.5, 300]
        return pool


def _needs_shapes(term: Term) -> bool:
    """Whether it has a hole or a function that only drawing from the root down fills in."""
    holes = any(isinstance(x, Hole) for x in term.attrs.values())
    return bool(term.function) or (holes and term.name != "constant")


def _is_open(term: Term) -> bool:
    """Whether the shapes of an op's operands can be drawn from that of its result."""
    holes = any(isinstance(x, Hole) for x in term.attrs.values())
    known = term.name in (ANY, RESULT, "constant", "gather", *SOLVERS)
    return holes or known or DEFINITIONS[term.name].elementwise


def _extremes(dtype: np.dtype) -> list[float]:
    if dtype.kind in "iu":
        return [float(np.iinfo(dtype).min), float(min(np.iinfo(dtype).max, 2**62))]
    if dtype.kind == "b":
        return []
    info = np.finfo(dtype)
    return [float(x) for x in (info.max, -info.max, info.tiny, info.smallest_subnormal, info.eps)]


def _converted(x: Any, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        if dtype.kind in "iu":
            return np.nan_to_num(x, posinf=7, neginf=-7).astype(np.int64).astype(dtype)
        return np.asarray(x).astype(dtype)
