"""Runs generated programs at length, and prints a runnable repro of each failure."""

import collections
import sys

import click

from tests.campaign.running import campaign
from tests.campaign.themes import THEMES, USUAL


@click.command(help=__doc__)
@click.option("--programs", default=1000, type=click.IntRange(1), show_default=True)
@click.option("--seed", default=0, show_default=True, help="Of the first program.")
@click.option("--jobs", default=1, type=click.IntRange(1), show_default=True, help="Processes.")
@click.option(
    "--theme",
    "themes",
    multiple=True,
    type=click.Choice([*THEMES, "accuracy", "nests"]),
    help="Draw only programs of this theme. May be repeated.",
)
@click.option("--effects", is_flag=True, help="Give half of the programs draws, output and state.")
def main(programs, seed, jobs, themes, effects):
    themes = themes or USUAL
    themes += ("effects",) * len(themes) * effects
    counts = collections.Counter({"compiled": 0, "fell back": 0, "failed": 0})
    seconds, calls = 0.0, []
    try:
        for outcome in campaign(range(seed, seed + programs), jobs, themes):
            counts[outcome.verdict] += 1
            seconds += outcome.seconds
            calls += outcome.calls
            if outcome.report:
                print(f"# seed {outcome.seed}\n{outcome.report}", flush=True)
            if counts.total() % 100 == 0:
                click.echo(f"# {counts.total()} of {programs}, {counts['failed']} failed", err=True)
    finally:
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        each = seconds / max(counts.total(), 1)
        print(f"# Compiled code alone made {sum(calls)} of {len(calls)} calls in those that agreed")
        print(f"# {counts.total()} programs: {tally}; {each:.3f} CPU-seconds each")
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
