"""The bytes of a `.satx` file: a header, a manifest in JSON, and the parts that it numbers.

The header has the magic, the version, the CRC-32 of all that follows the CRC, the file's length and
the number of parts. Each part's length comes next. The first part is the manifest, and each starts
at a multiple of 64 bytes. Numbers are little-endian.
"""

from __future__ import annotations

import functools
import json
import mmap
import os
import stat
import struct
import zlib
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from saturate.ir.errors import Error
from saturate.ir.types import DTYPE_NAMES, DTYPES, Tensor

VERSION = 1
_MAGIC = b"\x89SATX\r\n\x1a"
_START = struct.Struct("<8sII")  # magic, version, checksum
_COUNTS = struct.Struct("<QQ")  # bytes, parts
_ALIGNMENT = 64


class PartWriter:
    """Collects the parts of a file. Equal ones are stored once."""

    def __init__(self) -> None:
        self._parts: list[bytes | memoryview] = []
        self._numbers: dict[bytes | Tensor, int] = {}

    def part(self, data: bytes | Tensor) -> int:
        if data not in self._numbers:
            raw = data.array.reshape(-1).view(np.uint8).data if isinstance(data, Tensor) else data
            self._parts.append(raw)
            self._numbers[data] = len(self._parts)
        return self._numbers[data]

    def tensor(self, tensor: Tensor) -> list[Any]:
        return [self.part(tensor), DTYPE_NAMES[tensor.type.dtype], list(tensor.array.shape)]

    def write(self, file: BinaryIO, manifest: dict[str, Any]) -> None:
        parts = [json.dumps(manifest).encode(), *self._parts]
        pieces: list[bytes | memoryview] = [struct.pack(f"<{len(parts)}Q", *map(len, parts))]
        end = _START.size + _COUNTS.size + 8 * len(parts)
        for part in parts:
            pieces += [bytes(-end % _ALIGNMENT), part]
            end += -end % _ALIGNMENT + len(part)
        pieces.insert(0, _COUNTS.pack(end, len(parts)))
        checksum = functools.reduce(lambda crc, piece: zlib.crc32(piece, crc), pieces, 0)
        file.writelines([_START.pack(_MAGIC, VERSION, checksum), *pieces])


class Unpacked(NamedTuple):
    path: str
    manifest: dict[str, Any]
    parts: list[memoryview]

    def tensor(self, reference: list[Any]) -> Tensor:
        number, dtype, shape = reference
        return Tensor(np.frombuffer(self.parts[number], DTYPES[dtype]).reshape(shape))


def unpack(path: str) -> Unpacked:
    """Map a file, once it has proved whole."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise Error(f"{path} is not a file")
    with open(path, "rb") as file:
        head = file.read(_START.size + _COUNTS.size)
        if head[:8] != _MAGIC[: len(head)]:
            raise Error(f"{path} is not a .satx file; saturate.export writes those")
        if len(head) < _START.size + _COUNTS.size:
            raise Error(f"{path} is truncated: it has only {len(head)} bytes")
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    _, version, checksum = _START.unpack_from(head)
    length, count = _COUNTS.unpack_from(head, _START.size)
    if version != VERSION:
        raise Error(f"{path} has format version {version}, but this saturate reads {VERSION}")
    if len(data) < length:
        raise Error(f"{path} is truncated: it has {len(data)} of {length} bytes")
    if zlib.crc32(data[_START.size :]) != checksum:
        raise Error(f"{path} is damaged: its checksum does not match")
    parts, end = [], len(head) + 8 * count
    for size in struct.unpack_from(f"<{count}Q", data, len(head)):
        end += -end % _ALIGNMENT + size
        parts.append(data[end - size : end])
    return Unpacked(path, json.loads(bytes(parts[0])), parts)
