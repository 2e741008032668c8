"""Runs one call both in NumPy and as a program, and compares the outcomes."""

import operator
import warnings

import numpy as np
import pytest

import saturate
from saturate.ir.builder import build
from saturate.ir.expr import Expr, Symbol
from saturate.ir.interpreter import bind_sizes
from saturate.ir.passes.verifier import verify
from saturate.ir.types import Type
from saturate.ir.value import NUMPY

REFUSALS = (ValueError, TypeError, IndexError, ArithmeticError, RuntimeError)
IN_PLACE = {operator.setitem, "at", np.put, np.putmask, np.place, np.copyto}
IN_PLACE |= {np.fill_diagonal, np.put_along_axis}


def replaced(tree, fn):
    """`tree` with `fn` applied to each of its arrays."""
    if isinstance(tree, dict):
        return {name: replaced(x, fn) for name, x in tree.items()}
    if isinstance(tree, slice):
        return slice(*replaced([tree.start, tree.stop, tree.step], fn))
    if isinstance(tree, list | tuple):
        return type(tree)(replaced(x, fn) for x in tree)
    return fn(tree) if isinstance(tree, np.ndarray) else tree


def flat(result):
    return (
        [x for item in result for x in flat(item)] if isinstance(result, list | tuple) else [result]
    )


def concrete(result):
    """A result as a list of arrays. An empty array stands for a dtype."""
    return [np.empty(0, x) if isinstance(x, np.dtype) else x for x in flat(result)]


def separated(arguments):
    """The arrays among the arguments, and a function that puts others in their places."""
    arrays = []
    replaced(arguments, arrays.append)

    def fill(given):
        rest = list(given)[::-1]
        return replaced(arguments, lambda _: rest.pop())

    return arrays, fill


def as_user_code(function, fill):
    """The call as a user would write it. What works in place returns the changed copy."""
    in_place = function in IN_PLACE

    def user_code(*arrays):
        args, kwargs = fill(arrays)
        fn = function
        if isinstance(function, str):
            fn, args = getattr(args[0], function), args[1:]
        if not in_place:
            return fn(*args, **kwargs)
        target = args[0].copy()
        fn(target, *args[1:], **kwargs)
        return target

    return user_code


def assert_same(got, want, exact=True, given=()):
    """`given` are the arrays that went in."""
    got, want = concrete(got), concrete(want)
    assert len(got) == len(want)
    for ours, theirs in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if exact is None:
            continue
        if exact or theirs.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs)
        else:
            scale = max(1, np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            np.testing.assert_allclose(ours, theirs, 0, tolerance(theirs, *given) * float(scale))


def tolerance(*arrays):
    """A few roundings in the narrowest float among them, in which NumPy may take some steps."""
    eps = max(np.finfo(x.dtype).eps for x in arrays if x.dtype.kind in "fc")
    return float(eps) * (4 if eps == np.finfo(np.float16).eps else 64)


def unless_warning(function, *args):
    """The call, with any warning but a floating-point one raised as an error."""
    with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
        return function(*args)


def agrees(reference, run, exact, given):
    """Whether both gave a result. If NumPy refuses the call, so must the program."""
    with warnings.catch_warnings(action="ignore"):
        try:
            want = reference()
        except REFUSALS:
            with pytest.raises(REFUSALS):
                run()
            return False
        assert_same(run(), want, exact, given)
    return True


def compare_compiled(function, arguments, exact):
    arrays, fill = separated(arguments)
    user_code = as_user_code(function, fill)
    try:
        unless_warning(user_code, *arrays)
    except Warning:  # such a call is left to Python
        return False
    except REFUSALS:
        pass
    fast = saturate.optimize(user_code, fallback=False, cache=False)
    return agrees(lambda: user_code(*arrays), lambda: fast(*arrays), exact, arrays)


def compare_interpreted(function, arguments, exact, symbolic=False, grown=False):
    """With `grown`, a program with symbolic sizes is also run on longer arrays."""
    arrays, fill = separated(arguments)
    user_code, programs = as_user_code(function, fill), []

    def size(n):
        return Symbol(f"d{n}", 1, None, n).expr if symbolic and n > 1 else n

    def on_values(*values):
        args, kwargs = fill(values)
        return concrete(NUMPY[function](*args, **kwargs))

    def run():
        types = [Type(a.dtype, tuple(map(size, a.shape))) for a in arrays]
        programs.append(verify(build(on_values, *types)))
        return programs[0].run(*arrays)

    agreed = agrees(lambda: user_code(*arrays), run, exact, arrays)
    if agreed and grown:
        longer = [
            np.resize(a, [n + 2 * isinstance(size(n), Expr) for n in a.shape]) for a in arrays
        ]
        try:
            bind_sizes(programs[0], longer)
        except ValueError:  # the program says that it is not for these sizes
            return agreed
        agrees(lambda: user_code(*longer), lambda: programs[0].run(*longer), exact, longer)
    return agreed
