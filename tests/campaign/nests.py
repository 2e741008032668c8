"""Loop nests with random subscripts, guards, inner loops and arguments that overlap."""

import textwrap

from tests.campaign.cases import Case
from tests.campaign.machines import MACHINES

SIZES = [0, 1, 2, 9, 10, 12, 17, 17, 33, 33, 35, 40, 66]
PREAMBLE = (
    "n, m = x0.shape[0] - 2, x0.shape[1] - 2",
    "a, v, counts = x1 * 2, np.zeros_like(x2), np.zeros(7, np.int64)",
    "s, k, best, at, w = x2.dtype.type(0), 0, x2.dtype.type(1), -1, x2[0]",
)
RESULTS = ("a", "v", "counts", "s", "k", "best", "at", "w")


class Writer:
    """Most subscripts are the plain counters, or few nests would be independent."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.oddness = self.pick([0, 0.1, 0.1, 0.3])
        self.counters = []  # of the open loops

    def subscript(self, usual):
        size = {"i": "n", "j": "m"}[usual]
        if usual not in self.counters:
            return self.pick(["0", "1", "-1", *["q"] * ("q" in self.counters)])
        if self.random.random() >= self.oddness:
            return usual
        odd = [f"{usual} + 1", f"{usual} + 2", f"{usual} - 1", f"{size} - {usual}", f"{usual} // 2"]
        return self.pick(
            [*odd, *odd[:2], "0", f"x3[{self.subscript('i')}]", self.pick(self.counters)]
        )

    def element(self, names=("x0", "x1", "x2", "a", "v")):
        name = self.pick(names)
        rank = 1 + (name in ("x0", "x1", "a"))
        return f"{name}[{', '.join(map(self.subscript, 'ij'[:rank]))}]"

    def term(self):
        read = self.element(self.pick([("x1", "x2"), ("x1", "x2"), ("x0", "x1", "x2", "a", "v")]))
        i = self.subscript("i")
        rare = [f"x2[: {i} + 1].sum()", f"x2[{i} :].max()", f"x1[{i}] @ x1[0]", "w", "s"]
        rare += [f"x2[{i} :] @ x1[{i} :, 0]", f"6 // int(x3[{i}] + 9 * (x2[{i}] < 1.5))"]
        rare += [f"x1[{i}].argmax()", f"np.sort(x1[{i}, :2])[1]", f"x2[x3 == {i}].sum()"]
        return self.pick(rare) if self.random.random() < 0.15 else read

    def value(self):
        x, y = self.term(), self.term()
        forms = [x, x, f"{x} + {y}", f"{x} - {y}", f"max({x}, {y})", f"abs({x})", f"{x} * 2"]
        return self.pick([*forms, f"({x} if {self.test()} else {y})"])

    def test(self):
        counter = self.pick(self.counters)
        return self.pick([f"{self.term()} > 0", f"{self.term()} < {self.term()}", f"{counter} % 3"])

    def simple(self):
        target, i = self.element(("x0", "a", "a", "v")), self.subscript("i")
        rival, beats = self.term(), self.pick(["<", ">", "<=", ">="])
        return self.pick(
            [
                *[f"{target} = {self.value()}"] * 5,
                *[f"{target} += {self.value()}", f"s += {self.value()}"] * 2,
                *[f"s -= {self.value()}", f"k += {self.test()} > 0", "k += 2"],
                *[f"best = max(best, {rival})", f"w = {self.element()}"],
                f"if {rival} {beats} best:\n    best, at = {rival}, {i}",
                *[f"counts[x3[{i}]] += 1", f"v[x3[{i}]] = {self.value()}"],
                *[f"a[{i}] = x1[{self.subscript('i')}] - {rival}", f"x0[{i}, 1:-1] += {rival}"],
                *[f"a[{i}, {i} :] = x1[{i}, {i} :]", f"a += np.outer(x2, x1[{i}])"],
                f"w = max(min(w + {rival}, 4), -4) * 1\nv[{i}] = w",
                f"t = {rival}\nwhile t < 2:\n    t += 1\n{target} = t",
                f"assert {rival} < 1.5 or x3[{i}] < 3",
            ]
        )

    def block(self, depth):
        lines = []
        for _ in range(self.pick([1, 1, 1, 2, 2, 3])):
            chance = self.random.random()
            if depth and chance < (0.7 if len(self.counters) == 1 else 0.15):
                lines.append(self.loop(depth - 1))
            elif chance > 0.8:
                arm = textwrap.indent(
                    self.pick([self.simple()] * 5 + ["continue", "break"]), "    "
                )
                lines.append(f"if {self.test()}:\n{arm}")
            else:
                lines.append(self.simple())
        return "\n".join(lines)

    def loop(self, depth):
        counter = self.pick([c for c in "iiiijjq" if c not in self.counters])
        size = {"i": "n", "j": "m", "q": "min(n, m)"}[counter]
        ranges = [size] * 6 + [f"1, {size}", f"{size} - 1, -1, -1", f"0, {size}, 2"]
        ranges += [f"min({c}, {size})" for c in self.counters] + [
            f"{c}, {size}" for c in self.counters
        ]
        self.counters.append(counter)
        body = textwrap.indent(self.block(depth), "    ")
        self.counters.pop()
        return f"for {counter} in range({self.pick(ranges)}):\n{body}"

    def table(self):
        """Dynamic programming, whose cells need their neighbours."""
        steps = ["i, j", "i, j + 1", "i + 1, j", "i + 2, j + 2", "i + 1, j + 2", "i, j + 2"]
        first, second = self.random.sample(steps[: self.pick([3, 3, 5, 6])], 2)
        cell = f"a[i + 1, j + 1] = min(a[{first}], a[{second}]) + x0[i, j]"
        return f"for i in range(n):\n    for j in range(m):\n        {cell}"


def nest(random):
    writer, dtype = Writer(random), random.choice(["float64"] * 3 + ["float32", "int64", "int32"])
    special = dtype[0] == "f" and random.random() < 0.2
    grid, row = (
        f"filled(rng, [{shape}], {dtype!r}, {special})" for shape in ("n + 2, m + 2", "n + 2")
    )
    inputs = (
        grid,
        random.choice([grid] * 6 + ["x0", "x0[::-1]", "np.asfortranarray(x0)"]),
        random.choice([row] * 6 + ["x0[:, 0]"]),
        "filled(rng, [n + 2], 'int64', False)",
    )
    loops = [writer.loop(2) for _ in range(random.choice([1, 1, 2]))]
    loops = [writer.table()] if random.random() < 0.05 else loops
    symbolic = random.choice([False, False, None, True])
    most = 33 if " q in " in "".join(loops) else 66
    sizes = [n for n in SIZES if n <= most]
    return Case(
        inputs,
        tuple((*random.choices(sizes, k=2), 1) for _ in range(1 + (symbolic is not False))),
        (*PREAMBLE, *loops),
        RESULTS,
        numerics=random.choice(["safe"] * 4 + ["strict"]),
        symbolic=symbolic,
        threads=random.choice([1, 3]),
        machine=random.choice(list(MACHINES)),
    )
