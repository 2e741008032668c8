"""`saturate report`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from saturate.cli import arguments, targets
from saturate.cli.arguments import Arguments
from saturate.cli.meshes import parse_mesh, parse_placements
from saturate.cli.progress import working
from saturate.optimize import Optimized
from saturate.report.explain import typed_program
from saturate.report.report import STAGES, Report
from saturate.storage import replacing


def _on_mesh(fast: Optimized, given: Arguments, shape: str, place: Sequence[str]) -> Report:
    from saturate.report.sharded import ShardedReport

    mesh = parse_mesh(shape)
    program = typed_program(fast.__saturate_inline__(), *given)
    return ShardedReport(program, fast.options, mesh, parse_placements(place, program))


@click.command(short_help="Explain what the search makes of a program.")
@click.argument("target")
@click.option(
    "--arg", "args", multiple=True, metavar="[NAME=]ARG", help=f"One argument: {arguments.FORMS}."
)
@click.option(
    "--dim", "dims", multiple=True, metavar="NAME=SIZE", help="The value of a named size."
)
@click.option("--all", "whole", is_flag=True, help="List every kernel and rewrite.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--show", type=click.Choice(STAGES, case_sensitive=False), help="Print a stage.")
@click.option("--why-not", metavar="RULE", help="Say why the plan does not use a rule.")
@click.option("--measure", is_flag=True, help="Time each kernel and NumPy, and compare results.")
@click.option("--html", type=Path, metavar="FILE", help="Also write the report as a web page.")
@click.option("--mesh", metavar="8x32", help="Plan for a mesh of this shape, which need not exist.")
@click.option(
    "--place",
    multiple=True,
    metavar="NAME=S0,R",
    help="An input's placement on each mesh dimension: Sn shards axis n, R replicates, P is a"
    " partial sum. By default the plan chooses.",
)
@targets.compile_options
def report(
    target: str,
    args: tuple[str, ...],
    dims: tuple[str, ...],
    whole: bool,
    as_json: bool,
    show: str | None,
    why_not: str | None,
    measure: bool,
    html: Path | None,
    mesh: str | None,
    place: tuple[str, ...],
    **options: Any,
) -> None:
    """Explain what the search makes of TARGET: FILE.py:FUNCTION, FILE.sat or FILE.onnx.

    \b
    Examples:
      saturate report model.py:softmax --arg "f32[4096,512]"
      saturate report model.py:attention --arg q.npy --arg k.npy --arg v.npy --measure
      saturate report model.py:softmax --arg "f32[4096,512]" --show loops
      saturate report model.onnx --dim batch_size=1 --html report.html
      saturate report model.py:norm --arg "f32[1048576,4096]" --mesh 8x32 --place x=S0,S1
    """
    if show and as_json:
        raise click.UsageError("--show and --json both print; give one of them")
    if measure if mesh else place:
        raise click.UsageError("--mesh cannot be measured" if mesh else "--place needs --mesh")
    sources = [targets.split(target)[0], *options["rules"], *arguments.files_in(args)]
    html = html and targets.writable(html, sources)
    with working("loading") as step:
        # These options need the whole function as one program.
        pieces = not (show or why_not or measure or mesh)
        fast = targets.optimized(target, fallback=pieces, **options)
        given = arguments.resolve(
            fast.__saturate_inline__(), args, dims, whole=measure or bool(mesh)
        )
        given = arguments.filled(given) if measure else given
        step("searching")
        found: Any = (
            _on_mesh(fast, given, mesh, place)
            if mesh
            else fast.explain(*given.args, **given.kwargs)
        )
        if measure:
            found.measure(step)
        step("writing the report")
        data = found.to_dict() if as_json or measure else {}
        text = found.show(show) if show else json.dumps(data, indent=2) if as_json else None
        text = found.why_not(why_not) if why_not else text
        text = found.text(whole) if text is None else text
        if html:
            with replacing(html) as file:
                file.write(found.to_html().encode())
    click.echo(text)
    if measure and not data["measured"]["agrees"]:
        raise click.ClickException(f"the results differ from {data['measured']['reference']}'s")
