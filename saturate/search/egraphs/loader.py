"""Loads egglog's extension module, also in a forked child.

Loading starts a worker thread. A fork loses it, and every later run in the child waits for it
forever. The dynamic loader takes a copy of the file for another library, with state and a worker
of its own, so such a child loads a copy.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import struct
import sys
import tempfile
from typing import Any, BinaryIO

from saturate.ir.errors import Error
from saturate.process.forking import COMPILING

_NAME = "egglog.bindings"


def bindings() -> Any:
    """The module, loaded without its package, whose Python DSL takes 0.3 s to import."""
    with COMPILING:
        return _bindings()


@functools.cache
def _bindings() -> Any:
    package = importlib.util.find_spec("egglog")
    folders = package.submodule_search_locations if package else []
    spec = importlib.machinery.PathFinder.find_spec(_NAME, folders)
    if spec is None or spec.origin is None:
        raise Error("saturate needs the egglog package, which is not installed")
    if _NAME not in sys.modules:
        return sys.modules.setdefault(_NAME, _load(spec.origin))
    # It was loaded before, and there is no telling whether a fork came since.
    try:
        return _load_copy(spec.origin)
    except (ImportError, OSError) as error:
        raise Error(
            f"a forked process could not load egglog again ({error}); start workers with 'spawn'"
        ) from None


os.register_at_fork(after_in_child=_bindings.cache_clear)


def _load(path: str) -> Any:
    loader = importlib.machinery.ExtensionFileLoader(_NAME, path)
    module = loader.create_module(importlib.machinery.ModuleSpec(_NAME, loader, origin=path))
    loader.exec_module(module)
    return module


def _load_copy(original: str) -> Any:
    with open(original, "rb") as file:
        code = file.read(_loaded_length(file))
    with tempfile.TemporaryDirectory(prefix="saturate-") as folder:
        path = os.path.join(folder, "bindings.so")  # the loader tells libraries apart by path too
        anonymous = hasattr(os, "memfd_create")  # works where the folder may not hold programs
        with open(os.memfd_create("egglog") if anonymous else path, "wb") as copy:
            copy.write(code)
            copy.flush()
            if anonymous:
                os.symlink(f"/proc/self/fd/{copy.fileno()}", path)
            return _load(path)


def _loaded_length(file: BinaryIO) -> int:
    """Where an ELF file's segments end. The rest, most of it, is for debuggers."""
    head = os.pread(file.fileno(), 4096, 0)
    if not head.startswith(b"\x7fELF"):
        return -1
    table, size, count = struct.unpack_from("<32xQ14xHH", head)
    headers = os.pread(file.fileno(), size * count, table)
    return max(sum(struct.unpack_from("<8xQ16xQ", headers, i * size)) for i in range(count))
