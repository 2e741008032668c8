import os
import subprocess
import sys

import numpy as np
import pytest

import saturate.ops  # noqa: F401
from saturate.cache import binaries, store
from saturate.ir import checks
from saturate.ir.builder import build, decomposition_for
from saturate.ir.composite import composite
from saturate.ir.errors import Source
from saturate.ir.expr import Symbol
from saturate.ir.interpreter import range_check
from saturate.ir.types import F32, F64, I64, Tensor, Type
from saturate.lower.binary import Binary
from saturate.lower.compiled import Compiled
from saturate.options import Options

VECTOR = Type(F64, (4,))


class Compiler:
    """Counts compilations. Its Binary has the program's checks, constants and a packed copy."""

    def __init__(self):
        self.count = 0

    def compile(self, program, options):
        self.count += 1
        given = [op.attrs["value"] for op in program.ops if op.name == "constant"]
        constants = (*given, *(Tensor(-tensor.array) for tensor in given))
        checks = tuple(range_check(op) for op in program.ops if op.binds)
        none = frozenset()
        code = b"code %d" % self.count
        return Compiled(Binary(code, (), constants, (), none, none, (), checks, 0, 1))

    def __call__(self, program, **options):
        return binaries.cached_binary(program, Options(**options), self.compile).binary


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setenv("SATURATE_CACHE_DIR", str(tmp_path / "cache"))
    return Compiler()


def times(factor, type=VECTOR):
    return build(lambda x: x * factor, type)


def test_whatever_changes_the_result_changes_the_key(cached):
    big = np.zeros((1000, 4))
    other = big.copy()
    other[500, 2] = 1
    symbolic = [Type(F64, (Symbol("n", *rest).expr,)) for rest in [(0,), (1,), (0, None, 9)]]
    programs = [
        *map(times, [0.0, -0.0, 1.0, big, other]),
        *(times(1.0, type) for type in [Type(F32, (4,)), Type(F64, (5,)), *symbolic]),
        build(lambda x, y: x - y, VECTOR, VECTOR),
        build(lambda x, y: y - x, VECTOR, VECTOR),
        build(lambda x, y: x + y, VECTOR, VECTOR),
        *(build(lambda x, axis=axis: x.sum(axis), Type(F64, (4, 4))) for axis in (0, 1)),
    ]
    options = [{"numerics": "fast"}, {"threads": 7}, {"disabled": frozenset("a")}, {"budget": 3}]
    for _ in range(2):
        for program in programs:
            cached(program)
        for choice in options:
            cached(programs[0], **choice)
        assert cached.count == len(programs) + len(options)


def test_the_users_composite_is_keyed_by_its_decomposition(cached):
    for factor, count in (2, 1), (3, 2), (2, 2):
        scale = composite(lambda x, unused: x * factor, name="test_scale")  # noqa: B023
        decomposition_for.cache_clear()
        cached(build(lambda x: scale(x, print), VECTOR))  # noqa: B023
        assert cached.count == count


def test_the_users_rules_are_not_cached(cached):
    for _ in range(2):
        cached(times(2.0), rules=("any",))
    assert cached.count == 2


def test_a_hit_names_the_current_lines(cached):
    def checked(i):
        checks.bind(i, 0, 3)
        checks.bind(i, 1, 2)
        return i

    program = build(checked, Type(I64, ()))
    ops = [op.replace(source=Source("moved.py", op.source.line + 9)) for op in program.ops]
    cached(program)
    hit = cached(program.replace(ops=tuple(ops)))
    assert cached.count == 1
    assert [check.source for check in hit.checks] == [op.source for op in ops if op.binds]


@pytest.mark.parametrize("rows", [0, 1, 100_000])
def test_constants_are_shared_with_the_program_or_stored_once(cached, rows):
    weights = np.random.default_rng(0).random((rows, 4))
    first, program = cached(times(weights)), times(weights.copy())
    hit = cached(program)
    given, packed = hit.constants
    assert cached.count == 1 and hit == first
    assert any(op.attrs.get("value") is given for op in program.ops)
    assert not rows or packed.array.ctypes.data % 64 == 0
    assert max(f.stat().st_size for f in store.folder().iterdir()) < weights.nbytes + 50_000


def test_another_process_hits_without_compiling_anything(cached):
    script = """
import sys
from saturate.lower import jit
from tests.cache.test_binaries import Compiler, times
jit.object_code = None
compiler = Compiler()
assert compiler(times(2.0)).code == b"code 1" and compiler.count == 0
assert not any("egraphs" in name for name in sys.modules)
"""
    cached(times(2.0))
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)
