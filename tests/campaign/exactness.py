"""Runs the plain function, and rejects a program that has more than one right answer.

Arrays hold small multiples of 1/2, and a statement is kept only while every float in an array stays
a small multiple of 1/16. Such arithmetic never rounds, so its results must be equal in any order of
evaluation, and no tolerance hides a fault. Scalars may round, since their order is the written one.
"""

import itertools
import linecache
import re
import sys
import warnings

import numpy as np

from tests.campaign.rationing import rationed

MAX_ELEMENTS, MAX_LINES_RUN, MAX_BITS = 200_000, 600, 4096
SUMS = "@|matmul|inner|dot|mean|sum|convolve|correlate"


class Unusable(BaseException):
    """NumPy's own answer is rounded, undefined or too large. No program's handler catches this."""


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


def _sum_may_round(x):
    if x.dtype.kind not in "fc":
        return False
    return abs(x[np.isfinite(x)]).sum(dtype=float) * 16 > 2 ** (np.finfo(x.dtype).nmant + 1)


def _inspect(line, variables):
    """Looks at the variables of a line that has just run."""
    arrays = []
    for name in set(re.findall(r"\b[xvse]\d+", line)) & variables.keys():
        value = variables[name]
        if name[0] in "xv":
            arrays.append(np.asarray(value))
        elif isinstance(value, complex | np.generic | np.ndarray) and np.iscomplexobj(value):
            _require_exact(np.asarray(value))  # a complex product has several roundings
        elif isinstance(value, int) and value.bit_length() > MAX_BITS:
            raise Unusable
    for array in arrays:
        _require_exact(array)
    if re.search(SUMS, line) and _may_cancel(arrays):
        raise Unusable
    # Such a sum may go into a scalar or a message, which need not be exact.
    for name in set(re.findall(r"\b([xv]\d+)\.sum\(\)", line)) & variables.keys():
        if _sum_may_round(np.asarray(variables[name])):
            raise Unusable
    # With a single zero for an operand, BLAS skips the other's special values. An einsum has no
    # written order, so an axis that only one operand has may be summed first.
    if re.search("dot|einsum", line) and not all(np.isfinite(x).all() for x in arrays):
        raise Unusable


def _defined(warning, numerics):
    """Whether what NumPy warned of still has one right result."""
    message, line = str(warning.message), linecache.getline(warning.filename, warning.lineno)
    if warning.category.__module__ == "generated":
        return True
    if numerics == "fast":  # which is true of real numbers only
        return False
    if "overflow" in message:  # in an array that is summed later, the order would matter
        return bool(re.match(r"\s*[ser]\d+", line))
    return "invalid value" in message and "cast" not in message  # a cast of NaN is undefined


def vetted(function, arguments, numerics):
    """Calls the function, and raises Unusable in place of an answer that is no reference."""
    counter, previous = itertools.count(), ""

    def watch(frame, event, detail):
        nonlocal previous
        if frame.f_code is not function.__code__:
            return None
        if next(counter) > MAX_LINES_RUN:
            raise Unusable
        # Too much memory was asked for, or a statement that defines a variable was taken out.
        if event == "exception" and (issubclass(detail[0], MemoryError) or detail[0] is NameError):
            raise Unusable
        _inspect(previous, frame.f_locals)
        previous = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        return watch

    before, caught = sys.gettrace(), []
    try:
        with warnings.catch_warnings(record=True, action="always") as caught, rationed():
            sys.settrace(watch)
            return function(*arguments)
    finally:
        sys.settrace(before)
        if not all(_defined(warning, numerics) for warning in caught):
            raise Unusable
        for warning in caught:
            warnings.warn(warning.message, stacklevel=1)
