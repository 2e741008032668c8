import numpy as np
import pytest

from saturate.ir.types import F64, Tensor, Type
from tests.guarded import run_guarded
from tests.lower.runtime.handwritten import VECTOR, addition, binary

X = np.arange(5.0)


def test_code_that_stays_inside_gives_its_results():
    assert np.array_equal(run_guarded(addition(threads=2), X, X)[0], 2 * X)
    written = np.zeros(5)
    assert run_guarded(addition(written=frozenset([2])), X, X, written) == []
    assert np.array_equal(written, 2 * X)


@pytest.mark.parametrize(("array", "size"), [("%a0", 40), ("%a1", 40), ("%a2", 24), ("%slot", 128)])
@pytest.mark.parametrize("where", ["before the start", "past the end"])
def test_one_byte_outside_is_caught(array, size, where):
    body = f"""%slot = call ptr @saturate_scratch(ptr %call, i64 0, i64 128)
    %outside = getelementptr i8, ptr {array}, i64 {size if "end" in where else -1}
    %byte = load volatile i8, ptr %outside
    ret i32 0"""
    stray = binary(body, [VECTOR], [Type(F64, (3,))], constants=(Tensor(X),), slots=1)
    with pytest.raises(AssertionError, match=where):
        run_guarded(stray, X)


def test_a_write_to_an_input_is_caught():
    with pytest.raises(AssertionError, match="input 0 was written"):
        run_guarded(binary("store double 9.0, ptr %a0\nret i32 0", [VECTOR]), X)
