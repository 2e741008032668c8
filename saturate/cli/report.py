"""`saturate report`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from saturate.cli import arguments, targets
from saturate.cli.progress import working
from saturate.report.report import STAGES
from saturate.storage import replacing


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
@click.option("--measure", is_flag=True, help="Time each kernel and NumPy, and compare results.")
@click.option("--html", type=Path, metavar="FILE", help="Also write the report as a web page.")
@targets.compile_options
def report(
    target: str,
    args: tuple[str, ...],
    dims: tuple[str, ...],
    whole: bool,
    as_json: bool,
    show: str | None,
    measure: bool,
    html: Path | None,
    **options: Any,
) -> None:
    """Explain what the search makes of TARGET: FILE.py:FUNCTION, FILE.sat or FILE.onnx.

    \b
    Examples:
      saturate report model.py:softmax --arg "f32[4096,512]"
      saturate report model.py:attention --arg q.npy --arg k.npy --arg v.npy --measure
      saturate report model.py:softmax --arg "f32[4096,512]" --show loops
      saturate report model.onnx --dim batch_size=1 --html report.html
    """
    if show and as_json:
        raise click.UsageError("--show and --json both print; give one of them")
    html = html and targets.writable(html)
    with working("loading") as step:
        fast = targets.optimized(target, **options)
        given = arguments.resolve(fast.__saturate_inline__(), args, dims, whole=measure)
        given = arguments.filled(given) if measure else given
        step("searching")
        found = fast.explain(*given.args, **given.kwargs)
        if measure:
            found.measure(step)
        step("writing the report")
        data = found.to_dict() if as_json or measure else {}
        text = found.show(show) if show else json.dumps(data, indent=2) if as_json else None
        text = found.text(whole) if text is None else text
        if html:
            with replacing(html) as file:
                file.write(found.to_html().encode())
    click.echo(text)
    if measure and not data["measured"]["agrees"]:
        raise click.ClickException(f"the results differ from {data['measured']['reference']}'s")
