"""Every function that `saturate.ops.numpy` registers, against NumPy."""

import itertools
import random

import pytest
from hypothesis import given, note, settings

from saturate.ops.numpy.registry import PROVIDED
from tests.ops.numpy import arranging_cases, computing_cases
from tests.ops.numpy.comparison import compare_compiled, compare_interpreted
from tests.ops.numpy.drawing import Draw, draws

CASES = [*arranging_cases.case, *computing_cases.case]
WITH_VECTOR_BODIES = (19, 3, 9, 2, 1, 19, 5)
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def test_every_function_has_a_case():
    assert {case.function for case in CASES} == set(PROVIDED)


@each_case
def test_agrees_with_numpy(case):
    accepted = []

    @settings(max_examples=settings().max_examples * 3 // 5)
    @given(draws)
    def check(g):
        arguments, symbolic = case.draw(g), g.flag()
        note(f"{arguments}, symbolic={symbolic}")
        grown = symbolic and case.grows
        accepted.append(compare_interpreted(case.function, arguments, case.exact, symbolic, grown))

    check()
    assert any(accepted), "NumPy refused every call that was drawn"


@each_case
def test_agrees_with_numpy_when_compiled(case):
    """One call that NumPy accepts, or under the long profile twenty: each is a compilation."""
    wanted = max(settings().max_examples // 50, 1)
    seeds = (random.Random(f"{case.name}{seed}") for seed in range(30 * wanted))
    calls = (case.draw(Draw(seed, WITH_VECTOR_BODIES)) for seed in seeds)
    accepted = (1 for call in calls if compare_compiled(case.function, call, case.exact))
    assert sum(itertools.islice(accepted, wanted)) == wanted
