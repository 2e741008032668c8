"""Stepping through the fusion logs that a report gives."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import saturate
from saturate import compiler
from saturate.plan.tracker import Copy, Form, InitPattern, TmpTransform
from saturate.report.measure import loaded
from saturate.report.prefixes import cut_short
from tests.programs import random_program


def check_every_prefix(program, args):
    search = compiler.search(program)
    plan, expected_args = search.plan, [x.copy() for x in args]
    expected = program.run(*expected_args)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for count in range(max((len(kernel.log) for kernel, _ in plan.kernels()), default=0) + 1):
        counts = {kernel: count for kernel, _ in plan.kernels()}
        partial = dataclasses.replace(search, plan=cut_short(plan, counts))
        given_args = [x.copy() for x in args]
        results = loaded(partial)(*given_args)
        for got, want in zip([*results, *given_args], [*expected, *expected_args], strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=f"after {count} instructions")
    return plan


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 1 << 20), st.booleans())
def test_every_prefix_of_a_log_computes_the_programs_values(seed, symbolic):
    check_every_prefix(*random_program(seed, symbolic=symbolic))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def siblings(x):
    y = x * x
    return y + 1, y - x


@pytest.mark.parametrize(("fn", "instruction"), [(softmax, TmpTransform), (siblings, Copy)])
def test_prefixes_that_stage_copy_and_combine_compute_the_same(fn, instruction):
    x = np.random.default_rng(0).random((600, 500))
    plan = check_every_prefix(saturate.trace(fn, x), [x])
    assert any(isinstance(step, instruction) for k, _ in plan.kernels() for step in k.log)


def test_a_reader_steps_from_separate_ops_to_one_kernel():
    report = saturate.optimize(softmax).explain("f32[512,512]")
    (log,) = report.logs
    ops = sum(isinstance(step, InitPattern) for step in log)
    counts = [len(log[:k].replay()) for k in range(ops, len(log) + 1)]
    assert counts == sorted(counts, reverse=True) and (counts[0], counts[-1]) == (ops, 1)
    assert log[:ops] + log[ops:] == log
    (kernel,) = log.replay()
    assert Form.STAGED in kernel.forms.values()
    assert "= subtract(%x, " in kernel.text(report.names) and "staged" in str(kernel)
    assert log.text(report.names).splitlines()[-1] in report.show("fusion")
