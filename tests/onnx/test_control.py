import numpy as np
import pytest

import saturate
from tests.onnx.models import assert_compiles, normal, optimized, parsed


def test_if_is_decided_at_run_time():
    model = parsed("""g (float[40] x) => (float[40] y) {
        total = ReduceSum <keepdims = 0> (x)
        zero = Constant <value = float {0}> ()
        positive = Greater(total, zero)
        y = If (positive) <
            then_branch = a () => (float[40] r) { r = Exp(x) },
            else_branch = b () => (float[40] r) { r = Sub(x, total) }>
    }""")
    assert assert_compiles(model, (abs(normal(40)),), (-abs(normal(40)),)) == 1


def test_branches_of_different_shapes_specialize_on_the_condition():
    model = parsed("""g (bool twice, float[3] x) => (float[n] y) {
        y = If (twice) <
            then_branch = a () => (float[6] r) { r = Concat <axis = 0> (x, x) },
            else_branch = b () => (float[3] r) { r = Neg(x) }>
    }""")
    calls = [(np.array(twice), normal(3)) for twice in (True, False, True)]
    assert assert_compiles(model, *calls) == 2


def test_a_loop_stops_at_its_count_or_its_condition_and_stacks_its_trips():
    model = parsed("""g (int64 most, bool go, float[2] x) => (float[2] y, float[n,2] all) {
        limit = Constant <value = float {100}> ()
        y, all = Loop (most, go, x) <
            body = b (int64 i, bool on, float[2] old) => (bool again, float[2] new, float[2] row) {
                new = Add(old, old)
                top = ReduceMax <keepdims = 0> (new)
                again = Less(top, limit)
                trip = Cast <to = 1> (i)
                row = Mul(old, trip)
            }>
    }""")
    x = np.float32([1, 3])
    calls = [
        (np.array(most), np.array(go), x)
        for most, go in [(3, True), (50, True), (0, True), (4, False)]
    ]
    assert assert_compiles(model, *calls) == 1


GROWING = """g (int64 count, float[1] x) => (float[n] y) {
    go = Constant <value = bool {1}> ()
    y = Loop (count, go, x) <
        body = b (int64 i, bool on, float[m] old) => (bool again, float[k] new) {
            again = Identity(on)
            more = Sin(old)
            new = Concat <axis = 0> (old, more)
        }>
}"""


def test_a_loop_whose_shapes_change_is_unrolled():
    assert_compiles(parsed(GROWING), (np.array(3), normal(1)), (np.array(1), normal(1)))


def test_too_many_trips_to_unroll_are_refused():
    model = parsed(GROWING.replace("(old, more)", "(old, x)"))
    with pytest.raises(saturate.UnsupportedError, match="at most 1024"):
        optimized(model)(np.array(10**9), normal(1))


def test_scan_follows_its_axes_and_directions_at_any_length():
    model = parsed("""g (float[2] start, float[2,n] x) => (float[2] end, float[2,n] y) {
        end, y = Scan (start, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1],
            body = b (float[2] old, float[2] item) => (float[2] new, float[2] row) {
                sum = Add(old, item)
                new = Tanh(sum)
                row = Mul(new, item)
            }>
    }""")
    calls = [(normal(2), normal(2, n)) for n in (5, 1, 300)]
    assert assert_compiles(model, *calls, dynamic={"x": {1: "n"}}) == 1


def test_a_branch_inside_a_loop_sees_the_outermost_names():
    model = parsed("""g (int64 count, float[3] x) => (float[3] y) {
        two = Constant <value = int64 {2}> ()
        go = Constant <value = bool {1}> ()
        y = Loop (count, go, x) <
            body = b (int64 i, bool on, float[3] old) => (bool again, float[3] new) {
                again = Identity(on)
                rest = Mod(i, two)
                odd = Cast <to = 9> (rest)
                new = If (odd) <
                    then_branch = a () => (float[3] r) { r = Add(old, x) },
                    else_branch = c () => (float[3] r) { r = Cos(old) }>
            }>
    }""")
    assert assert_compiles(model, *[(np.array(n), normal(3)) for n in (5, 0, 2000)]) == 1


def test_an_unrolled_loop_of_no_trips_gives_empty_stacks():
    text = """g (int64 count, float[2] x) => (float[n] y, float[t] sums) {
        y, sums = Loop (count, go, x) <
            body = b (int64 i, bool on, float[m] old) => (bool again, float[k] new, float sum) {
                again = Identity(on)
                new = Concat <axis = 0> (old, old)
                sum = ReduceSum <keepdims = 0> (old)
            }>
    }"""
    assert_compiles(parsed(text, go=True), (np.array(0), normal(2)))
