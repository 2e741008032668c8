"""The compiler verifies and logs each stage."""

import dataclasses
import logging

import numpy as np
import pytest

import saturate
from saturate import compiler
from saturate.search import algebra
from saturate.search.fusion import planner


@pytest.fixture
def program(monkeypatch):
    monkeypatch.setenv("SATURATE_VERIFY", "1")
    return saturate.trace(lambda x, i: np.sort(x * 2)[i] + 1, "f64[8]", "i64[3]")


def backwards(program):
    return program.replace(ops=program.ops[::-1])


def test_each_stage_logs_one_line(program, caplog):
    with caplog.at_level(logging.DEBUG, "saturate"):
        compiler.compile_program(program)
    assert [r.getMessage().split(": ")[1] for r in caplog.records] == [
        "algebra",
        "fusion",
        "lowering",
        "LLVM",
    ]
    assert {(r.name, r.levelname) for r in caplog.records} == {("saturate", "DEBUG")}


def test_a_malformed_input_is_found(program):
    with pytest.raises(AssertionError, match="the front end made .* not defined"):
        compiler.search(backwards(program))


def test_a_malformed_candidate_is_found(program, monkeypatch):
    found = compiler.search(program).rewritten
    broken = dataclasses.replace(found, candidates=(backwards(found.candidates[0]),))
    monkeypatch.setattr(algebra, "rewrite", lambda *_: broken)
    with pytest.raises(AssertionError, match="the algebra made .* not defined"):
        compiler.search(program)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda steps: tuple(s for s in steps if not s.results), "before any step stores it"),
        (lambda steps: steps + tuple(s for s in steps if s.results), "twice"),
        (lambda steps: tuple(s for s in steps if s.results), "effects|before it is bound"),
    ],
)
def test_a_malformed_plan_is_found(program, monkeypatch, change, cause):
    plan = compiler.search(program).plan
    broken = dataclasses.replace(plan, steps=change(plan.steps))
    monkeypatch.setattr(planner, "best_plan", lambda *_: broken)
    with pytest.raises(AssertionError, match=f"fusion made .*({cause})"):
        compiler.search(program)
