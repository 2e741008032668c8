"""Holds what an optimized call did against what the plain one did."""

import numpy as np

NUMBERS = int | float | complex | np.number | np.bool_ | np.ndarray


class Mismatch(AssertionError):
    """`kind` says what differs, so that shrinking keeps to one fault."""

    def __init__(self, kind, where, got, wanted):
        super().__init__(f"{where}: {kind} {got}, not {wanted}")
        self.kind = kind


def _type(x):
    """By name, since each run of a program defines its classes anew."""
    name = f"{type(x).__module__}.{type(x).__qualname__}".removeprefix("builtins.")
    return f"{name} {x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else name


def _equal(a, b):
    if np.iscomplexobj(b):
        return _equal(a.real, b.real) & _equal(a.imag, b.imag)
    return (a == b) | ((a != a) & (b != b))


def _numbers(where, got, wanted, near, signed):
    a, b = np.asarray(got), np.asarray(wanted)
    right = np.asarray(_equal(a, b))
    if signed:
        right = right & (np.isnan(b) | (np.signbit(a) == np.signbit(b)))
    if near and b.dtype.kind in "fc" and not right.all():
        with np.errstate(all="ignore"):
            right = right | near(a, b)
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        if b.ndim:
            where += f" at {list(at)} ({np.sum(~right)} of {b.size} differ)"
        raise Mismatch("value", where, a[at], b[at])


def same(where, got, wanted, near=None, signed=False):
    """`near(got, wanted)` says where unequal floats are right. `signed` tells 0.0 from -0.0."""
    if _type(got) != _type(wanted):
        raise Mismatch("type", where, _type(got), _type(wanted))
    if isinstance(wanted, dict):
        same(where, list(got.items()), list(wanted.items()))
    elif isinstance(wanted, tuple | list):
        if len(got) != len(wanted):
            raise Mismatch("length", where, len(got), len(wanted))
        for at, (a, b) in enumerate(zip(got, wanted, strict=True)):
            if type(b) is not int or type(a) is not int or a != b:  # a generator's state is long
                same(f"{where}[{at}]", a, b)
    elif isinstance(wanted, NUMBERS):
        _numbers(where, got, wanted, near, signed)
    elif got != wanted:
        raise Mismatch("value", where, repr(got), repr(wanted))


def same_error(where, got, wanted):
    if _type(got) != _type(wanted):
        raise Mismatch(f"raised {_type(got)}", where, repr(got), repr(wanted)) from got
    if wanted is not None:
        try:
            same(where, got.args, wanted.args)
        except Mismatch:
            raise Mismatch("exception arguments", where, got.args, wanted.args) from None
        if wanted.__cause__:
            same_error(f"{where}, cause", got.__cause__, wanted.__cause__)
