"""`saturate run`."""

from __future__ import annotations

import dataclasses
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

from saturate.calls.trees import parts
from saturate.cli import arguments, targets
from saturate.cli.progress import working
from saturate.frontend.models import ReadyModel
from saturate.ir.errors import Error
from saturate.ir.types import Type
from saturate.report.units import printable
from saturate.storage import replacing


def _named(result: Any, name: str | None = None) -> Iterator[tuple[str, np.ndarray]]:
    """Each array of a result, by its key or field, or else numbered as np.savez numbers them."""
    if isinstance(result, SimpleNamespace):
        result = vars(result)
    elif dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if (found := parts(result)) is None:
        if result is not None:
            yield name or "arr_0", np.asarray(result)
        return
    numbers = (str(at) if name else f"arr_{at}" for at in range(len(found.items)))
    keys = result if isinstance(result, dict) else getattr(result, "_fields", numbers)
    for key, item in zip(keys, found.items, strict=True):
        yield from _named(item, f"{name}.{key}" if name else str(key))


def _plain(output: Any) -> np.ndarray:
    """A model's output as an array that a file can hold: a ZipMap's rows, or strings."""
    if isinstance(output, list):
        return np.array([list(row.values()) for row in output], np.float32)
    return output.astype(str) if output.dtype == object else output


def _results(result: Any) -> dict[str, np.ndarray]:
    found = {}
    for name, array in _named(result):
        if name in found:
            raise Error(f"two results are named {name!r}")
        found[name] = array
    return found


def _save(results: dict[str, np.ndarray], path: Path, single: bool) -> None:
    if not results:
        raise Error("there is nothing to write: the function returns no result")
    if single and len(results) != 1:
        raise Error(f"a .npy file holds one array, but there are {len(results)}: write a .npz file")
    with replacing(path) as file:
        if single:
            np.save(file, *results.values(), allow_pickle=False)
            return
        with zipfile.ZipFile(file, "w") as archive:  # np.savez cannot name an array "file"
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


@click.command(short_help="Compile a program and run it on arrays in files.")
@click.argument("target")
@click.argument("inputs", nargs=-1, metavar="[[NAME=]INPUT]...")
@click.option("--arg", "more", multiple=True, metavar="[NAME=]INPUT", help="One more input.")
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write a .npy or .npz file.")
@targets.compile_options
def run(
    target: str, inputs: tuple[str, ...], more: tuple[str, ...], output: Path | None, **options: Any
) -> None:
    """Compile TARGET and run it. An INPUT is a .npy file, a .npz file or a Python literal.

    The arrays of a .npz file go to the parameters of the same names. Without --output, the
    results are printed.

    \b
    Examples:
      saturate run model.py:softmax x.npy -o y.npy
      saturate run model.py:step state.npz rate=0.01 -o next.npz
      saturate run model.onnx input_ids=ids.npy attention_mask=mask.npy
    """
    if output and output.suffix.lower() not in (".npy", ".npz"):
        raise click.UsageError(f"--output must end in .npy or .npz, unlike {output}")
    path = output and targets.writable(output)
    with working("loading") as step:
        fast, given = targets.optimized(target, **options), arguments.parse(inputs + more)
        if types := [x for x in given.values() if isinstance(x, Type)]:
            raise Error(f"run needs data, such as a .npy file, in place of the type {types[0]}")
        function = fast.__saturate_inline__()
        given = arguments.conformed(function, given)
        arguments.check_count(function, given)
        step("compiling and running")
        result = fast(*given.args, **given.kwargs)
        if isinstance(function, ReadyModel):
            arrays = result if isinstance(result, tuple) else (result,)
            result = dict(zip(function.model.output_names, map(_plain, arrays), strict=True))
        results = _results(result)
        if output and path:
            _save(results, path, output.suffix.lower() == ".npy")
    for name, array in results.items():
        click.echo(f"{printable(name)}: {array.dtype}{list(array.shape)}")
        if not output:
            click.echo(array)
