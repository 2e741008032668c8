"""Keeps the garbage collector out of large imports."""

import contextlib
import gc
import sys
from collections.abc import Iterator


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
