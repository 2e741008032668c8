"""Keeps the garbage collector out of large imports, and mostly out of compiling."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_YOUNG = 100_000  # new objects between two collections, which is some 20 MB


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Importing makes many objects and no garbage, so collecting meanwhile only costs time."""
    enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()  # the pair moves all to the oldest generation, without looking at any
            gc.unfreeze()
        if enabled:
            gc.enable()


@contextlib.contextmanager
def seldom_collected() -> Iterator[None]:
    """A search keeps most of what it makes. At Python's usual pace, the collector would spend a
    sixth of a large model's compile time looking at those objects."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _YOUNG), *usual[1:])  # 0 means that it is off
    try:
        yield
    finally:
        gc.set_threshold(*usual)
