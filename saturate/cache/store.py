"""Entries in the cache's folder. No fault of the disk or of an entry is more than a miss.

An entry is one file, renamed into place when it is whole. Its checksum covers its name too. As it
holds machine code, it is read only if this user owns it and nobody else may write it.
"""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import re
import stat
import struct
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from saturate.ir.errors import Error

MAX_BYTES, MAX_ENTRIES = 4 << 30, 2000
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
# Entries below this share of the cache are never removed for larger ones while they fill no more
# than the second share, so that one model's weights do not cost every function its code.
_SMALL, _RESERVED = 1 / 64, 1 / 4
_MAPPED_BYTES = 1 << 20  # larger entries are mapped, so that processes share their weights
_ABANDONED_SECONDS = 3600  # the age at which a partial file is taken to have lost its writer

_MAGIC = b"saturate cache 1"
_HEADER = struct.Struct("<16sQQ")  # magic, checksum of the rest, number of parts; then their sizes
_ALIGNMENT = 64
_NO_WAITING = getattr(os, "O_NONBLOCK", 0)  # for a named pipe, which Windows keeps elsewhere
_OURS = re.compile(r"[0-9a-f]{64}\.(bin|[0-9a-f]{16}\.partial)")


def folder() -> Path:
    if chosen := os.environ.get("SATURATE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("saturate")


def capacity() -> int:
    text = os.environ.get("SATURATE_CACHE_SIZE", "").strip()
    if not text:
        return MAX_BYTES
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.upper())):
        raise Error(f"SATURATE_CACHE_SIZE must be a size such as 500M or 8G, not {text!r}")
    return int(float(match[1]) * _UNITS[match[2]])


def read(name: str) -> list[memoryview] | None:
    """The parts of an entry, each at a multiple of 64 bytes in the file."""
    with contextlib.suppress(OSError, ValueError, struct.error):
        path = folder() / f"{name}.bin"
        with open(
            path, "rb", opener=lambda path, flags: os.open(path, flags | _NO_WAITING)
        ) as file:
            status = os.fstat(file.fileno())
            # Windows has neither owners nor modes here. Its cache folder is the user's own.
            foreign = os.name == "posix" and (
                status.st_uid != os.geteuid() or status.st_mode & 0o22
            )
            if foreign or not stat.S_ISREG(status.st_mode):
                return None
            large = status.st_size >= _MAPPED_BYTES
            data = memoryview(
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.read()
            )
        magic, checksum, count = _HEADER.unpack_from(data)
        if magic != _MAGIC or checksum != _checksum(name, [data[_HEADER.size - 8 :]]):
            return None
        parts, end = [], _HEADER.size + 8 * count
        for size in struct.unpack_from(f"<{count}Q", data, _HEADER.size):
            end += -end % _ALIGNMENT + size
            parts.append(data[end - size : end])
        with contextlib.suppress(OSError):
            os.utime(path)  # the entries unused for longest go first
        return parts
    return None


def write(name: str, parts: Sequence[bytes | memoryview]) -> None:
    pieces: list[bytes | memoryview] = [
        struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
    ]
    end = _HEADER.size + 8 * len(parts)
    for part in parts:
        pieces += [bytes(-end % _ALIGNMENT), part]
        end += -end % _ALIGNMENT + len(part)
    if end > capacity() * (1 - _RESERVED):
        return
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        _make_room(end)
        partial = folder() / f"{name}.{os.urandom(8).hex()}.partial"
        try:
            with open(
                partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.writelines([_MAGIC, struct.pack("<Q", _checksum(name, pieces)), *pieces])
            partial.replace(folder() / f"{name}.bin")
        finally:
            partial.unlink(missing_ok=True)


def _checksum(name: str, pieces: Sequence[bytes | memoryview]) -> int:
    checksum = zlib.crc32(name.encode())
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _make_room(size: int) -> None:
    """Remove old entries, and no file that is not ours, until one of this size fits."""
    files = []
    for entry in os.scandir(folder()):
        with contextlib.suppress(OSError):  # another process has just removed it
            if _OURS.fullmatch(entry.name):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    files.sort(reverse=True)
    most, count, reserved = capacity(), 1, set()
    if size >= most * _SMALL:
        small = [file for file in files if file[1] < most * _SMALL]
        totals = itertools.accumulate(length for _, length, _ in small)
        reserved = {file for file, n in zip(small, totals, strict=True) if n <= most * _RESERVED}
    for used, length, path in sorted(files, key=lambda file: file not in reserved):
        abandoned = path.endswith(".partial") and used < time.time() - _ABANDONED_SECONDS
        if abandoned or size + length > most or count >= MAX_ENTRIES:
            with contextlib.suppress(OSError):
                os.unlink(path)
        else:
            size, count = size + length, count + 1
