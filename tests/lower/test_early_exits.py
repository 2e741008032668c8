"""`any` and `all` skip what cannot change them, wherever the deciding element lies."""

import numpy as np
import pytest

import saturate
from saturate.lower.runtime.python.executable import Executable
from tests.compiling import CRAMPED, HOST, binary_of, program_of


@pytest.mark.parametrize("machine", [HOST, CRAMPED], ids=["host", "cramped"])
@pytest.mark.parametrize("shape", [(300_001,), (5, 70_001), (20_003, 9), (300, 3, 401)])
def test_one_element_decides(machine, shape):
    def questions(x):
        return [(x > 0).any(), (x < 1).all(-1), (x[..., 1:] > 0).any(0), (x > 0).any(-1).all()]

    x = np.zeros(shape, np.float32)
    for k in range(4):
        run = Executable(binary_of(program_of(lambda x, k=k: questions(x)[k], x).pruned(), machine))
        for place in 0, 1, x.size // 2, x.size - 2, x.size - 1, slice(0), slice(None, None, 5):
            x[...] = 0
            x.reshape(-1)[place] = 1
            np.testing.assert_array_equal(run(x)[0], questions(x)[k])


def test_a_value_from_a_skipped_block_is_computed_again():
    def first_false(a, b):
        same = a == b
        return same[same == same].argmin()

    a = np.arange(3000.0) % 7
    assert saturate.optimize(first_false, fallback=False)(a, a % 5) == 5
