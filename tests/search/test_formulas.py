"""Random formulas of linear algebra keep their values through the whole search."""

import os
import random

import numpy as np
import pytest

from tests.search.searching import rewritten

COUNT = 400 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 20


class Formula:
    """A formula's text and its arguments. Each size is a name, which may be symbolic."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.shapes = []
        self.made = {}
        body = self.matrix(self.size(), self.size(), 4)
        body += self.chance.choice(["", "", ".sum()", ".sum(0)", "[-1]", ".max(1)", ".ravel()"])
        self.text = f"lambda {', '.join(f'x{i}' for i in range(len(self.shapes)))}: {body}"

    def size(self):
        return self.chance.choice("mmnnnko")

    def leaf(self, *shape):
        if shape not in self.shapes or self.chance.random() < 0.6:
            self.shapes.append(shape)
            return f"x{len(self.shapes) - 1}"
        return f"x{self.shapes.index(shape)}"

    def matrix(self, r, c, depth):
        if (r, c) in self.made and self.chance.random() < 0.2:
            return self.made[r, c]
        if depth == 0:
            return self.leaf(r, c)
        k = self.size()

        def m(r=r, c=c):
            return self.matrix(r, c, self.chance.randrange(depth // 2, depth))

        forms = [lambda: f"({m(r, k)} @ {m(k, c)})"] * 4 + [
            lambda: f"({m()} {self.chance.choice('+-*')} {m()})",
            lambda: f"({m()} + {m()})",
            lambda: f"{m(c, r)}.T",
            lambda: f"{m()}[::-1]",
            lambda: f"({m()} * {self.leaf(c)})",
            lambda: f"({m()} / (2 + {self.leaf(r)}[:, None] ** 2))",
            lambda: f"({m()} * np.trace({m(k, k)}))",
            lambda: f"({m()} - {m(r, k)}.mean(1, keepdims=True))",
            lambda: f"(3 * {m()})",
            lambda: f"np.tanh({m()} / 1000)",
            lambda: f"np.outer({m(r, k)}.sum(1), {m(k, c)}[0])",
            lambda: f"(np.diag({self.leaf(r)}) @ {m()})",
            lambda: f"({m(r, k)}[:, :, None] * {m(k, c)}).sum(1)",
            lambda: f"({m()} * np.diagonal({m(c, c)}))",
        ]
        self.made[r, c] = self.chance.choice(forms)()
        return self.made[r, c]


@pytest.mark.parametrize("seed", range(COUNT))
def test_every_candidate_computes_the_formula(seed):
    formula, rng = Formula(seed), np.random.default_rng(seed)
    fn = eval(formula.text)
    sizes = {"m": 60, "n": 90, "k": 3, "o": 1}
    names = sizes | {"n": "n"} if seed % 2 else sizes
    types = [f"f64[{','.join(str(names[k]) for k in shape)}]" for shape in formula.shapes]
    numerics = ["safe", "safe", "fast"][seed % 3]
    candidates = rewritten(fn, *types, numerics=numerics, budget=500).candidates
    for n in (90, 2) if seed % 2 else (90,):
        shapes = ([(sizes | {"n": n})[k] for k in shape] for shape in formula.shapes)
        args = list(map(rng.standard_normal, shapes))
        want = fn(*args)
        for program in candidates:
            tolerance = 1e-9 * (1 + abs(want).max())
            np.testing.assert_allclose(program.run(*args), want, 0, tolerance, err_msg=formula.text)
