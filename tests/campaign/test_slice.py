"""A seeded slice of the campaign, and proof that it notices faults."""

import dataclasses
import os
import signal

import pytest
from click.testing import CliRunner
from hypothesis import Phase, given, note, settings

from saturate import compiler
from saturate.frontend.tracer import trace
from tests.campaign.__main__ import main
from tests.campaign.cases import Case
from tests.campaign.checking import check
from tests.campaign.generator import CASES, generate
from tests.campaign.running import Outcome, campaign


@settings(phases=[Phase.generate])
@given(CASES)
def test_numpy_the_interpreter_and_compiled_code_agree(case):
    note(case.repro())
    check(case)


def test_the_command_checks_each_seed():
    result = CliRunner().invoke(main, ["--programs", "24", "--jobs", "2"])
    assert result.exit_code == 0, result.output
    assert "# 24 programs: 24 agreed, 0 refused, 0 failed" in result.output


def crash_on_three(seed):
    if seed == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return Outcome(seed, "agreed")


def test_a_crash_is_reported_with_its_case_and_the_other_seeds_still_run():
    outcomes = sorted(campaign(range(1, 7), 2, crash_on_three))
    assert [x.seed for x in outcomes if x.verdict == "agreed"] == [1, 2, 4, 5, 6]
    assert "SIGKILL" in outcomes[2].report and generate(3).repro() in outcomes[2].report


@pytest.mark.parametrize(
    ("statement", "mistake", "message"),
    [
        ("v = x0 * 2", "v = x0 * 3", "result 0"),
        ("v = x0 * 2", "v = x0 * np.float64(2)", "float64"),
        ("x0[1:] = x0[:-1]; v = x0 * 0", "x0[:-1] = x0[1:]; v = x0 * 0", "x0 afterwards"),
    ],
)
def test_a_miscompilation_is_noticed(monkeypatch, statement, mistake, message):
    case = Case(("filled(rng, [n], 'float32')",), ((9, 1, 1),), (statement,), ("v",))
    wrong = trace(dataclasses.replace(case, statements=(mistake,)).function(), *case.arguments(0))
    executable = compiler.executable
    monkeypatch.setattr(compiler, "executable", lambda _, *rest: executable(wrong, *rest))
    with pytest.raises(AssertionError, match=f"compiled call 0.*{message}"):
        check(case)
