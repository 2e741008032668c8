"""Write docs/numpy.md, which says how each of NumPy's functions compiles."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import saturate  # noqa: F401 (registers the functions)
from saturate.frontend.arrays.dispatch import _OF_TYPES
from saturate.frontend.python.higher_order import REPLACED
from saturate.ir.value import NUMPY
from saturate.ops.numpy.registry import LIBRARY, PROVIDED

PAGE = Path(__file__).parent.parent / "docs" / "numpy.md"
NAMESPACES = {
    "": np,
    "linalg.": np.linalg,
    "fft.": np.fft,
    "lib.stride_tricks.": np.lib.stride_tricks,
}
TOPICS = {
    "creation": "Creation",
    "shapes": "Shapes and axes",
    "joining": "Joining and splitting",
    "rearranging": "Repeating, rolling, inserting",
    "padding": "Padding",
    "diagonals": "Diagonals and triangles",
    "indexing": "Indexing",
    "selecting": "Taking, putting, choosing",
    "searching": "Searching",
    "counting": "Counting",
    "sorting": "Sorting and sets",
    "logic": "Tests and comparisons",
    "reductions": "Reductions and scans",
    "moments": "Means and variances",
    "statistics": "Statistics and nan- forms",
    "quantiles": "Order statistics",
    "calculus": "Differences and integrals",
    "products": "Products",
    "windows": "Windows and convolution",
    "tapers": "Tapers",
    "polynomials": "Polynomials",
    "linalg": "Linear algebra",
    "fourier": "Fourier transforms",
}

INTRODUCTION = """\
# NumPy coverage

<!-- Written by `python tools/list_numpy.py`. -->

A **native** function becomes machine code and fuses with its neighbours. For a **library call**,
compiled code calls a [routine](routines.md) for the sort, factorization or transform. A **missing**
function, or a keyword that is not supported, is [left to Python](pieces.md), or raises
`UnsupportedError` with `fallback=False`. Pure functions that are given no array of the call, such
as `np.kaiser(64, 5)`, run once when compiling.

Indexing is native, for reads and stores: integers, slices, `None`, `...`, and integer and boolean
arrays. So are the ufunc methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`. A result
whose size depends on data (`x[mask]`, `nonzero`, `bincount`, `unique`) takes its size at run time.
`x[mask].sum()`, `x[mask].mean()` and `x[mask] = f(x[mask])` never pack the selected elements.
`apply_along_axis`, `piecewise` and `vectorize` compile the function that they are given.
"""

LIMITS = """\
## Limits

These do not compile, so Python runs them.

- `convolve`, `correlate`, `polyfit`, `place`, and `squeeze` without an `axis`, of an array whose
  size is known only at run time.
- A slice's step whose sign depends on data, and such a tolerance of `pinv`, `lstsq` or
  `matrix_rank`.
- `pad` with a function, or an odd reflection wider than the array; `histogram` with
  a named estimator; `weights` and `overwrite_input` of quantiles; `return_indices` of
  `intersect1d`; `full` and `cov` of `polyfit`; `qr(mode="raw")`; searching among complex numbers.
- `vectorize` with `excluded` or `signature`, or without `otypes` if its function returns different
  types on different paths.
- A call for which NumPy always warns: a cast of complex numbers to real ones, `cross` of vectors of
  two elements, a ufunc with `where` and no `out`, `histogram` of booleans, or `s` without `axes` in
  a transform.

These compile with a check, and Python runs the calls on which it fails.

- The data makes NumPy warn: the mean, variance or median of too few elements, a slice that is all
  NaN, or a `polyfit` of deficient rank. A program from `trace` gives NumPy's result in silence.
- A Python number does not fit the dtype that it is converted to, or a `uint64` count or shift is
  2^63 or more.
- A real matrix has complex eigenvalues, so that `eig` or `eigvals` gives complex results.
- Of two sizes that are known only at run time, as in `x[a] + y[b]`, just one is 1.

A library call that can raise, such as `cholesky` or `solve`, is made even if its result is unused.
"""


def functions() -> Iterator[tuple[str, Any]]:
    for prefix, module in NAMESPACES.items():
        for name in sorted(module.__all__ if prefix != "lib.stride_tricks." else dir(module)):
            if callable(function := getattr(module, name)) and not isinstance(function, type):
                yield f"`{prefix}{name}`", function


def paragraph(names: list[str]) -> str:
    return textwrap.fill(", ".join(names), 100) + "\n"


def supported() -> str:
    """The part of the page that does not depend on NumPy's version."""
    rows: dict[str, tuple[list[str], list[str]]] = {topic: ([], []) for topic in TOPICS}
    elementwise = []
    for name, function in functions():
        if function in PROVIDED:
            topic = PROVIDED[function].__module__.rpartition(".")[2]
            rows[topic][function in LIBRARY].append(name)
        elif function in NUMPY:
            elementwise.append(name)
    table = "".join(
        f"| {TOPICS[topic]} | {', '.join(native)} | {', '.join(library)} |\n"
        for topic, (native, library) in rows.items()
    )
    return (
        f"{INTRODUCTION}\n## Array functions\n\n| Topic | Native | Library call |\n"
        f"| --- | --- | --- |\n{table}\n## Elementwise functions\n\n"
        "All are native. [Math functions](math.md) has their accuracy. For `np.random` and SciPy,\n"
        "see [other libraries](libraries.md).\n\n"
        f"{paragraph(elementwise)}\n{LIMITS}\n"
    )


def missing_heading() -> str:
    return f"## Missing, of NumPy {'.'.join(np.__version__.split('.')[:2])}\n"


def page() -> str:
    missing = [
        name
        for name, function in functions()
        if (isinstance(function, np.ufunc) or hasattr(function, "_implementation"))
        and function not in NUMPY
        and function not in _OF_TYPES
        and id(function) not in REPLACED
    ]
    missing += ["`require`"]
    others = "So is all of `np.ma`, `np.polynomial`, `np.emath` and `np.strings`.\n"
    return f"{supported()}{missing_heading()}\n{paragraph(missing)}\n{others}"


if __name__ == "__main__":
    PAGE.write_text(page())
