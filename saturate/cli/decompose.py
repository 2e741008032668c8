"""`saturate decompose`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import click

from saturate import decomposition, storage
from saturate.cli import arguments, targets
from saturate.cli.progress import working
from saturate.report.explain import typed_program


def _names(lists: tuple[str, ...]) -> list[str]:
    return [name for text in lists for name in text.replace(",", " ").split()]


def _lost_if_replaced(target: str) -> list[str]:
    """The target's file, unless it holds nothing but the program, which may be lowered in place."""
    path = targets.split(target)[0]
    if not path.lower().endswith(".sat"):
        return [path]
    saved = storage.load(targets.existing(path))
    return [path] if isinstance(saved, Mapping) and len(saved) > 1 else []


@click.command(short_help="Replace composite ops by primitives.")
@click.argument("target")
@click.option("--arg", "args", multiple=True, metavar="[NAME=]ARG", help="As for report.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", help="As for report.")
@click.option("--whitelist", multiple=True, metavar="OP,...", help="Decompose only these ops.")
@click.option("--blacklist", multiple=True, metavar="OP,...", help="Leave these ops whole.")
@click.option("--start-index", default=0, metavar="N", help="Begin at this op, counted from 0.")
@click.option("--end-index", default=-1, metavar="N", help="Stop before this op; -1 is the end.")
@click.option("-o", "--output", type=Path, metavar="FILE.sat", help="Save the program.")
def decompose(
    target: str,
    args: tuple[str, ...],
    dims: tuple[str, ...],
    whitelist: tuple[str, ...],
    blacklist: tuple[str, ...],
    start_index: int,
    end_index: int,
    output: Path | None,
) -> None:
    """Print TARGET with its composite ops replaced by primitives.

    The composite ops that remain are named on standard error.

    \b
    Examples:
      saturate decompose model.sat
      saturate decompose model.sat --blacklist softmax,gelu -o lowered.sat
      saturate decompose model.py:norm --arg "f32[batch,512]" --whitelist var
    """
    if output:
        sources = [*_lost_if_replaced(target), *arguments.files_in(args)] if output.exists() else []
        output = targets.writable(output, sources)
    with working("loading") as step:
        function = targets.optimized(target, ()).__saturate_inline__()
        program = typed_program(function, *arguments.resolve(function, args, dims, whole=False))
        step("decomposing")
        lists = _names(blacklist), _names(whitelist)
        done = decomposition.decompose(program, (), *lists, start_index, end_index)
        if output:
            storage.save(done.program, output)
    if not output:
        click.echo(str(done.program), nl=False)
    if done.remaining:
        click.echo(f"remaining: {', '.join(done.remaining)}", err=True)
