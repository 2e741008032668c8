"""Other versions of Python, other systems, and the application around us."""

import functools
import runpy
import subprocess
import sys

import numpy as np
import pytest

import saturate
from saturate.lower.runtime.python import abi

X = np.linspace(-1, 2, 8)


def since(*version):
    return pytest.mark.skipif(sys.version_info < version, reason="needs a later Python")


def strictly(fn):
    return saturate.optimize(fn, numerics="strict", fallback=False)


@since(3, 12)
def test_a_function_with_type_parameters_compiles(tmp_path):
    lines = "def f[T](x: T) -> T:", "    y: T = x + 1", "    return y if y.max() > 0 else -y"
    (file := tmp_path / "generic.py").write_text("\n".join(lines))
    f = runpy.run_path(str(file))["f"]
    np.testing.assert_array_equal(strictly(f)(X), f(X))


def test_sum_rounds_as_this_python_does():
    def sums(a, b, c):
        items = a, b, c
        return sum(items), sum(x for x in items), sum([a, 1, b, c], 0.5), sum([a, b, np.float64(c)])

    fast = strictly(sums)
    for terms in (1e100, 1.0, -1e100), (0.1, 0.2, 0.3), (np.inf, 1.0, 2.0), (-0.0, -0.0, -0.0):
        assert repr(fast(*terms)) == repr(sums(*terms))


def test_sum_in_a_loop_rounds_as_this_python_does():
    def total(x, n):
        return sum(float(x[i]) for i in range(n))

    x, fast = np.tile([1e100, 0.1, -1e100], 40), strictly(total)
    for n in 120, 90, 0:
        assert repr(fast(x, n)) == repr(total(x, n))


@since(3, 14)
def test_a_partial_may_leave_its_first_argument_open():
    halved = functools.partial(np.divide, functools.Placeholder, 2.0)
    np.testing.assert_array_equal(strictly(lambda x: halved(x))(X), X / 2)


def test_the_application_keeps_its_log_and_can_import_egglog():
    code = """
import logging, numpy, saturate
logging.basicConfig(level=logging.INFO)
saturate.optimize(lambda x: numpy.exp(x) * 2, cache=False)(numpy.ones(3))
import egglog
egglog.bindings.EGraph()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_interpreter_with_another_layout_runs_plain_numpy(monkeypatch):
    module = sys.modules["saturate.optimize"]
    monkeypatch.setattr(abi, "TYPE", 0)
    monkeypatch.setattr(module, "_obstacle", module._obstacle.__wrapped__)
    with pytest.warns(RuntimeWarning, match="runs as plain NumPy.*not laid out as expected"):
        np.testing.assert_array_equal(saturate.optimize(lambda x: x + 1)(X), X + 1)
    with pytest.raises(saturate.UnsupportedError, match="not laid out as expected"):
        strictly(lambda x: x + 1)(X)
