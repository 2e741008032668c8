"""A generated program with its arguments, and what NumPy makes of it.

Arguments hold small multiples of 1/2, and a statement is kept only while every float stays a small
multiple of 1/16. Such arithmetic never rounds, so its results must be equal in any order of
evaluation, and no tolerance hides a fault. Only a program's last value may round.
"""

import ast
import dataclasses
import functools
import itertools
import linecache
import re
import sys
import textwrap
import warnings

import numpy as np

from tests.campaign.rationing import rationed

MAX_ELEMENTS, MAX_LINES_RUN = 200_000, 600
SUMS = "@|matmul|inner|dot|mean|sum|convolve|correlate"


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
    if x.size > MAX_ELEMENTS or x.ndim > 4 or x.dtype.kind not in "biufc":
        raise Unusable
    if x.dtype.kind == "c":
        if not np.isfinite(x).all():  # BLAS and NumPy's loops differ on these
            raise Unusable
        x = np.stack([x.real, x.imag])
    if x.dtype.kind == "f":
        units = x[np.isfinite(x)] * np.float64(16)
        limit = 16 * (32 if x.itemsize == 2 else 4096)
        if (units != np.rint(units)).any() or abs(units).max(initial=0) >= limit:
            raise Unusable


def _may_cancel(values):
    """Whether integers that no float holds exactly are summed as floats, where order matters."""
    huge = [x for x in values if x.dtype.kind in "iu" and (abs(x.astype(float)) > 2**52).any()]
    return bool(huge) and any(x.dtype.kind in "fc" for x in values)


@functools.lru_cache(maxsize=64)
def _data(text, sizes, seed):
    """What `filled` gives for an argument's source, and the view of it that is passed."""
    call, _, view = text.partition(")")
    scope = {"filled": filled, "rng": np.random.default_rng(seed)}
    return eval(call + ")", scope | dict(zip("nmk", sizes, strict=True))), view


def _traced(function, arguments, on_line):
    counter = itertools.count()

    def watch(frame, event, _):
        if frame.f_code is not function.__code__:
            return None
        if next(counter) > MAX_LINES_RUN:
            raise Unusable
        on_line(frame)
        return watch

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        with rationed():
            return function(*arguments)
    except MemoryError:
        raise Unusable from None
    finally:
        sys.settrace(before)


def _epsilon(*values):
    return float(max(np.finfo(np.result_type(x)).eps for x in values))


def _alike(typings):
    pairs = itertools.pairwise(typings)
    return all(a[name] == b[name] for a, b in pairs for name in a.keys() & b)


def _types(frame):
    return {name: (type(x), np.result_type(x), np.shape(x)) for name, x in frame.f_locals.items()}


def _apart(x):
    return x.copy("K") if isinstance(x, np.ndarray) else x


