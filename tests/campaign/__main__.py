"""Runs generated programs at length, and prints a runnable repro of each failure."""

import sys

import click

from tests.campaign.running import campaign


@click.command(help=__doc__)
@click.option("--programs", default=1000, type=click.IntRange(1), show_default=True)
@click.option(
    "--seed", default=0, show_default=True, help="The first program's; the rest count up."
)
@click.option("--jobs", default=1, type=click.IntRange(1), show_default=True, help="Processes.")
def main(programs, seed, jobs):
    agreed, failed, seconds = 0, 0, 0.0
    try:
        for outcome in campaign(range(seed, seed + programs), jobs):
            seconds += outcome.seconds
            if outcome.report:
                failed += 1
                print(f"# seed {outcome.seed}\n{outcome.report}", flush=True)
            else:
                agreed += 1
            if (agreed + failed) % 200 == 0:
                click.echo(f"# {agreed + failed} of {programs}, {failed} failed", err=True)
    finally:
        each = seconds / max(agreed + failed, 1)
        print(f"# {agreed} programs agreed, {failed} failed; {each:.3f} CPU-seconds each")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
