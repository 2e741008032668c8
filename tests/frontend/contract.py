"""Holds an optimized function to the contract: it does all that the plain one does."""

import copy
import sys

import numpy as np

import saturate
from tests.frontend.plain import assert_same


def outcome(fn, args):
    """The result or the exception, and the arguments afterwards."""
    try:
        with np.errstate(all="ignore"):
            return fn(*args), args
    except Exception as error:
        return (type(error), repr(error.args)), args


def alike(fast, *args):
    plain = fast.__wrapped__
    assert_same(outcome(fast, copy.deepcopy(args)), outcome(plain, copy.deepcopy(args)))


def compiled(fn, *calls):
    """Each call compiles and agrees, on Python's path and then on the native one."""
    fast = saturate.optimize(fn, fallback=False)
    for args in (*calls, *calls):
        alike(fast, *(args if type(args) is tuple else (args,)))
    assert fast.compilations
    return fast


def runs_in_python(fast, *args):
    """Whether this call, which is already compiled, enters the plain function."""
    code, entered = fast.__wrapped__.__code__, []
    sys.setprofile(lambda frame, event, _: entered.append(1) if frame.f_code is code else None)
    try:
        outcome(fast, args)
    finally:
        sys.setprofile(None)
    return bool(entered)
