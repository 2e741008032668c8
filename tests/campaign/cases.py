"""A generated program, with the arguments and the changes to its objects for each call."""

import dataclasses
import functools
import linecache
import re
import textwrap

import numpy as np

from tests.campaign.data import conditioned, filled
from tests.campaign.themes import THINGS

IMPORTS = "import contextlib, enum, functools, math, sys, types\nimport numpy as np\n"


@functools.lru_cache(maxsize=64)
def _data(text, sizes, seed):
    scope = {"filled": filled, "conditioned": conditioned, "rng": np.random.default_rng(seed)}
    return eval(text, scope | dict(zip("nmk", sizes, strict=True)))


@functools.lru_cache(maxsize=1024)
def things_in(text):
    """The things that some source mentions, and those that their setups do."""
    words, found = set(re.findall(r"\w+", text)), {}
    for name, thing in reversed(THINGS.items()):
        if name in words:
            found[name] = thing
            words |= set(re.findall(r"\w+", thing.setup))
    return dict(reversed(found.items()))


@dataclasses.dataclass(frozen=True)
class Case:
    inputs: tuple  # the source of each argument, x0, x1, ..., in terms of the sizes n, m and k
    sizes: tuple  # (n, m, k) for each call
    statements: tuple = ()
    results: tuple = ()
    rounding: tuple = ()  # a row of grammar.ROUNDING, whose value is returned last
    numerics: str = "safe"
    symbolic: bool | None = False  # with None, a size becomes symbolic once it has changed
    threads: int = 1
    machine: str = "host"  # a key of machines.MACHINES
    passed: tuple = ()  # more arguments, each as (name, its source for each call)
    changes: tuple = ()  # (call, a statement that runs in the module before that call)
    conditioning: str = ""  # "reordered" or "elementwise", for a formula of conditioning.py

    @property
    def measures(self):
        """The last value, its magnitude, and the epsilon of its coarsest rounded part."""
        if not self.rounding:
            return ()
        formula, magnitude, part = self.rounding[:3]
        return formula, magnitude, f"epsilon({formula}, {part})"

    @property
    def names(self):
        return [*(f"x{i}" for i in range(len(self.inputs))), *(name for name, _ in self.passed)]

    @property
    def things(self):
        return things_in("\n".join([*self.statements, *self.names]))

    def source(self, *last):
        """The program's module. It returns `last` after its results."""
        returned = "".join(f"{x}, " for x in (*self.results, *last))
        body = textwrap.indent("\n".join([*self.statements, f"return ({returned})"]), "    ")
        setup = "".join(f"{thing.setup}\n" for thing in self.things.values() if thing.setup)
        return f"{IMPORTS}{setup}def program({', '.join(self.names)}):\n{body}\n"

    def module(self, *last):
        """Its globals. The source is registered, as a notebook's is, so loops are not unrolled."""
        text = self.source(*last)
        file, scope = f"<generated {hash(text)}>", {"__name__": "generated"}
        linecache.cache.pop(file, None)
        if len(linecache.cache) > 2000:
            del linecache.cache[next(iter(linecache.cache))]
        linecache.cache[file] = len(text), None, text.splitlines(True), file
        exec(compile(text, file, "exec"), scope)
        return scope

    def arguments(self, call, module):
        scope = module | dict(zip("nmk", self.sizes[call], strict=True))
        for i, text in enumerate(self.inputs):
            if text.startswith(("filled", "conditioned")):
                made, _, rest = text.partition(")")
                scope["data"] = _data(made + ")", self.sizes[call], (call, i))
                text = f"data.copy(){rest}"
            with np.errstate(all="ignore"):
                scope[f"x{i}"] = eval(text, scope)
        arrays = [scope[f"x{i}"] for i in range(len(self.inputs))]
        return arrays + [eval(sources[call], module) for _, sources in self.passed]

    def repro(self):
        given = [f.name for f in dataclasses.fields(self) if getattr(self, f.name) != f.default]
        fields = "".join(f"    {name}={getattr(self, name)!r},\n" for name in given)
        return (
            f"{textwrap.indent(self.source(*self.rounding[:1]).removeprefix(IMPORTS), '# ')}"
            "from tests.campaign.cases import Case\nfrom tests.campaign.checking import check\n\n"
            f"check(Case(\n{fields}))\n"
        )
