"""Loads egglog's extension module, also in a forked child.

Before egglog 14, which needs Python 3.12, loading starts a worker thread. A fork loses it, and
every later run in the child waits for it forever. The dynamic loader takes a copy of the file for
another library, with state and a worker of its own, so such a child loads a copy.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import logging
import os
import struct
import sys
import tempfile
from types import ModuleType
from typing import Any, BinaryIO

from saturate.ir.errors import Error
from saturate.process.forking import COMPILING, in_forked_child

_NAME = "egglog.bindings"


class _Lender:
    """Gives our module to a later `import egglog`, since the extension can start only once.

    Leaving it in `sys.modules` would not do: the package would not get it as an attribute.
    """

    def __init__(self) -> None:
        self.module: ModuleType | None = None

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name == _NAME else None  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType | None:
        return self.module

    def exec_module(self, module: ModuleType) -> None:
        """It has run already."""


_LENDER = _Lender()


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
    # It logs each command at INFO, which would follow the level of the application's root logger.
    if (log := logging.getLogger("egglog")).level == logging.NOTSET:
        log.setLevel(logging.WARNING)
    loaded = sys.modules.get(_NAME, _LENDER.module)
    if loaded is None:
        _LENDER.module = _load(spec.origin)
        sys.modules.pop(_NAME, None)
        sys.meta_path.insert(0, _LENDER)
        return _LENDER.module
    if not _forks_lose_its_worker():
        return loaded
    # It was loaded before, and there is no telling whether a fork came since.
    try:
        return _load_copy(spec.origin)
    except (ImportError, OSError) as error:
        raise Error(
            f"a forked process could not load egglog again ({error}); start workers with 'spawn'"
        ) from None


in_forked_child(_bindings.cache_clear)


def _forks_lose_its_worker() -> bool:
    from importlib.metadata import version

    return hasattr(os, "fork") and version("egglog").startswith("13.")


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
