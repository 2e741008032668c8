"""The arguments of a program, as they are written on a command line."""

from __future__ import annotations

import ast
import inspect
import itertools
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from saturate.cli.targets import existing
from saturate.frontend.models import ReadyModel
from saturate.frontend.prebuilt import Ready, ReadyProgram
from saturate.ir.errors import Error
from saturate.ir.expr import Expr, Size, Symbol
from saturate.ir.interpreter import concrete
from saturate.ir.program import symbols_in
from saturate.ir.text.parser import parse_type
from saturate.ir.types import Type

FORMS = 'a type such as "f32[4096,512]", a .npy or .npz file, or a Python literal'
LONGEST = 4096  # characters of one argument
_NAMED = re.compile(r"""([^=\[("']+)=(.*)""", re.DOTALL)
_TYPED = re.compile(r"\w+\s*\[")
# For each kind of dtype, the kinds of literal that it holds.
_LITERALS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


class Arguments(NamedTuple):
    """Each is an array, a Type or a Python value."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def values(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    def mapped(self, fn: Callable[[Type], Any]) -> Arguments:
        """With `fn` applied to each type."""

        def one(x: Any) -> Any:
            return fn(x) if isinstance(x, Type) else x

        return Arguments(tuple(map(one, self.args)), {k: one(x) for k, x in self.kwargs.items()})


def _array(file: IO[bytes], size: int) -> np.ndarray:
    """The header is checked first, so that nothing is allocated that the file does not hold."""
    format = np.lib.format
    first = format.read_magic(file) == (1, 0)
    shape, _, dtype = (format.read_array_header_1_0 if first else format.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it is too short for an array of shape {shape}")
    file.seek(0)
    return format.read_array(file, allow_pickle=False)


def _arrays(path: str) -> Iterator[tuple[str | None, np.ndarray]]:
    """The arrays in a file, with their names; those that np.savez numbered have none."""
    with open(existing(path), "rb") as file:
        try:
            if path.lower().endswith(".npy"):
                yield None, _array(file, os.path.getsize(path))
                return
            archive = zipfile.ZipFile(file)
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                array = _array(archive.open(member), member.file_size)
                yield None if re.fullmatch(r"arr_\d+", name) else name, array
        except Exception as error:  # NumPy, zipfile and zlib each raise kinds of their own
            raise Error(f"cannot read {path} as NumPy data: {error}") from error


def _parsed(text: str) -> list[tuple[str | None, Any]]:
    if text.lower().endswith((".npy", ".npz")):
        return list(_arrays(text))
    try:
        return [(None, parse_type(text) if _TYPED.match(text) else ast.literal_eval(text))]
    except Error as error:
        raise Error(f"{text!r} is not a type: {getattr(error, 'cause', error)}") from error
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise Error(f"{text!r} is not {FORMS}") from error


def _split(text: str) -> tuple[str | None, str]:
    named = None if os.path.exists(text) else _NAMED.fullmatch(text)
    return (named[1].strip(), named[2].strip()) if named else (None, text.strip())


def parse(texts: Sequence[str]) -> Arguments:
    args, kwargs = [], {}
    for text in texts:
        if len(text) > LONGEST:
            raise Error(f"an argument has more than {LONGEST} characters")
        named, rest = _split(text)
        found = _parsed(rest)
        if named and len(found) != 1:
            raise Error(f"{text!r} gives one name to {len(found)} arrays")
        for name, value in [(named, found[0][1])] if named else found:
            if name in kwargs:
                raise Error(f"the argument {name!r} is given twice")
            if name is None:
                args.append(value)
            else:
                kwargs[name] = value
    return Arguments(tuple(args), kwargs)


def files_in(texts: Sequence[str]) -> list[str]:
    """What may be the paths of files among these arguments."""
    return [_split(text)[1] for text in texts]


def parse_dims(texts: Sequence[str], option: str = "--dim") -> dict[str, int]:
    found = {}
    for text in texts:
        if not (match := re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,18})\s*", text)):
            raise Error(f"{option} takes NAME=SIZE, as in batch_size=1, not {text!r}")
        found[match[1]] = int(match[2])
    return found


def _stated(function: Ready) -> list[tuple[np.dtype, Sequence[Size | None] | None]]:
    """Each input's dtype and shape, with None for what a model leaves open."""
    if isinstance(function, ReadyProgram):
        return [(var.type.dtype, var.type.shape) for var in function.program.inputs]
    assert isinstance(function, ReadyModel)
    shapes = (
        None if shape is None else [Symbol(n, 1).expr if isinstance(n, str) else n for n in shape]
        for shape in function.model.dimensions
    )
    return list(zip(function.model.dtypes, shapes, strict=True))


