"""Runs generated programs at length, and prints a runnable repro of each failure."""

import collections
import sys

import click

from tests.campaign.running import campaign


@click.command(help=__doc__)
@click.option("--programs", default=1000, type=click.IntRange(1), show_default=True)
@click.option("--seed", default=0, show_default=True, help="Of the first program.")
@click.option("--jobs", default=1, type=click.IntRange(1), show_default=True, help="Processes.")
def main(programs, seed, jobs):
    counts, seconds = collections.Counter(agreed=0, refused=0, failed=0), 0.0
    try:
        for outcome in campaign(range(seed, seed + programs), jobs):
            counts[outcome.verdict] += 1
            seconds += outcome.seconds
            if outcome.report:
                print(f"# seed {outcome.seed}\n{outcome.report}", flush=True)
            if counts.total() % 100 == 0:
                click.echo(f"# {counts.total()} of {programs}, {counts['failed']} failed", err=True)
    finally:
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        each = seconds / max(counts.total(), 1)
        print(f"# {counts.total()} programs: {tally}; {each:.3f} CPU-seconds each")
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
