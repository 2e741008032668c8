import pytest

from tests.snapshots.planning import PLANS, PROGRAMS, snapshot, stored


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_has_its_stored_plan(program):
    advice = "if the new plan is intended, run `python -m tests.snapshots` and commit it"
    assert snapshot(program) == stored(program).read_text("utf-8"), advice


def test_each_stored_plan_has_a_program():
    assert PROGRAMS and sorted(PLANS.iterdir()) == sorted(map(stored, PROGRAMS))
