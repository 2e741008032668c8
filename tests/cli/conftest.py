import sys

import pytest
from click.testing import CliRunner

from saturate.cli import main

MODEL = """
import numpy as np
import saturate

print("importing")
LIMIT = 3


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def step(x, file, rate=1.0):
    return {"x": x - rate * file, "file": file.sum()}


@saturate.optimize(numerics="strict")
def chain(a, b, v):
    return a @ b @ v


def misspelt(x):
    return np.exp(y)


def opaque(x):
    return x.tobytes()
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in a folder that holds model.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("SATURATE_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "model.py").write_text(MODEL)

    def run(line, status=0):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    yield run
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
