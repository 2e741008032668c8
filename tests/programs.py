"""Random programs of primitives, for comparing compiled code with the interpreter."""

import numpy as np

import saturate  # noqa: F401 (registers NumPy's functions)
from saturate.ir import control, primitives
from saturate.ir.builder import Builder
from saturate.ir.expr import Symbol, hint
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import Type
from saturate.ir.value import Value, as_value

SIZES = (1, 2, 3, 4, 5, 7, 8, 13, 16, 19, 33, 64, 70, 130)
MOST_ELEMENTS = 60_000


class Generator:
    """Data are small integers, so that sums are exact in any order and in any dtype."""

    def __init__(self, seed, symbolic=False, regions=False):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(self.pick(["f4", "f8", "f8", "i4", "i8", "i2", "u1"]))
        self.sizes = [self.pick(SIZES) for _ in range(3)]
        self.actual = {}
        if symbolic:
            symbol = Symbol("n", 2, None, self.pick([5, 40, 300]))
            self.sizes[0], self.actual = symbol.expr, {symbol.expr: self.pick(SIZES[1:])}
        self.builder, self.args, self.values = Builder(), [], []
        self.moves = [self.elementwise] * 4 + [self.view] * 3 + [self.reduce] * 2
        self.moves += [self.contract, self.contract, self.update, self.pad, self.scan]
        self.moves += [self.gather, self.scatter, self.reshape, self.normalize, self.stencil]
        self.moves += [self.loop, self.loop, self.branch] if regions else []
        self.depth = 0

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def fits(self, shape):
        return np.prod([max(hint(n), self.actual.get(n, 0), 1) for n in shape]) <= MOST_ELEMENTS

    def new(self, shape):
        if not self.fits(shape) or not all(isinstance(n, int) or n in self.actual for n in shape):
            return primitives.full(shape, 2, self.dtype)
        data = self.rng.integers(-3, 4, [self.actual.get(n, n) for n in shape]).astype(self.dtype)
        if data.shape == shape and self.rng.random() < 0.25:
            return as_value(data)
        self.args.append(data)
        return self.builder.input(Type(self.dtype, shape))

    def value(self):
        return self.pick(self.values[-3:] if self.rng.random() < 0.7 else self.values)

    def like(self, shape):
        found = [v for v in self.values if v.shape == shape]
        return self.pick(found) if found and self.rng.random() < 0.7 else self.new(shape)

    def tame(self, x):
        return np.minimum(np.maximum(x, 0 if self.dtype.kind == "u" else -9), 9)

    def elementwise(self, x):
        shape = tuple(n if self.rng.random() < 0.8 else 1 for n in x.shape)
        y = self.like(shape[self.rng.integers(len(shape) + 1) * self.rng.integers(2) :])
        choices = [np.add, np.subtract, np.maximum, lambda a, b: np.where(a < b, a, b + 1)]
        return self.pick([*choices, lambda a, b: self.tame(a * b)])(x, y)

    def slices(self, x):
        shape, parts = [], []
        for n in x.shape:
            if not isinstance(n, int):
                start, step, count = self.pick([(0, 1, n), (n - 1, -1, n)])
            else:
                start, stop = sorted(map(int, self.rng.integers(0, n + 1, 2)))
                chosen = self.pick([range(n), range(n), range(start, stop), range(1, n)])
                chosen = chosen[:: self.pick([1, 1, 1, 2, -1, 5])]
                start, step, count = chosen.start, chosen.step, len(chosen)
            shape.append(count)
            parts.append((start, step))
        index = tuple(a + b * i for (a, b), i in zip(parts, axes(tuple(shape)), strict=True))
        return IndexMap(tuple(shape), index)

    def view(self, x):
        if self.rng.random() < 0.4:
            return x.transpose(self.rng.permutation(x.ndim).tolist())
        return primitives.view(x, self.slices(x))

    def reshape(self, x):
        shape = list(x.shape)
        if len(shape) > 1 and self.rng.random() < 0.6:
            at = self.rng.integers(len(shape) - 1)
            shape[at : at + 2] = [shape[at] * shape[at + 1]]
        else:
            self.rng.shuffle(shape)
        return primitives.view(x, IndexMap.reshape(x.shape, tuple(shape)))

    def over(self, x):
        return [axis for axis in range(x.ndim) if self.rng.random() < 0.5]

    def reduce(self, x):
        total = primitives.reduce(x, self.pick(["add", "add", "maximum"]), self.over(x))
        return self.tame(total)

    def normalize(self, x):
        over = self.over(x)
        kept = tuple(1 if axis in over else n for axis, n in enumerate(x.shape))
        total = primitives.reduce(x, "add", over)
        return x - self.tame(primitives.view(total, IndexMap.reshape(total.shape, kept)))

    def stencil(self, x):
        return self.pad(x, 0) + x + self.pad(x, 0)

    def scan(self, x):
        if not x.ndim:
            return x
        return self.tame(
            primitives.scan(x, self.pick(["add", "minimum"]), self.pick(range(x.ndim)))
        )

    def contract(self, x):
        left = list("abcdefgh"[: x.ndim])
        sizes = dict(zip(left, x.shape, strict=True)) | {"z": self.pick(self.sizes)}
        summed = [left[axis] for axis in self.over(x)]
        batch = [label for label in left if label not in summed and self.rng.random() < 0.2]
        right = self.rng.permutation([*summed, *batch, "z"]).tolist()
        result = [label for label in sizes if label not in summed]
        result = self.rng.permutation(result).tolist() if self.rng.random() < 0.3 else result
        if not self.fits([sizes[label] for label in result]) or len(result) > 4:
            return x
        y = self.like(tuple(sizes[label] for label in right))
        spec = f"{''.join(left)},{''.join(right)}->{''.join(result)}"
        return self.tame(primitives.contract(x, y, spec))

    def pad(self, x, most=3):
        shape = tuple(n + int(self.rng.integers(most + 1)) for n in x.shape)
        index = tuple(i - int(self.rng.integers(-1, 3)) for i in axes(shape))
        return primitives.pad(x, IndexMap(shape, index), 1) if self.fits(shape) else x

    def update(self, x):
        target, source = self.slices(x), self.slices(x)
        value = self.like(target.shape)
        if self.rng.random() < 0.5:
            value = value + primitives.view(x, source if source.shape == target.shape else target)
        return primitives.update(x, value, target)

    def indices(self):
        return [self.new(self.pick([(), (self.pick(self.sizes),)])).astype(np.int64)]

    def gather(self, x):
        indices = self.indices()
        fits = x.ndim and self.fits(indices[0].shape + x.shape[1:])
        return primitives.gather(x, indices) if fits else x

    def scatter(self, x):
        indices = self.indices()
        shape = indices[0].shape + x.shape[1:]
        if not x.ndim or not self.fits(shape):
            return x
        return self.tame(primitives.scatter(x, self.like(shape), indices, self.pick([None, "add"])))

    def arm(self, shapes, *inputs):
        """A few moves in a region, ending in values of these shapes."""
        outer, self.values = self.values, [*self.values[-2:], *inputs]
        self.depth += 1
        for _ in range(self.rng.integers(3)):
            self.values.append(self.pick(self.moves)(self.value()))
        results = [self.pick([self.update, self.tame, _same])(self.like(shape)) for shape in shapes]
        self.values, self.depth = outer, self.depth - 1
        return results

    def loop(self, x):
        if self.depth > 1:
            return x
        carried = [x, self.pick([self.value(), self.like(x.shape)])]
        shapes = [value.shape for value in carried]
        results = control.loop(
            lambda i, *c: (True, self.arm(shapes, *c)), carried, self.pick([0, 1, 2, 3])
        )
        self.values.append(results[1])
        return results[0]

    def branch(self, x):
        if self.depth > 1:
            return x
        shapes = [x.shape, self.value().shape]
        results = control.branch(self.new(()) > 0, *[lambda: self.arm(shapes, x)] * 2)
        self.values.append(results[1])
        return results[0]

    def program(self):
        with self.builder.active():
            self.values.append(self.new((self.sizes[0],)))
            shape = tuple(self.pick(self.sizes) for _ in range(self.rng.integers(1, 4)))
            self.values.append(self.new(shape if self.fits(shape) else shape[:1]))
            for _ in range(self.rng.integers(1, 9)):
                self.values.append(self.pick(self.moves)(self.value()))
            outputs = [self.values[-1], *(self.value() for _ in range(self.rng.integers(3)))]
            for var in list(self.builder.inputs):
                found = [v for v in self.values if v.type == var.type]
                if found and self.rng.random() < 0.2:
                    control.write_back(Value(var, self.builder), self.pick(found))
        return self.builder.finish(outputs).pruned(), self.args


def _same(x):
    return x


def random_program(seed, **options):
    """A program, and arguments for it."""
    return Generator(seed, **options).program()
