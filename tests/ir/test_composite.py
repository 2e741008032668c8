import numpy as np
import pytest

import saturate
from saturate.ir.builder import build
from saturate.ir.text.parser import parse_type

X = np.float32([1, 2, 3])


def test_lists_optional_inputs_and_several_outputs():
    @saturate.composite
    def ends(items, bias=None, gain=0.5):
        return items[0] * gain, items[-1] if bias is None else items[-1] + bias

    program = build(lambda x: ends([x, -x], x, gain=2.0), parse_type("f32[3]"))
    assert "ends(items=(%0, %1), bias=%0, gain=2.0)" in str(program)
    np.testing.assert_array_equal(program.run(X), np.stack([2 * X, 0 * X]), strict=True)
    np.testing.assert_array_equal(ends([X]), np.stack([X / 2, X]), strict=True)


def test_a_name_declared_again_leaves_the_old_op_its_meaning():
    old, new = (saturate.composite(lambda x, k=k: x * k, name="again") for k in (2, 3))
    assert (old(X)[0], new(X)[0]) == (2, 3)


@pytest.mark.parametrize(
    "declare, message",
    [
        (lambda: saturate.composite(lambda x: x, name="relu"), "already has an op called 'relu'"),
        (lambda: saturate.composite(lambda x: x), "needs a name"),
        (lambda: saturate.composite(lambda x: None, name="silent")(X), "silent must return"),
        (lambda: saturate.composite(lambda x, y: x, name="keyed")(X, {}), "y must be an array"),
        (lambda: saturate.ops.relu(X, X), r"relu\(\): too many"),
    ],
)
def test_mistakes_are_named(declare, message):
    with pytest.raises((saturate.Error, TypeError), match=message):
        declare()
