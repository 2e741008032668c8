import json
import re
from pathlib import Path

import numpy as np
import pytest

import saturate
from saturate.report import units
from saturate.report.text import COLUMNS, LINES, report_text

N = 512
MATRIX = f"f64[{N},{N}]"


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def chain(a, b, v):
    return a @ b @ v


def explain(fn, *args, **options):
    return saturate.optimize(fn, **options).explain(*args)


def test_fusion_is_counted_against_one_kernel_for_each_op():
    data = explain(softmax, MATRIX).to_dict()
    before, after, matrix = data["before"], data["after"], N * N * 8
    assert (before["kernels"], after["kernels"]) == (5, 1)
    assert before["flops"] == after["flops"] == 5 * N * N
    assert (before["bytes"] // matrix, after["bytes"]) == (8, 2 * matrix)
    assert (before["peak_memory"] // matrix, after["peak_memory"]) == (2, matrix)
    assert after["seconds"] < before["seconds"]
    assert data["search"]["stop_reason"] == "saturated"
    assert "inline_elementwise" in data["rules"]


def test_a_kernel_quotes_its_lines_and_says_why_it_stores():
    (kernel,) = explain(softmax, MATRIX).to_dict()["kernels"]
    first = softmax.__code__.co_firstlineno
    assert [source["line"] for source in kernel["sources"]] == [first + 1, first + 2]
    assert kernel["sources"][1]["text"] == "return e / e.sum(-1, keepdims=True)"
    assert [(s["type"], s["because"]) for s in kernel["stores"]] == [(MATRIX, "it is a result")]


@pytest.mark.parametrize(
    ("fn", "type", "bound"),
    [
        (lambda x: x + x, "f32[8000000]", "memory"),
        (lambda x: x @ x, MATRIX, "arithmetic"),
        (lambda x: x + x, "f32[]", "overhead"),
    ],
)
def test_a_kernel_names_what_bounds_it(fn, type, bound):
    (kernel,) = explain(fn, type).to_dict()["kernels"]
    assert kernel["bound"] == bound
    assert 0 < kernel["limit_seconds"] <= kernel["seconds"]


def test_a_rewrite_is_shown_as_its_equation_with_its_saving():
    report = explain(chain, MATRIX, MATRIX, f"f64[{N}]")
    data = report.to_dict()
    # What is left is two products with a vector, and the norms that check them.
    assert data["before"]["flops"] == 2 * N**3 + 2 * N**2 > 50 * data["after"]["flops"]
    assert data["rewrites"][0]["seconds"] > 0 and "reassociate" in data["rules"]
    assert "(A @ B) @ C = A @ (B @ C)" in str(report) and "return a @ b @ v" in str(report)
    strict = explain(chain, MATRIX, MATRIX, f"f64[{N}]", numerics="strict").to_dict()
    assert not strict["rewrites"] and "reassociate" not in strict["rules"]


def test_a_users_rule_is_reported_like_ours():
    @saturate.rule("real", lambda x: np.tan(np.arctan(x)))
    def undo_arctan(x):
        """tan(arctan(x)) = x"""
        return x

    report = explain(
        lambda x: np.tan(np.arctan(x)) * x, MATRIX, rules=[undo_arctan], numerics="fast"
    )
    assert "undo_arctan (real): tan(arctan(x)) = x" in str(report)


def test_a_search_that_hits_its_budget_says_so():
    report = explain(chain, MATRIX, MATRIX, f"f64[{N}]", budget=0)
    assert "Search: node limit" in str(report)


def test_loops_count_each_trip_and_library_calls_are_listed():
    def relax(x):
        for _ in range(1000):
            x = np.sqrt(x)
        return np.sort(x)

    data = explain(relax, "f64[5000]").to_dict()
    assert data["after"]["flops"] // 5000 == 1000 + 12  # and the comparisons of the sort
    assert max(kernel["runs"] for kernel in data["kernels"]) == 1000
    assert [call["op"] for call in data["library_calls"]] == ["sorted_rows"]


def test_an_update_in_place_takes_no_more_memory():
    def patched(x):
        y = np.exp(x)
        y[0] = 0
        return y

    assert explain(patched, MATRIX).to_dict()["before"]["peak_memory"] == N * N * 8


def test_types_need_no_memory_and_may_be_symbolic():
    assert explain(softmax, "f32[1000000,1000000]").to_dict()["after"]["peak_memory"] >= 4e12
    assert "costed at n = 128" in str(explain(softmax, "f32[n,64]"))


def test_explaining_neither_compiles_nor_runs():
    def double(x):
        x *= 2

    fast, x = saturate.optimize(double), np.ones(4)
    assert fast.explain(x).to_dict()["after"]["kernels"] == 1
    assert fast.compilations == 0 and (x == 1).all()


def test_a_program_without_kernels_has_a_report():
    report = explain(lambda x: x, np.ones(3))
    assert report.to_dict()["after"]["kernels"] == 0
    assert "about the same" in str(report) and "0 kernels" in report.to_html()


def test_a_large_model_takes_one_screen_unless_all_is_asked_for(large_report):
    lines = str(large_report).splitlines()
    assert len(lines) <= LINES and max(map(len, lines)) <= COLUMNS
    assert "more, which --all" in str(large_report)
    whole = large_report.text(whole=True)
    assert len(whole.splitlines()) > 2 * LINES and "more, which" not in whole


def test_a_name_cannot_control_the_terminal():
    program = saturate.trace(softmax, "f32[8,8]").replace(name="a\x1b[2J\nb")
    assert str(explain(program, "f32[8,8]")).startswith(r"a\x1b[2J\nb(")


def kinds(data):
    if isinstance(data, dict):
        return {(key, *rest) for key, value in data.items() for rest in kinds(value)}
    if isinstance(data, list):
        return set().union(*map(kinds, data))
    return {("number" if type(data) in (int, float) else type(data).__name__,)}


def test_the_json_keeps_every_field_of_version_1():
    frozen = json.loads((Path(__file__).parent / "report_v1.json").read_text())
    a = np.ones((N, N))
    report = explain(lambda a, b, v: np.sort(a @ b @ v), a, a, a[0]).measure()
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert data["version"] == frozen["version"] == 1
    assert kinds(frozen) <= kinds(data)
    assert "reassociate" in report_text(frozen)


def test_each_stage_is_text_of_its_own_kind():
    report = explain(softmax, MATRIX)
    assert saturate.parse(report.show("program")) == saturate.trace(softmax, MATRIX)
    assert re.search(r"stored +%\d+: f64\[512,512\] = divide", report.show("plan"))
    assert "InitPattern(" in report.show("fusion") and "anchor" in report.show("loops")
    assert "define " in report.show("llvm") and "run:" in report.show("asm")
    with pytest.raises(ValueError, match="one of program, plan"):
        report.show("tokens")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (units.seconds(0.0009996), "1.00 ms"),
        (units.seconds(4000), "4000 s"),
        (units.size(12), "12 B"),
        (units.count(12_345_678), "12.3 M"),
        (units.ratio(1, 4), "4.0x slower"),
    ],
)
def test_quantities_have_three_digits(text, expected):
    assert text == expected
