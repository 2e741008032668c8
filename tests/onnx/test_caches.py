"""Caches that pass between runs as `OrtValue`s grow in place, and nothing else shows it."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from saturate.onnx import InferenceSession, OrtValue
from tests.onnx.models import assert_same, normal, parsed

value = OrtValue.ortvalue_from_numpy
DECODER = parsed(
    """g (float[b,2,n,8] x, float[b,2,t,8] past) => (float[b,2,n,8] y, float[b,2,?,8] present) {
        present = Concat <axis = -2> (past, x)
        keys = Transpose <perm = [0, 1, 3, 2]> (present)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        mixed = MatMul(weights, present)
        before = ReduceSum(past, axes)
        y = Add(mixed, before)
    }""",
    axes=np.int64([2]),
).SerializeToString()
JUDGE = onnxruntime.InferenceSession(DECODER)


@pytest.fixture(scope="module")
def session():
    session = InferenceSession(DECODER, cache=False)
    session.run(None, {"x": normal(2, 2, 1, 8), "past": normal(2, 2, 40, 8)})
    return session


def token(seed, count=1):
    return np.random.default_rng(seed).standard_normal((2, 2, count, 8), np.float32)


def step(session, past, plain, x):
    """The next cache as a value and as ONNX Runtime's array."""
    y, present = session.run_with_ort_values(None, {"x": value(x), "past": past})
    wanted, plain = JUDGE.run(None, {"x": x, "past": plain})
    assert_same(y.numpy(), [wanted], atol=1e-4)
    assert present.shape() == list(plain.shape)
    return present, plain


def started(session):
    return step(session, value(token(0, 40)), token(0, 40), token(1))


def test_a_long_text_moves_its_cache_only_when_the_room_runs_out(session):
    caches = [started(session)]
    for seed in range(200):
        caches.append(step(session, *caches[-1], token(seed)))
    assert len({past._seen().ctypes.data for past, _ in caches}) == 2
    for past, plain in caches:
        np.testing.assert_array_equal(past.numpy(), plain, strict=True)


def test_two_texts_that_continue_one_cache_stay_apart(session):
    start = started(session)
    branches = [step(session, *start, token(seed)) for seed in (2, 3)]
    branches += [step(session, *branch, token(4)) for branch in branches]
    for past, plain in start, *branches:
        np.testing.assert_array_equal(past.numpy(), plain)


def test_an_output_that_is_asked_for_twice_has_its_room_once(session):
    past, plain = started(session)
    twins = session.run_with_ort_values(["present"] * 2, {"x": value(token(2)), "past": past})
    plain = np.concatenate([plain, token(2)], 2)
    for past, wanted in [step(session, x, plain, token(seed)) for seed, x in enumerate(twins)]:
        np.testing.assert_array_equal(past.numpy(), wanted)


def test_a_write_reaches_its_own_value_and_no_other(session):
    first, plain = started(session)
    second, longer = step(session, first, plain, token(2))
    second.numpy()[:, :, 0] = longer[:, :, 0] = 5
    third, longest = step(session, second, longer, token(3))
    np.testing.assert_array_equal(first.numpy(), plain)
    np.testing.assert_array_equal(third.numpy(), longest)


def test_more_tokens_than_there_is_room_for_are_copied(session):
    past, plain = step(session, *started(session), token(2, 300))
    np.testing.assert_array_equal(past.numpy(), plain)


@pytest.mark.filterwarnings("ignore:.*plain NumPy")
def test_the_interpreter_gets_a_copy(session):
    start = started(session)
    with np.errstate(divide="raise"):
        past, plain = step(session, *start, token(2))
    np.testing.assert_array_equal(past.numpy(), plain)


def test_a_prompt_and_its_tokens_take_two_plans():
    session = InferenceSession(DECODER, cache=False)
    cache = step(session, value(token(0, 0)), token(0, 0), token(1, 8))
    for seed in range(8):
        before, cache = cache, step(session, *cache, token(seed))
    assert np.shares_memory(before[0]._seen(), cache[0]._seen())
    assert session.optimized.compilations == 2


