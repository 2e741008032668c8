"""A generated program with its arguments, and what NumPy makes of it.

Arguments hold small multiples of 1/2, and a statement is kept only while every float stays a small
multiple of 1/16. Such arithmetic never rounds, so its results must be equal in any order of
evaluation, and no tolerance hides a fault. Only a program's last value may round.
"""

import dataclasses
import linecache
import sys
import textwrap
import warnings

import numpy as np

MAX_ELEMENTS = 200_000


class Unusable(Exception):
    """NumPy's own answer is rounded, undefined or too large."""


def filled(rng, shape, dtype, special=False):
    """Small numbers; with `special`, also a few of the dtype's extremes."""
    dtype = np.dtype(dtype)
    data = rng.integers(0 if dtype.kind in "bu" else -3, 2 if dtype.kind == "b" else 4, shape)
    if dtype.kind == "c":
        data = data + 1j * rng.integers(-2, 3, shape)
    data = np.array(data / 2 if dtype.kind == "f" else data, dtype)
    if special and data.size and dtype.kind in "iuf":
        extremes = [np.nan, np.inf, -np.inf, -0.0]
        if dtype.kind != "f":
            extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        data.flat[rng.integers(data.size, size=2)] = rng.choice(np.array(extremes, dtype), 2)
    return data


def _require_exact(x):
    x = np.asarray(x)
    if x.size > MAX_ELEMENTS or x.ndim > 4 or x.dtype.kind not in "biufc":
        raise Unusable
    if x.dtype.kind == "c":
        if not np.isfinite(x).all():  # BLAS and NumPy's loops differ on these
            raise Unusable
        x = np.stack([x.real, x.imag])
    if x.dtype.kind == "f":
        finite = x[np.isfinite(x)].astype(np.float64)
        if (finite * 16 % 1).any() or (abs(finite) >= (32 if x.itemsize == 2 else 4096)).any():
            raise Unusable


@dataclasses.dataclass(frozen=True)
class Case:
    inputs: tuple  # the source of each argument, x0, x1, ..., in terms of the sizes n, m and k
    sizes: tuple  # (n, m, k) for each call
    statements: tuple = ()
    results: tuple = ()
    rounding: tuple = ()  # a row of grammar.ROUNDING, whose value is returned last
    numerics: str = "safe"
    symbolic: bool = False
    threads: int = 1

    def source(self, *last):
        names = ", ".join(f"x{i}" for i in range(len(self.inputs)))
        returned = "".join(f"{x}, " for x in (*self.results, *last))
        body = "\n".join([*self.statements, f"return ({returned})"])
        return f"def program({names}):\n{textwrap.indent(body, '    ')}\n"

    def function(self, *last):
        """Its source is registered, as a notebook's is, so that loops are not unrolled."""
        text = self.source(*last)
        file, scope = f"<generated {hash(text)}>", {"np": np}
        if len(linecache.cache) > 2000:
            linecache.clearcache()
        linecache.cache[file] = len(text), None, text.splitlines(True), file
        exec(compile(text, file, "exec"), scope)
        return scope["program"]

    def arguments(self, call):
        scope = {"np": np, "filled": filled, "rng": np.random.default_rng(call)}
        scope.update(zip("nmk", self.sizes[call], strict=True))
        for i, text in enumerate(self.inputs):
            scope[f"x{i}"] = eval(text, scope)
        return [scope[f"x{i}"] for i in range(len(self.inputs))]

    def expected(self, call, *last):
        """NumPy's results, and the arguments afterwards. Raises Unusable, or what NumPy raises."""
        function, arguments = self.function(*last), self.arguments(call)

        def watch(frame, event, _):
            if frame.f_code is not function.__code__:
                return None
            for x in frame.f_locals.values():
                _require_exact(x)
            return watch

        before = sys.gettrace()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sys.settrace(watch)
            try:
                results = function(*arguments)
            finally:
                sys.settrace(before)
        # Casts of NaN are undefined, and a float that overflows has rounded.
        if any("invalid value" not in str(w.message) or "cast" in str(w.message) for w in caught):
            raise Unusable
        return results, arguments

    def repro(self):
        fields = "".join(f"    {name}={value!r},\n" for name, value in vars(self).items())
        return (
            f"{textwrap.indent(self.source(*self.rounding[:1]), '# ')}"
            "from tests.campaign.cases import Case\nfrom tests.campaign.checking import check\n\n"
            f"check(Case(\n{fields}))\n"
        )
