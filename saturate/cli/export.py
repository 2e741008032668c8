"""`saturate export`."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import click

import saturate
from saturate.cli import arguments, targets
from saturate.cli.progress import working
from saturate.ir.errors import Error


def _in_order(function: Any, given: arguments.Arguments) -> tuple[Any, ...]:
    if not given.kwargs:
        return given.args
    bound = inspect.signature(function).bind(*given.args, **given.kwargs)
    if bound.kwargs:
        names = ", ".join(bound.kwargs)
        raise Error(f"an export takes its arguments in order, with none left out before {names}")
    return bound.args


@click.command(short_help="Compile ahead of time, for Python or for C.")
@click.argument("target")
@click.option("-o", "--output", type=Path, required=True, metavar="FILE", help="A .satx or a .o.")
@click.option("--arg", "args", multiple=True, metavar="[NAME=]ARG", help="As for report.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", help="Fix a named size.")
@click.option("--typical", multiple=True, metavar="NAME=SIZE", help="Plan for this size.")
@click.option("--cpu", "cpus", multiple=True, metavar="CPU", help="[default: this processor]")
@targets.compile_options
def export(
    target: str,
    output: Path,
    args: tuple[str, ...],
    dims: tuple[str, ...],
    typical: tuple[str, ...],
    cpus: tuple[str, ...],
    **options: Any,
) -> None:
    """Compile TARGET to a .satx file for saturate.load_compiled, or to a .o file and its .h.

    \b
    Examples:
      saturate export model.py:softmax --arg "f32[n,512]" -o softmax.satx
      saturate export model.onnx --cpu x86-64-v3 --cpu neoverse-n1 -o model.satx
      saturate export model.py:softmax --arg "f32[n,512]" -o softmax.o
    """
    with working("loading") as step:
        fast = targets.optimized(target, **options)
        function = fast.__saturate_inline__()
        given = _in_order(function, arguments.resolve(function, args, dims, whole=False))
        sizes = arguments.parse_dims(typical, "--typical")
        step("compiling")
        saturate.export(fast, output, *given, cpu=cpus or None, typical=sizes)
