import numpy as np
import pytest

import saturate
from saturate import decompose, ops
from saturate.autodiff.transform import grad
from saturate.ir import control
from saturate.ir.builder import build
from saturate.ir.program import Var
from saturate.ir.text.parser import parse_type

TYPE, X = parse_type("f64[2,3]"), np.arange(6.0).reshape(2, 3) - 2
CHAIN = build(lambda x: ops.softmax(ops.swish(ops.relu(x))), TYPE)


@pytest.mark.parametrize(
    "options, remaining",
    [
        ({}, ()),
        ({"blacklist": ["silu", ops.relu]}, ("relu", "silu")),
        ({"whitelist": ["swish"]}, ("relu", "silu", "softmax")),
        ({"whitelist": ["relu"], "blacklist": "relu"}, ("relu", "swish", "softmax")),
        ({"start_index": 1, "end_index": 2}, ("relu", "softmax")),
        ({"start_index": 2}, ("relu", "swish")),
    ],
)
def test_lists_and_range_choose_the_ops(options, remaining):
    result = decompose(CHAIN, **options)
    assert result.remaining == remaining
    np.testing.assert_array_equal(result.program.run(X), CHAIN.run(X))


def test_values_are_followed():
    result = decompose(CHAIN, [CHAIN.ops[0].result, CHAIN.inputs[0]])
    outputs = result.program.replace(outputs=result.values).run(X)
    np.testing.assert_array_equal(outputs, [np.maximum(X, 0), X])


def test_regions_are_lowered_with_symbols_of_their_own():
    def body(trip, x):
        for _ in range(2):
            x = ops.index_select(x, np.array([1, 0, 0]), 1)
        return True, [ops.gelu(x)]

    program = build(lambda x: control.loop(body, [x], 2), TYPE)
    lowered = saturate.parse(str(decompose(program).program))
    assert "gelu" not in str(lowered)
    np.testing.assert_array_equal(lowered.run(X), program.run(X))


def test_gradient_ops_are_lowered_and_keep_their_forward_values():
    backward = grad(build(lambda x: (ops.softmax(x) * X).sum(), TYPE))
    assert "softmax_grad" in [op.name for op in backward.ops]
    result = decompose(backward)
    assert result.remaining == ()
    assert result.gradient_of[result.program.outputs[0]] is result.program.inputs[0]
    np.testing.assert_array_equal(result.program.run(X), backward.run(X))


def test_a_rule_that_disagrees_with_its_op_is_named():
    program = build(ops.relu, TYPE)
    wrong = program.ops[0].replace(results=(Var(parse_type("f32[6]")),))
    with pytest.raises(saturate.Error, match=r"relu gives \(f64\[2,3\]\), .* \(f32\[6\]\)"):
        decompose(program.replace(ops=(wrong,), outputs=wrong.results))


def test_bad_arguments_are_named():
    with pytest.raises(saturate.Error, match="did you mean 'layer_norm'"):
        decompose(CHAIN, whitelist=["layernorm"])
    with pytest.raises(saturate.Error, match="program's 3 ops"):
        decompose(CHAIN, end_index=4)
    with pytest.raises(saturate.Error, match="values must be"):
        decompose(CHAIN, [Var(TYPE)])
