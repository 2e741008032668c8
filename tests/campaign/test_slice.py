"""A seeded slice of the campaign, and its command."""

import os
import signal

import pytest
from click.testing import CliRunner

from tests.campaign.__main__ import main
from tests.campaign.generator import generate
from tests.campaign.running import Outcome, campaign, examine

PROGRAMS = 20


# Falling back always agrees, so most programs must compile. The shares are lower for themes whose
# programs may meet a case that only Python can represent.
@pytest.mark.parametrize(
    ("theme", "share"),
    [
        *[("arrays", 0.85), ("accuracy", 1), ("objects", 0.7), ("numbers", 0.7)],
        *[("joins", 0.5), ("errors", 0.3), ("effects", 0), ("nests", 0.4), ("containers", 0.3)],
    ],
)
def test_optimized_programs_do_what_plain_ones_do(theme, share):
    outcomes = [examine(seed, (theme,)) for seed in range(PROGRAMS)]
    reports = [x.report for x in outcomes if x.verdict == "failed"]
    assert not reports, "\n".join(reports)
    assert sum(x.verdict == "compiled" for x in outcomes) >= share * PROGRAMS


def test_the_command_checks_each_seed():
    result = CliRunner().invoke(main, ["--programs", "4", "--jobs", "2", "--theme", "accuracy"])
    assert result.exit_code == 0, result.output
    assert "# 4 programs: 4 compiled, 0 fell back, 0 failed" in result.output


def crash_on_three(seed, themes):
    if seed == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return Outcome(seed, "compiled")


def test_a_crash_is_reported_with_its_case_and_the_other_seeds_still_run():
    outcomes = sorted(campaign(range(1, 7), 2, examine=crash_on_three))
    assert [x.seed for x in outcomes if x.verdict == "compiled"] == [1, 2, 4, 5, 6]
    assert "SIGKILL" in outcomes[2].report and generate(3).repro() in outcomes[2].report
