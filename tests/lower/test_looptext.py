import re

import numpy as np

import saturate


def loops(fn, *types, threads=2):
    return saturate.optimize(fn, threads=threads).explain(*types).show("loops")


def lines_in_order(text, *patterns):
    assert re.search(r"[^\n]*\n.*?".join(patterns), text, re.DOTALL), text


def test_a_reduction_has_an_anchor_descriptors_an_init_and_an_accumulation():
    lines_in_order(
        loops(lambda x: np.abs(x).max(1), "f32[2048,1024]"),
        r"anchor %\d+ = reduce over \[2048, 1024\]",
        r"parallel t0 in",
        r"serial.* i0 in \d+\*t0 \+ 0\.\.",
        r"init acc1 = -inf",
        r"reduce vector\(\d+\).* i1 in 0\.\.1024:",
        r"accumulate acc1 = maximum\(acc1, absolute\(%x\[i0, i1\]\)\)",
        r"%\d+\[i0\] = acc1",
    )


def test_a_count_of_tasks_that_depends_on_a_size_is_shown_as_its_bound():
    assert re.search(r"up to \d+ tasks on 2 threads", loops(lambda x: x.max(1), "f32[n,32000]"))


def test_one_thread_has_no_parallel_loop():
    assert "parallel" not in loops(lambda x: x.max(1), "f32[2048,1024]", threads=1)


def test_views_become_index_expressions():
    text = loops(lambda x: x[1:, ::2] - x[:-1, 1::2], "f64[9,40]")
    assert "= %x[i0 + 1, 2*i1] - %x[i0, 2*i1 + 1]" in text


def test_an_index_that_is_data_is_written_out():
    assert re.search(
        r"%x\[.*%i\[i0\]", loops(lambda x, i: x.take(i, mode="clip"), "f32[99]", "i64[50]")
    )


def test_partial_sums_are_started_and_finished():
    lines_in_order(
        loops(lambda x: x.sum(), "f32[4000000]"),
        "init, in each task:",
        r"accumulate %\d+\.partial\[\] \+= acc",
        "after the last task:",
        r"partials\[",
    )


def test_products_and_scans_accumulate_too():
    product = loops(lambda a, b: a @ b.T, "f32[64,48]", "f32[32,48]")
    lines_in_order(product, r"init %\d+\[i0, i1\] = 0", "reduce i2 in 0..48:", r"%b\[i1, i2\]")
    scan = loops(lambda x: x.cumsum(), "f64[100]")
    lines_in_order(scan, "init running = ", "serial i0 in 0..100:", r"running \+= %x\[i0\]")


def test_what_an_inner_loop_does_not_change_stands_before_it():
    text = loops(lambda x: np.exp(x - x.max(1, keepdims=True)), "f32[500,512]", threads=1)
    lines_in_order(text, "init acc1", "accumulate acc1", r"i1 in 0\.\.512:", r"exp\(")
    assert not re.search(r"vector.* i1 in .*\n +(unrolled.*\n +)?init", text)
