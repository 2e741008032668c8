"""Makes a fork wait until no other thread is compiling.

A child has only the thread that forked. Whatever another thread held at that moment stays held:
the lock of a module that it was importing, of a cached property, or of LLVM.
"""

# Before a fork, the handler that was registered last runs first. Ours must run before logging's,
# which takes a lock that a compiling thread needs.
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from typing import Any

COMPILING = threading.RLock()
_inner: list[Any] = []  # taken after COMPILING, as a compiling thread does
_held: list[Any] = []
_register: Any = getattr(os, "register_at_fork", lambda **_: None)  # Windows does not fork


def hold_at_fork(lock: Any) -> None:
    _inner.append(lock)


def in_forked_child(action: Callable[[], object]) -> None:
    _register(after_in_child=action)


def _acquire() -> None:
    COMPILING.acquire()
    _held.append(COMPILING)
    for lock in _inner:
        lock.acquire()
        _held.append(lock)


def _release() -> None:
    while _held and _held[-1]._is_owned():
        _held.pop().release()


_register(before=_acquire, after_in_parent=_release, after_in_child=_release)
