"""Every function that `saturate.ops.numpy` registers, against NumPy."""

import pytest
from hypothesis import given, note

from saturate.ops.numpy.registry import PROVIDED
from tests.ops.numpy import arranging_cases, computing_cases
from tests.ops.numpy.comparison import compare_interpreted
from tests.ops.numpy.drawing import draws

CASES = [*arranging_cases.case, *computing_cases.case]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def test_every_function_has_a_case():
    assert {case.function for case in CASES} == set(PROVIDED)


@each_case
def test_agrees_with_numpy(case):
    accepted = []

    @given(draws)
    def check(g):
        arguments, symbolic = case.draw(g), g.flag()
        note(f"{arguments}, symbolic={symbolic}")
        grown = symbolic and case.grows
        accepted.append(compare_interpreted(case.function, arguments, case.exact, symbolic, grown))

    check()
    assert any(accepted), "NumPy refused every call that was drawn"
