"""Which arrays are of the class `np.memmap`, when an argument is.

Compiled code treats a memory map like any array. But NumPy hands the class on to some results and
not to others, and the caller can see that.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from saturate.calls.trees import leaves
from saturate.frontend.state.traced import Array, PerhapsMapped

# Like every ufunc, these give plain arrays.
PLAIN = {
    *(np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max, np.amin, np.amax, np.any, np.all),
    *(np.ptp, np.clip, np.diff, np.where, np.concatenate, np.stack, np.linalg.norm, np.outer),
}
# These give the class of their first argument.
KEEPING = {
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.sort, np.transpose, np.swapaxes),
}


def classify(function: Any, args: Any, kwargs: Any, results: Any) -> Any:
    """Give the results of a NumPy function their classes."""
    given = [x for x in leaves((args, kwargs)) if type(x) is Array]
    if all(x.kind is np.ndarray for x in given):
        return results
    kind: type = (
        np.ndarray if function in PLAIN or isinstance(function, np.ufunc) else PerhapsMapped
    )
    if function in KEEPING and args and type(args[0]) is Array and "subok" not in kwargs:
        kind = args[0].kind if len(args) < 4 else kind
    for x in leaves(results):
        if type(x) is Array and not any(x is argument for argument in given):
            x.kind = kind
    return results


def sliced(array: Array, view: Array) -> Array:
    """Indexing keeps the class only where the result has elements in the file."""
    if array.kind is np.memmap and (array.origin is None or 0 in view.type.shape):
        view.kind = np.ndarray
    elif array.kind is np.memmap and not all(type(n) is int for n in view.type.shape):
        view.kind = PerhapsMapped
    return view


def copied(array: Array, copy: Array) -> Array:
    """A copy that an array's own method made has the array's class."""
    copy.kind = array.kind
    return copy
