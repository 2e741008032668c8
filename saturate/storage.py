"""Saves programs as text, with their tensors in a NumPy archive beside it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from saturate.ir.distributed.distribution import Layout
from saturate.ir.errors import Error
from saturate.ir.program import Program
from saturate.ir.text.module import Module
from saturate.ir.text.parser import Parser
from saturate.ir.text.printer import Printer
from saturate.ir.text.tokens import MAX_CHARACTERS
from saturate.ir.types import State, Type

_DIGEST_LENGTH = 16


@contextlib.contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole. It has the permissions of
    `like`, or by default of the file that it replaces."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            if (like or path).exists():
                shutil.copymode(like or path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def save(module_or_program: Module | Program, path: str | os.PathLike[str]) -> None:
    """Write a Program or a Module, with the values that its parameters have now.

    The archive is named after its contents and written first, so whenever the process stops,
    `path` holds either the old program or the new one, each with its own tensors. Earlier
    archives stay: a copy of the old text, under any name and in any folder, may still need them.

    With a sharded parameter, every rank must call, and rank 0 writes.
    """
    path, printer = Path(path), Printer(strict=True)
    if isinstance(module_or_program, Module):
        text = printer.code(module_or_program.values(), module_or_program.name)
    elif isinstance(module_or_program, Program):
        text = printer.code([module_or_program])
    else:
        kind = type(module_or_program).__name__
        raise TypeError(f"save() takes a Program or a Module, not {kind}; trace a function first")
    if not any(isinstance(item, State) and item.sharded for _, item in printer.data):
        return _write(path, text, printer)
    from saturate.sharding.job import job

    world = job().world
    world.agree(f"a program {hashlib.sha256(text.encode()).hexdigest()[:12]} to save")
    if job().rank:  # the others only hand over their blocks, for the digest and for the archive
        for _, item in 2 * printer.data:
            list(_slabs(item.array))
        return world.agree("a saved program")

    def written() -> tuple[str, None]:
        _write(path, text, printer)
        return "a saved program", None

    return world.together(written)


def _slabs(array: Any) -> Iterator[memoryview]:
    """Its bytes, in pieces if it is sharded."""
    pieces = [array]
    if not isinstance(array, np.ndarray):
        from saturate.sharding.slabs import streamed

        pieces = streamed(array)  # type: ignore[assignment]
    return (piece.reshape(-1).view(np.uint8).data for piece in pieces)


def _write(path: Path, text: str, printer: Printer) -> None:
    if path.is_dir() or not path.parent.is_dir():
        fault = IsADirectoryError if path.is_dir() else FileNotFoundError
        raise fault(f"cannot save to {path}: it must be a file in a folder that exists")
    if arrays := [item.array for _, item in printer.data]:
        digest = hashlib.sha256(repr([(a.dtype.str, a.shape) for a in arrays]).encode())
        for array in arrays:
            for slab in _slabs(array):
                digest.update(slab)
        name = f"{path.name}.{digest.hexdigest()[:_DIGEST_LENGTH]}.npz"
        with replacing(path.with_name(name), path) as file, zipfile.ZipFile(file, "w") as archive:
            for position, array in enumerate(arrays):
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                with archive.open(f"arr_{position}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    member.writelines(_slabs(array))
        text += printer.data_section(name)
    with replacing(path) as file:
        file.write(text.encode())


def _read_array(archive: zipfile.ZipFile, position: int, type: Type, layout: Layout | None) -> Any:
    """The header is checked first, so nothing is allocated that the file does not hold."""
    member = archive.getinfo(f"arr_{position}.npy")
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(file)
        fits = Type(dtype.newbyteorder("="), shape) == type and member.file_size >= type.nbytes
        if not fits or (layout and by_columns):
            raise ValueError(f"array {position} is not the {type} that the text declares")
        if layout and layout.mesh:
            from saturate.sharding.slabs import from_stream

            def take(count: int) -> np.ndarray:
                return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)

            return from_stream(take, type, layout.mesh, layout.placements(layout.mesh))
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _archive(path: Path, name: str) -> Path:
    """Beside the text or, if that is a link, beside what it leads to."""
    places = [path.with_name(name)]  # with_name refuses a name that leads to another folder
    while path.is_symlink():  # the text has been read, so the links end
        path = path.parent / path.readlink()
        places.append(path.with_name(name))
    return next((place for place in places if place.exists()), places[-1])


def load(path: str | os.PathLike[str], *, whole: bool = False) -> Any:
    """The Program or the Module in a file. Its parameters are new, with the saved values.

    Those that were sharded are so again, and every rank must call, unless they are wanted `whole`.
    """
    path = Path(path)
    if path.stat().st_size > MAX_CHARACTERS:
        raise Error(f"{path} has more than {MAX_CHARACTERS} bytes")
    try:
        text = path.read_text("utf-8")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not UTF-8 text: {error}") from None
    with contextlib.ExitStack() as stack:
        archives: dict[str, zipfile.ZipFile] = {}

        def tensor(name: str, position: int, type: Type, layout: Layout | None) -> Any:
            try:
                if name not in archives:
                    archives[name] = stack.enter_context(zipfile.ZipFile(_archive(path, name)))
                return _read_array(archives[name], position, type, None if whole else layout)
            except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
                raise Error(f"{path}: cannot read its tensors from {name!r}: {error}") from None

        return Parser(text, str(path), tensor).document()
