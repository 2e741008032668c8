"""Optimized functions in threads, in other processes, and under Ctrl-C."""

import os
import signal
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import saturate

WORKERS = """
import multiprocessing, sys, threading
import numpy as np
import saturate

@saturate.optimize(fallback=False, threads=2)
def centred(x):
    return np.tanh(x - x.mean(axis=0))

def compile_others():
    for k in range(4):
        saturate.optimize(lambda x: np.exp(x) + k, cache=False)(np.ones(k + 1))

if __name__ == "__main__":
    arrays = [np.random.default_rng(0).random((2000, 40)).astype(kind) for kind in "ddf"]
    busy = threading.Thread(target=compile_others)
    busy.start()
    for _ in range(2):  # first while the other thread is importing and compiling
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            for x, got in zip(arrays, pool.map_async(centred, arrays).get(200)):
                np.testing.assert_allclose(got, centred.__wrapped__(x), atol=1e-5)
        centred(arrays[0][:999])
        arrays = [x.ravel() for x in arrays]
    busy.join()
"""

SOFTMAX = """
import sys
import numpy as np
import saturate

@saturate.optimize(fallback=False, cache={cache})
def pick(x, i):
    e = np.exp(x - x.max())
    return (e / e.sum())[i]

assert pick(np.zeros(4), np.array([1])) == 0.25
try:  # a plain call would give way to Python, whose message names no line
    pick.named_outputs(np.zeros(4), np.array([4]))
except IndexError as error:
    print(any("egraphs" in name for name in sys.modules), error)
"""


def python(folder, text, *args):
    (folder / "script.py").write_text(text)
    return subprocess.run(
        [sys.executable, folder / "script.py", *args],
        env=os.environ | {"SATURATE_CACHE_DIR": str(folder / "cache")},
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        timeout=400,
    ).stdout


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_call_and_compile(tmp_path, method):
    python(tmp_path, WORKERS, method)
    assert len(list((tmp_path / "cache").glob("*.bin"))) > 3


def test_a_warm_start_skips_the_search_and_names_the_current_line(tmp_path):
    assert python(tmp_path, SOFTMAX.format(cache=False)).startswith("True")
    assert not (tmp_path / "cache").exists()
    cold = python(tmp_path, SOFTMAX.format(cache=True))
    warm = python(tmp_path, "\n\n" + SOFTMAX.format(cache=True))
    assert cold.startswith("True") and "script.py:9:" in cold
    assert warm.startswith("False") and "script.py:11:" in warm


def test_threads_call_and_compile_at_once():
    def fn(x):
        return (x - x.mean(axis=0)).T @ x

    fast = saturate.optimize(fn, fallback=False, cache=False, threads=3)

    def turn(seed):
        x = np.random.default_rng(seed).random((3000 + seed % 3, 33))
        return np.allclose(fast(x), fn(x))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(turn, range(120)))
    assert fast.compilations <= 3


def interrupted(fn, *args):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            fn(*args)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_ctrl_c_stops_a_loop_and_a_compile_and_both_work_afterwards():
    def count(x):
        while x[0] != 0:
            x = x - 1
        return x

    def chain(x):
        for k in range(8):
            x = np.sin(x) @ x + k
        return x

    fast = saturate.optimize(count, fallback=False, cache=False)
    fast(np.full(2, 5.0))
    interrupted(fast, np.full(2, 0.5))
    assert not fast(np.full(2, 9.0)).any()
    fast, x = saturate.optimize(chain, cache=False), np.zeros((1, 1))
    interrupted(fast, x)
    assert fast.compilations == 0 and np.allclose(fast(x), chain(x))


def test_an_interrupted_call_keeps_its_arrays_in_step_with_its_objects():
    def count(state, u):
        while u[0] != 0:
            u[0] -= 1
            u[1] += 1
            state.trips += 1

    fast, state = saturate.optimize(count, fallback=False), types.SimpleNamespace(trips=0)
    fast(state, np.array([9.0, 0]))
    interrupted(fast, state, u := np.array([0.5, 9]))
    assert u[1] == state.trips
