"""Draws the arguments of a call."""

import numpy as np
from hypothesis import strategies as st

FLOATS = ("f8", "f4")
INEXACT = (*FLOATS, "c16", "f2", "c8")
INTEGERS = ("i8", "i4", "u1", "i1", "u4")
REALS = (*FLOATS, *INTEGERS, "f2")
NUMBERS = (*REALS, "c16", "c8")
DTYPES = (*NUMBERS, "?")
OMITTED = object()


def call(*args, **kwargs):
    return args, {name: x for name, x in kwargs.items() if x is not OMITTED}


class Draw:
    """Arrays become inputs of the program under test; lists and scalars are its constants."""

    def __init__(self, random, sizes=(3, 2, 4, 5, 1, 3, 2, 4, 6, 1, 0)):
        self.random, self.sizes = random, sizes
        self.rng = np.random.default_rng(random.getrandbits(32))

    def one(self, *options):
        return self.random.choice(options)

    def maybe(self, *options):
        """One of the options, or as often nothing."""
        return self.one(*options) if self.flag() else OMITTED

    def flag(self):
        return self.one(False, True)

    def int(self, low, high):
        return self.random.randint(low, high)

    def shape(self, rank=(0, 3), least=0):
        rank = rank if isinstance(rank, int) else self.int(*rank)
        return tuple(max(self.one(*self.sizes), least) for _ in range(rank))

    def shrunk(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.one(n, n, 1) for n in shape[self.one(0, self.int(0, len(shape))) :])

    def array(self, shape=None, dtypes=DTYPES, rank=(0, 3), least=0, special=False):
        """Small multiples of a half, so that there are ties and sums are exact."""
        shape = self.shape(rank, least) if shape is None else shape
        dtype = np.dtype(self.one(*dtypes))
        data = self.rng.integers(0 if dtype.kind == "u" else -4, 5, shape)
        if dtype.kind in "fc":
            data = data / 2 + (1j * self.rng.integers(-2, 3, shape) if dtype.kind == "c" else 0)
        if special and dtype.kind == "f" and self.flag():
            odd = self.rng.choice(
                [np.nan, np.nan, np.inf, -np.inf] if special is True else special, shape
            )
            data = np.where(self.rng.random(shape) < 0.25, odd, data)
        return self.strided(np.asarray(data > 0 if dtype.kind == "b" else data).astype(dtype))

    def strided(self, a):
        layout = self.one("dense", "dense", "fortran", "reversed", "spaced") if a.ndim else "dense"
        if layout == "reversed":
            return a[::-1].copy()[::-1]
        if layout == "spaced":
            return np.repeat(a, 2, -1)[..., ::2]
        return np.asfortranarray(a) if layout == "fortran" else a

    def vector(self, n=None, dtypes=DTYPES, least=0, special=False):
        return self.array(None if n is None else (n,), dtypes, 1, least, special)

    def mask(self, shape):
        return self.array(shape, ["?"])

    def indices(self, shape, n, wrap=True):
        """Indices into `n` elements; now and then one may be out of bounds."""
        reach = max(n + (self.int(0, 11) == 0), 1)
        return self.rng.integers(-reach * wrap, reach, shape).astype(self.one("i8", "i4", "i1"))

    def given(self, a):
        """An array as an input, or as a constant."""
        return a if self.flag() or not a.size else a.tolist()

    def scalar(self, x):
        """A number as a constant, or as an input."""
        return self.one(x, x, np.array(x))

    def axis(self, a):
        return self.int(-a.ndim, a.ndim - 1) if a.ndim else 0

    def axes(self, a):
        chosen = tuple(self.random.sample(range(a.ndim), self.int(0, a.ndim)))
        return self.one(None, chosen, self.axis(a) if a.ndim else None)

    def increasing(self, n, dtypes=FLOATS):
        return (self.rng.integers(1, 3, n).cumsum() - 3).astype(self.one(*dtypes))

    def matrix(self, dtypes=("f8", "f4", "c16", "i8"), batch=(0, 1)):
        """Well-conditioned, Hermitian and positive definite."""
        n = self.int(1, 4)
        a = self.array((*self.shape(batch, 1), n, n), dtypes)
        return a @ a.conj().mT + 4 * np.eye(n, dtype=a.dtype)

    def slice(self, n):
        start, stop = (self.one(None, self.scalar(self.int(-n - 1, n + 1))) for _ in range(2))
        return slice(start, stop, self.one(None, None, 2, -1, -2, 3))

    def key(self, shape, advanced=True):
        items, axis, rows = [], 0, self.shape((1, 2))
        while axis < len(shape) and self.int(0, 7):
            n = shape[axis]
            kind = self.one("slice", "int", "new", "dots", *["array", "array", "mask"] * advanced)
            if kind == "mask":
                rank = self.one(1, 1, self.int(0, len(shape) - axis))
                items.append(self.given(self.mask(shape[axis : axis + rank])))
                axis += rank
            elif kind == "new":
                items.append(None)
            elif kind == "dots" and not any(item is ... for item in items):
                items.append(...)
                axis = self.int(axis, len(shape))
                items += [self.one(self.slice(m), self.indices((), m)) for m in shape[axis:]]
                break
            else:
                index = self.indices((self.shrunk(rows) or (1,)) if kind == "array" else (), n)
                items.append(self.slice(n) if kind == "slice" else self.given(index))
                axis += 1
        return tuple(items)


draws = st.randoms(use_true_random=True).map(Draw)
