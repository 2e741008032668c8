import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import saturate
from saturate.exporting.header import BAD_SIZE
from saturate.ir import checks
from saturate.ir.builder import build
from saturate.ir.expr import Symbol
from saturate.ir.types import F32, Type
from tests.exporting import models
from tests.exporting.models import assert_close

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
EXAMPLE = Path(__file__).parents[2] / "examples" / "c"
CC = "cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-I."


@pytest.fixture
def linked(tmp_path):
    """Gives a function that calls the object's, and one that gives the text of a status."""

    def link(program, *args):
        saturate.export(program, tmp_path / "f.o", *args)
        text = '#include "f.h"\nconst char *text(int status) { return f_error(status); }\n'
        (tmp_path / "text.c").write_text(text)
        command = [*CC, "-shared", "-fPIC", "text.c", "f.o", "-lm", "-lpthread", "-o", "f.so"]
        subprocess.run(command, cwd=tmp_path, check=True)
        library = ctypes.CDLL(str(tmp_path / "f.so"))
        library.text.restype = ctypes.c_char_p

        def run(*given):
            words = (x if isinstance(x, int) else x.ctypes.data for x in given)
            return library.f_run(*map(ctypes.c_int64, words))

        return run, lambda status: library.text(status).decode()

    return link


def test_the_example_runs_without_python(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "export.py"], cwd=tmp_path, check=True)
    command = [*CC, EXAMPLE / "main.c", "softmax.o", "-lm", "-lpthread", "-o", "softmax"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "softmax"]) == b"1024 rows add up to 1024.00\n"


def test_weights_writes_and_statuses(linked):
    run, text = linked(models.lookup, "f32[3]", "i64[n]", 1.0)
    total, plain, index = np.ones(3, "f4"), np.ones(3, "f4"), np.array([3, -1])
    rest = np.array(0.5), np.empty((2, 3), "f4"), np.empty((), "f4")
    assert run(total, index, *rest, 2) == 0
    want = models.lookup(plain, index, 0.5)
    assert re.search(r"models.py:\d+: IndexError", text(run(total, index + 17, *rest, 2)))
    assert {run(total, index, *rest, n) for n in (0, -1, 1 << 62)} == {BAD_SIZE}
    np.testing.assert_array_equal(total, plain)
    assert run(np.ones(3, "f4"), index, *rest, 2) == 0
    np.testing.assert_array_equal(rest[1], want["rows"])
    assert rest[2] == want["largest"]


def test_a_failed_self_check_is_redone_as_written(linked):
    run, _ = linked(models.chain, *models.CHAIN_TYPES)
    for args in models.chain_arguments(300), models.chain_arguments(77, 1e25):
        y = np.empty(len(args[0]), "f4")
        assert run(*args, y, len(y)) == 0
        assert_close(y, models.chain(*args))


def test_the_users_text_stays_text_in_the_header(linked):
    message = 'a "quote" */ ??/ \\ %s\n#error é'

    def checked(x):
        checks.check(x[0] > 0, ValueError, message)
        return x + 1

    program = build(checked, Type(F32, (Symbol("*/ #error\n", 1).expr,)))
    program.inputs[0].name = "int x) {"
    run, text = linked(program)
    assert text(run(np.zeros(1, "f4"), np.zeros(1, "f4"), 1)).endswith(message)


def selects(x):
    return x[x > 0]


def decomposes(x):
    return np.linalg.eigvalsh(x)


def partitions(x):
    return np.partition(x, 2)


@pytest.mark.parametrize("fn", [selects, decomposes, partitions])
def test_what_needs_python_is_refused_at_its_line(tmp_path, fn):
    line = re.escape(f"test_objects.py:{fn.__code__.co_firstlineno + 1}:")
    with pytest.raises(saturate.UnsupportedError, match=f"{line}.*export to a .satx file"):
        saturate.export(fn, tmp_path / "f.o", "f64[50,50]")
    assert not list(tmp_path.iterdir())
