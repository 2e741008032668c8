"""Runs generated programs at length, and prints a runnable repro of each failure."""

import collections
import faulthandler
import sys
import textwrap

import click
from hypothesis import HealthCheck, Phase, given, seed, settings

from saturate import UnsupportedError
from tests.campaign.checking import failure, shrunk
from tests.campaign.generator import CASES


@click.command(help=__doc__)
@click.option("--programs", default=1000, type=click.IntRange(1), show_default=True)
@click.option("--seed", "start", default=0, show_default=True)
@click.option("--last", type=click.Path(dir_okay=False), help="Keep the running case in this file.")
def main(programs, start, last):
    faulthandler.enable()
    counts, refusals = collections.Counter(), collections.Counter()

    @seed(start)
    @settings(
        max_examples=programs,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(CASES)
    def run(case):
        if last:
            with open(last, "w") as file:
                file.write(f"# after {counts.total()} programs\n{case.repro()}")
        error = failure(case)
        if isinstance(error, UnsupportedError):
            refusals[str(error).split("\n")[0].rpartition(">:")[2].lstrip("0123456789: ")] += 1
            counts["refused"] += 1
        elif error:
            case, error = shrunk(case, error)
            summary = textwrap.indent(f"{type(error).__name__}: {error}".strip()[:600], "# ")
            print(f"{summary}\n{case.repro()}", flush=True)
            counts["failed"] += 1
        else:
            counts["agreed"] += 1

    try:
        run()
    finally:
        for cause, count in refusals.most_common():
            print(f"# refused {count}: {cause}")
        print(f"# {counts.total()} programs: {dict(counts)}")
    sys.exit(counts["failed"] > 0)


main()
