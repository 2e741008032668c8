"""`saturate rules`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import click

from saturate.cli.progress import working
from saturate.cli.targets import rules_in
from saturate.ir.errors import Error
from saturate.report.rules import Described, catalogue, described
from saturate.report.units import plural, printable
from saturate.rewrites.algebra.registry import RULES
from saturate.rewrites.check.checking import UnsoundRule, check_rule
from saturate.rewrites.rule import Rule


def _list(entries: Sequence[Described]) -> None:
    width = max(len(entry.name) for entry in entries)
    for topic, members in itertools.groupby(entries, lambda entry: entry.topic):
        click.secho(printable(topic), bold=True)
        for entry in members:
            click.echo(printable(f"  {entry.name:<{width}}  {entry.numerics:<8}  {entry.equation}"))


def _check(chosen: Iterable[Rule], examples: int) -> None:
    verdicts = {}
    for rule in chosen:
        with working(f"checking {rule.name}"):
            try:
                line = f"ok      {rule.name}: {plural(check_rule(rule, examples), 'example')}"
                verdicts[rule.name] = True
            except UnsoundRule as error:
                line, verdicts[rule.name] = f"FAILED  {error}", False
        click.echo(line)
    if failed := [name for name, sound in verdicts.items() if not sound]:
        raise Error(f"{len(failed)} of {plural(len(verdicts), 'rule')} failed: {', '.join(failed)}")


@click.command(short_help="List the rewrite rules, or test them.")
@click.argument("file", required=False, metavar="[FILE.py]")
@click.option("--check", is_flag=True, help="Run each rule's property test.")
@click.option(
    "--examples", type=click.IntRange(1), default=50, metavar="N", help="Test each rule N times."
)
def rules(file: str | None, check: bool, examples: int) -> None:
    """List our rules, or those that FILE.py declares, with their classes and equations.

    \b
    Examples:
      saturate rules
      saturate rules --check
      saturate rules --check my_rules.py --examples 500
    """
    with working("loading"):
        own = rules_in(file) if file else []
    if check:
        _check(own or RULES.values(), examples)
    else:
        _list(described(own, file) if file else list(catalogue().values()))
