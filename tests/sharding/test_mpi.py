"""Runs the scripts in ranks/, and the examples, under a real mpiexec."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import saturate

pytest.importorskip("mpi4py")

RANKS, EXAMPLES = Path(__file__).with_name("ranks"), Path(__file__).parents[2] / "examples"
MPIEXEC = Path(sys.executable).with_name("mpiexec")


def launch(ranks, script, *args):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, script, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("script", ["reshards.py", "programs.py", "compiled.py"])
def test_every_rank_passes(script, ranks):
    done = launch(ranks, RANKS / script)
    assert (done.returncode, done.stdout.count("passed")) == (0, ranks), done.stderr


def test_arrays_too_large_for_one_call_go_in_portions():
    code = f"""
import runpy, sys, saturate.sharding.job
saturate.sharding.job.MOST_BYTES = 48
sys.path.insert(0, {str(RANKS)!r})
runpy.run_module("reshards", run_name="__main__")
"""
    done = launch(2, "-c", code)
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stderr


@pytest.mark.parametrize("ranks", [2, 4])
def test_stages_and_sharded_parameters(ranks, tmp_path):
    done = launch(ranks, RANKS / "stages.py", tmp_path)
    assert (done.returncode, done.stdout.count("passed")) == (0, ranks), done.stderr
    whole = saturate.load(tmp_path / "model.sat", whole=True)
    assert whole.parameters["wide"].value.tolist() == [list(range(9))]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("early", "rank 1 raised KeyError"),
        ("raise", "rank 1 raised KeyError"),
        ("exit", "rank 1 ended while rank 0 was waiting"),
        ("finalize", "rank 1 ended while rank 0 was waiting"),
        ("kill", "Killed"),
        ("stage raises", "a stage on rank 1 raised IndexError"),
        ("stage exits", "rank 1 ended while rank 0 was waiting"),
        ("stage is killed", "Killed"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(fault, message):
    done = launch(2, RANKS / "faults.py", fault)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr


def numbers(example):
    done = launch(2, EXAMPLES / example)
    assert done.returncode == 0, done.stderr
    return [float(line.split()[-1]) for line in done.stdout.splitlines()], done.stdout


@pytest.mark.parametrize("example", ["data_parallel.py", "two_stages.py"])
def test_training_learns(example):
    losses, _ = numbers(example)
    assert losses[-1] < losses[0] / 20


def test_the_tensor_parallel_example_equals_numpy():
    assert numbers("tensor_parallel.py")[0] < [1e-12]


def test_the_stencil_example_conserves_heat_and_spreads_it():
    peaks, text = numbers("sharded_stencil.py")
    assert re.findall(r"heat (\d+\.\d)", text) == ["157.0"] * 3  # 50 pi
    assert peaks == pytest.approx([25 / (25 + steps / 2) for steps in (200, 400, 600)], rel=0.02)
