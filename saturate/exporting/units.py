"""Compiled programs with their written-order regions, as a `.satx` file stores them.

Only the build of saturate that wrote them reads them, so they may change without a new version.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from saturate.exporting.container import PartWriter, Unpacked
from saturate.folders import BESIDE, PACKAGE
from saturate.ir.errors import RangeCheck, Source
from saturate.ir.expr import Atom, Expr, Floor, Min, Size, Symbol, from_terms
from saturate.ir.program import Op, Program, Var
from saturate.ir.types import BOOL, DTYPE_NAMES, DTYPES, Tensor, Type
from saturate.lower.binary import Binary
from saturate.lower.compiled import Compiled

THREAD_LIMIT = "saturate_thread_limit"  # an i64 that exported code reads before it shares work


class Precompiled(NamedTuple):
    compiled: Compiled
    regions: Mapping[Op, Precompiled]  # for each `redo`


@functools.cache
def build() -> str:
    """A digest of saturate's files, which a checkout and its wheel share on every system."""
    files: dict[tuple[str, str], tuple[str, str]] = {}
    for package, top in {"saturate": PACKAGE, **BESIDE}.items():
        for folder, folders, names in os.walk(top):
            folders[:] = set(folders) - {"__pycache__"}
            prefix = package + folder[len(top) :].replace(os.sep, ".")
            files |= {(prefix, x): (folder, x) for x in names if x.endswith((".py", ".ll"))}
    digest = hashlib.sha256()
    for name in sorted(files):
        with open(os.path.join(*files[name]), "rb") as file:
            digest.update(repr(name).encode() + file.read().replace(b"\r", b""))
    return digest.hexdigest()


def closed(program: Program, symbols: frozenset[Symbol]) -> Program:
    """With one more input for each symbol, an empty array that has it as a size."""
    sizes = (Var(Type(BOOL, (0, symbol.expr))) for symbol in sorted(symbols))
    return program.replace(inputs=(*program.inputs, *sizes), assumptions=())


def alone(op: Op) -> Program:
    inputs = tuple(Var(var.type) for var in op.operands)
    return closed(Program(inputs, (op.replace(operands=inputs),), op.results), op.symbols)


def packed_program(program: Program, packer: PartWriter) -> dict[str, Any]:
    """Its text, and the tensors that the text declares."""
    from saturate.ir.text.printer import Printer

    printer = Printer(strict=True)
    text = printer.code([program]) + printer.data_section("parts")
    tensors = [packer.tensor(Tensor(item.array)) for _, item in printer.data]
    return {"text": packer.part(text.encode()), "tensors": tensors}


def unpacked_program(stored: dict[str, Any], file: Unpacked) -> Any:
    from saturate.ir.text.parser import Parser

    def tensor(archive: str, position: int, type: Type, layout: object) -> np.ndarray:
        return file.tensor(stored["tensors"][position]).array

    return Parser(str(file.parts[stored["text"]], "utf-8"), file.path, tensor).document()


def packed_size(size: Size | None) -> Any:
    if not isinstance(size, Expr):
        return size if size is None else int(size)
    return [[int(c), *map(_packed_atom, monomial)] for monomial, c in size.terms]


def _packed_atom(atom: Atom) -> list[Any]:
    own = [atom.name, int(atom.hint)] if isinstance(atom, Symbol) else []
    return [type(atom).__name__, *map(packed_size, atom.parts), *own]


def unpacked_size(stored: Any) -> Any:
    if not isinstance(stored, list):
        return stored
    return from_terms((tuple(map(_unpacked_atom, atoms)), c) for c, *atoms in stored)


def _unpacked_atom(stored: list[Any]) -> Any:
    kind, a, b = stored[0], *map(unpacked_size, stored[1:3])
    if kind == "Symbol":
        return Symbol(stored[3], a, b, stored[4])
    return {"Floor": Floor, "Min": Min}[kind](a, b)


def _packed_type(type: Type) -> list[Any]:
    return [DTYPE_NAMES[type.dtype], *map(packed_size, type.shape)]


def _unpacked_type(stored: list[Any]) -> Type:
    return Type(DTYPES[stored[0]], tuple(map(unpacked_size, stored[1:])))


def packed_unit(unit: Precompiled, packer: PartWriter) -> dict[str, Any]:
    def host(op: Op) -> dict[str, Any]:
        if op not in unit.regions:
            return {"call": packed_program(alone(op), packer)}
        types = [_packed_type(var.type) for var in op.operands]
        return {"redo": packed_unit(unit.regions[op], packer), "operands": types}

    binary = unit.compiled.binary
    return {
        "code": packer.part(binary.code),
        "inputs": list(map(_packed_type, binary.inputs)),
        "constants": list(map(packer.tensor, binary.constants)),
        "outputs": list(map(_packed_type, binary.outputs)),
        "late_outputs": sorted(binary.late_outputs),
        "written": sorted(binary.written),
        "symbols": list(map(_packed_atom, binary.symbols)),
        "checks": binary.checks,
        "slots": binary.slots,
        "seconds": float(binary.seconds),
        "host": list(map(host, unit.compiled.host_ops)),
    }


def unpacked_unit(stored: dict[str, Any], file: Unpacked) -> Precompiled:
    regions = {}

    def host(entry: dict[str, Any]) -> Op:
        if "call" in entry:
            return unpacked_program(entry["call"], file).ops[0]
        operands = tuple(Var(_unpacked_type(type)) for type in entry["operands"])
        op = Op("redo", operands, (Var(operands[1].type),))
        regions[op] = unpacked_unit(entry["redo"], file)
        return op

    binary = Binary(
        bytes(file.parts[stored["code"]]),
        tuple(map(_unpacked_type, stored["inputs"])),
        tuple(map(file.tensor, stored["constants"])),
        tuple(map(_unpacked_type, stored["outputs"])),
        frozenset(stored["late_outputs"]),
        frozenset(stored["written"]),
        tuple(map(_unpacked_atom, stored["symbols"])),
        tuple(RangeCheck(kind, text, at and Source(*at)) for kind, text, at in stored["checks"]),
        stored["slots"],
        stored["seconds"],
    )
    return Precompiled(Compiled(binary, tuple(map(host, stored["host"]))), regions)