def _reading_first(text):
    """The program, with copies of what a store or a masked ufunc reads. Where those operands
    overlap the target, NumPy's result follows its loops or its buffers: see docs/tracing.md."""

    def apart(node):
        return ast.Call(ast.Name("apart", ast.Load()), [node], [])

    for node in ast.walk(tree := ast.parse(text)):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            node.value = apart(node.value)
        elif isinstance(node, ast.Call) and {"out", "where"} <= {k.arg for k in node.keywords}:
            node.args = list(map(apart, node.args))
    return ast.fix_missing_locations(tree)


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
    machine: str = "host"  # a key of checking.MACHINES

    @property
    def measures(self):
        """The last value, its magnitude, and the epsilon of its coarsest rounded part."""
        if not self.rounding:
            return ()
        formula, magnitude, part = self.rounding[:3]
        return formula, magnitude, f"epsilon({formula}, {part})"

    def source(self, *last):
        names = ", ".join(f"x{i}" for i in range(len(self.inputs)))
        returned = "".join(f"{x}, " for x in (*self.results, *last))
        body = "\n".join([*self.statements, f"return ({returned})"])
        return f"def program({names}):\n{textwrap.indent(body, '    ')}\n"

    def function(self, *last, reference=False):
        """Its source is registered, as a notebook's is, so that loops are not unrolled."""
        text = self.source(*last)
        file, scope = f"<generated {hash(text)}>", {"np": np, "epsilon": _epsilon, "apart": _apart}
        linecache.cache.pop(file, None)
        if len(linecache.cache) > 2000:
            del linecache.cache[next(iter(linecache.cache))]
        linecache.cache[file] = len(text), None, text.splitlines(True), file
        overlaps = reference and re.search(r"\] = |out=.*where=", text)
        exec(compile(_reading_first(text) if overlaps else text, file, "exec"), scope)
        return scope["program"]

    def arguments(self, call):
        scope = {"np": np, **dict(zip("nmk", self.sizes[call], strict=True))}
        for i, text in enumerate(self.inputs):
            if text.startswith("filled"):
                data, view = _data(text, self.sizes[call], (call, i))
                scope["data"], text = data, f"data.copy(){view}"
            scope[f"x{i}"] = eval(text, scope)
        return [scope[f"x{i}"] for i in range(len(self.inputs))]

    def expected(self, call, *last):
        """NumPy's results, and the arguments afterwards. Raises Unusable, or what NumPy raises."""
        function, arguments = self.function(*last, reference=True), self.arguments(call)

        lines, previous = self.source(*last).split("\n"), 0

        def inspect(frame):
            nonlocal previous
            names = set(re.findall(r"\b[xv]\d+", lines[previous])) & frame.f_locals.keys()
            values = [np.asarray(frame.f_locals[name]) for name in names]
            for value in values:
                _require_exact(value)
            if re.search(SUMS, lines[previous]) and _may_cancel(values):
                raise Unusable
            previous = frame.f_lineno - 1

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = _traced(function, arguments, inspect)
        if caught and self.numerics == "fast":  # which is true of real numbers only
            raise Unusable
        # Casts of NaN are undefined, and a float that overflows has rounded.
        if any("invalid value" not in str(w.message) or "cast" in str(w.message) for w in caught):
            raise Unusable
        return results, arguments

    def precise(self, call):
        """The last value in extended precision. NumPy's own sums along outer axes are coarse."""
        formula = re.sub(r"\b[xv]\d+", r"(\g<0> * np.longdouble(1))", self.rounding[0])
        with np.errstate(all="ignore"):
            return self.function(formula, reference=True)(*self.arguments(call))[-1]

    def well_typed(self, call, at, settling=0):
        """Whether a statement has one type on all paths. If not, a compiler may refuse it.

        With its tests forced to pass and to fail, each line must run in NumPy. Both ways must leave
        the same dtypes and shapes, as must each trip of a loop after the first `settling`.
        """
        earlier, lines = self.statements[:at], self.statements[at].split("\n")
        if len(lines) == 1:
            return True
        start = 2 + sum(text.count("\n") + 1 for text in earlier)
        unseen = {i for i, line in enumerate(lines) if "else:" not in line}
        heads, endings = [], []

        def inspect(frame):
            unseen.discard(i := frame.f_lineno - start)
            if i == len(lines):
                endings.append(_types(frame))
            elif i >= 0 and lines[i].startswith(("for", "while")):
                heads.append(_types(frame))

        for way in True, False:
            forced = re.sub(
                r"(?<=if |nd )(.*?)(?=:$| else )",
                rf"(bool(\1), {way})[1]",
                self.statements[at],
                flags=re.MULTILINE,
            )
            variant = dataclasses.replace(self, statements=(*earlier, forced), results=())
            heads.clear()
            try:
                with warnings.catch_warnings(action="ignore"):
                    _traced(variant.function(), self.arguments(call), inspect)
            except Exception:
                return False
            if not _alike(heads[settling:]):
                return False
        return not unseen and _alike(endings)

    def repro(self):
        fields = "".join(f"    {name}={value!r},\n" for name, value in vars(self).items())
        return (
            f"{textwrap.indent(self.source(*self.rounding[:1]), '# ')}"
            "from tests.campaign.cases import Case\nfrom tests.campaign.checking import check\n\n"
            f"check(Case(\n{fields}))\n"
        )