def grouped_decoder():
    floats, ints = TensorProto.FLOAT, TensorProto.INT32
    inputs = {"q": (floats, [2, 1, 32]), "k": (floats, [2, 1, 16]), "v": (floats, [2, 1, 16])}
    inputs |= {name: (floats, [2, 1, "t", 16]) for name in ("keys", "values")}
    inputs |= {"last": (ints, [2]), "total": (ints, [])}
    outputs = ["y", "more_keys", "more_values"]
    node = helper.make_node(
        "GroupQueryAttention", inputs, outputs, domain="com.microsoft", num_heads=2, kv_num_heads=1
    )
    declared = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
    graph = helper.make_graph(
        [node], "g", declared, [helper.make_empty_tensor_value_info(name) for name in outputs]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


@pytest.mark.parametrize("behind", [0, 2])
def test_grouped_attention_appends_in_place_if_its_rows_are_as_long(behind):
    session = InferenceSession(grouped_decoder(), cache=False)
    judge = onnxruntime.InferenceSession(grouped_decoder())
    plain = {"keys": normal(2, 1, 6, 16), "values": normal(2, 1, 6, 16) + 1}
    past, earlier = {name: value(x) for name, x in plain.items()}, []
    for held in range(6, 10):
        feed = {name: normal(2, 1, n) * held / 9 for name, n in {"q": 32, "k": 16, "v": 16}.items()}
        feed |= {"last": np.int32([held, held - behind]), "total": np.array(held + 1, np.int32)}
        y, *present = session.run_with_ort_values(
            None, {k: value(x) for k, x in feed.items()} | past
        )
        wanted, *arrays = judge.run(None, feed | plain)
        assert_same(y.numpy(), [wanted])
        past, plain = dict(zip(past, present, strict=True)), dict(zip(past, arrays, strict=True))
        earlier.append((past["keys"], plain["keys"]))
    assert np.shares_memory(earlier[-2][0]._seen(), earlier[-1][0]._seen()) == (not behind)
    for ours, theirs in earlier:
        np.testing.assert_array_equal(ours.numpy(), theirs)


@pytest.mark.parametrize("module", ["ours", "theirs"])
def test_a_binding_works_as_in_onnx_runtime(session, module):
    engine, kind = (session, OrtValue) if module == "ours" else (JUDGE, onnxruntime.OrtValue)
    x, past, target = token(1), token(0, 40), np.zeros((2, 2, 1, 8), np.float32)
    binding = engine.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_input("past", kind.ortvalue_from_numpy(past))
    binding.bind_output("present")
    binding.bind_ortvalue_output("y", kind.ortvalue_from_numpy(target))
    engine.run_with_iobinding(binding)
    wanted = JUDGE.run(["present", "y"], {"x": x, "past": past})
    assert_same(tuple(binding.copy_outputs_to_cpu()), wanted, atol=1e-4)
    assert_same(target, wanted[1:], atol=1e-4)
    present = binding.get_outputs()[0]
    described = present.shape(), present.data_type(), present.element_type(), present.device_name()
    assert described == ([2, 2, 41, 8], "tensor(float)", TensorProto.FLOAT, "cpu")


def test_bad_values_are_named(session):
    x, past = value(token(1)), value(token(0, 40))
    with pytest.raises(TypeError, match="'x' must be an OrtValue, not ndarray"):
        session.run_with_ort_values(None, {"x": token(1), "past": past})
    with pytest.raises(TypeError, match="'past' .* must be float32, not float64"):
        session.run_with_ort_values(None, {"x": x, "past": value(np.ones((2, 2, 3, 8)))})
    with pytest.raises(ValueError, match=r"'past' .* not \[2, 3, 3, 8\]"):
        session.run_with_ort_values(None, {"x": x, "past": value(normal(2, 3, 3, 8))})
    with pytest.raises(ValueError, match="only device is 'cpu'"):
        value(token(1), "cuda")
    binding = session.io_binding()
    with pytest.raises(ValueError, match="no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_input("past", past)
    binding.bind_ortvalue_output("present", x)
    with pytest.raises(ValueError, match="'present' is .*41.* but is bound to"):
        session.run_with_iobinding(binding)


def test_a_cache_may_also_be_another_input():
    session = InferenceSession(DECODER, cache=False, fallback=False)
    past, plain = step(session, *started(session), token(2))
    _, present = session.run_with_ort_values(None, {"x": past, "past": past})
    np.testing.assert_array_equal(present.numpy(), np.concatenate([plain, plain], 2))