def conformed(function: Any, given: Arguments) -> Arguments:
    """A literal has no dtype of its own, so it takes the one that a model or a program states."""
    if not isinstance(function, Ready):
        return given
    dtypes = [dtype for dtype, _ in _stated(function)]
    named = dict(zip(function.names, dtypes, strict=True))

    def one(x: Any, dtype: np.dtype | None) -> Any:
        if dtype is None or dtype.hasobject or isinstance(x, np.ndarray | Type):
            return x
        array = np.asarray(x)
        fits = array.dtype.kind in _LITERALS[dtype.kind] or not array.size
        return np.array(x, dtype) if fits else x

    pairs = zip(given.args, itertools.chain(dtypes, itertools.repeat(None)), strict=False)
    return Arguments(
        tuple(itertools.starmap(one, pairs)),
        {name: one(x, named.get(name)) for name, x in given.kwargs.items()},
    )


def completed(function: Any, given: Arguments, dims: Mapping[str, int]) -> Arguments:
    """The inputs of a model or a program in order, with its own types for those not given.

    Those take the named sizes that the given ones have, but for the names in `dims`.
    """
    if not isinstance(function, Ready):
        return given
    rest = list(enumerate(function.names))[len(given.args) :]
    if len(given.args) > len(function.names) or given.kwargs.keys() - {name for _, name in rest}:
        names = ", ".join(name or f"argument {at}" for at, name in enumerate(function.names))
        got = ", ".join([f"{len(given.args)} by position", *given.kwargs])
        raise Error(f"{function.name} takes {names or 'no arguments'}, but got {got}")
    found = dict(enumerate(given.args)) | {
        at: given.kwargs[name] for at, name in rest if name in given.kwargs
    }
    stated = _stated(function)
    sizes: dict[Any, Any] = {
        size.atoms()[0]: actual
        for at, x in found.items()
        for size, actual in zip(stated[at][1] or (), getattr(x, "shape", ()), strict=False)
        if isinstance(size, Expr) and size == size.atoms()[0].expr and str(size) not in dims
    }

    def declared(at: int) -> Type:
        name, (dtype, shape) = function.names[at], stated[at]
        if shape is None or None in shape:
            raise Error(
                f'{function.name} leaves the shape of {name} open: give --arg "{name}=TYPE"'
            )
        return Type(dtype, concrete(tuple(shape), sizes))

    return Arguments(
        tuple(found[at] if at in found else declared(at) for at in range(len(stated))), {}
    )


def check_count(function: Any, given: Arguments) -> None:
    if isinstance(function, Ready):
        return
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # a built-in function need not have one
        return
    try:
        signature.bind(*given.args, **given.kwargs)
    except TypeError as error:
        name = getattr(function, "__name__", "the function")
        count = len(given.values())
        raise Error(f"{name}({', '.join(signature.parameters)}) got {count}: {error}") from error


def open_symbols(given: Arguments) -> list[Any]:
    return sorted(symbols_in(tuple(x for x in given.values() if isinstance(x, Type))))


def sized(given: Arguments, dims: Mapping[str, int]) -> Arguments:
    symbols = open_symbols(given)
    if unknown := dims.keys() - {symbol.name for symbol in symbols}:
        known = ", ".join(symbol.name for symbol in symbols) or "none"
        raise Error(f"no size is named {', '.join(sorted(unknown))}; the named sizes are: {known}")
    sizes = {symbol: dims[symbol.name] for symbol in symbols if symbol.name in dims}
    return given.mapped(lambda type: concrete(type, sizes))


def filled(given: Arguments) -> Arguments:
    """With seeded data for each type: floats from 0.5 to 1.5, and otherwise zeros and ones."""
    rng = np.random.default_rng(0)

    def data(type: Type) -> np.ndarray:
        if type.dtype.kind in "fc":
            return np.asarray(rng.uniform(0.5, 1.5, type.shape), type.dtype)
        return np.asarray(rng.integers(0, 2, type.shape), type.dtype)

    return given.mapped(data)


def resolve(function: Any, texts: Sequence[str], dims: Sequence[str], whole: bool) -> Arguments:
    """The arguments that a command was given. With `whole`, no size may stay symbolic."""
    given, sizes = conformed(function, parse(texts)), parse_dims(dims)
    given = sized(completed(function, given, sizes), sizes)
    check_count(function, given)
    if whole and (symbols := open_symbols(given)):
        raise Error(f"give the sizes: {' '.join(f'--dim {s.name}=SIZE' for s in symbols)}")
    return given
