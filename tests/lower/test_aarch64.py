"""Code for AArch64, run under qemu-user and compared with NumPy."""

import dataclasses

import numpy as np
import pytest
from scipy import special

import saturate
from saturate.compiler import search
from saturate.ir.builder import as_list
from saturate.ir.types import Type
from saturate.options import Options
from saturate.target.host import named_machine
from tests.compiling import CRAMPED, binary_of
from tests.lower.emulated import AVAILABLE, TRIPLE, run_emulated
from tests.ops.math.samples import assert_agrees, corners
from tests.programs import random_program

pytestmark = pytest.mark.skipif(
    not AVAILABLE, reason="needs qemu-user, binutils-aarch64-linux-gnu and libc6-arm64-cross"
)

SERVER = named_machine("neoverse-n1", TRIPLE, threads=3)
# ARMv8.0, with caches so small that small arrays are tiled, threaded, packed and streamed.
PHONE = dataclasses.replace(
    CRAMPED, **{name: getattr(SERVER, name) for name in ("triple", "features", "has_fma")}
)
PHONE = dataclasses.replace(PHONE, cpu="cortex-a53", vector_bytes=16, vector_registers=32)
each_machine = pytest.mark.parametrize("machine", [SERVER, PHONE], ids=lambda machine: machine.cpu)


@pytest.fixture
def emulate(tmp_path):
    def run(fn, *arrays, machine=SERVER, types=None, numerics="safe"):
        program = saturate.trace(fn, *(types or (Type(x.dtype, x.shape) for x in arrays)))
        compiled = search(program, Options(numerics), machine).compiled()
        return run_emulated(compiled, machine, tmp_path, *arrays)[0]

    return run


def normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def assert_close(got, want, tolerance):
    for a, b in zip(got, as_list(want), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True)


MATH = np.exp, np.expm1, np.log, np.log1p, np.sin, np.tan, np.tanh, np.arcsin, np.cbrt, special.erf


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_math_functions_on_usual_and_rare_inputs(emulate, dtype):
    x = np.append(corners(np.dtype(dtype)), 3 * normal(dtype, 201)[0])
    y = np.random.default_rng(0).permutation(x)

    def functions(x, y):
        return *(f(x) for f in MATH), x**y, np.arctan2(x, y), np.hypot(x, y)

    with np.errstate(all="ignore"):
        wanted = [want.astype(dtype) for want in functions(x.astype("f8"), y.astype("f8"))]
    for got, want in zip(emulate(functions, x, y, numerics="strict"), wanted, strict=True):
        assert_agrees(got, want, [x, y], ulp=5)


@each_machine
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i8"])
def test_exact_operations_keep_their_bits(emulate, machine, dtype):
    x, y = (z.ravel()[1:] for z in np.meshgrid(*[corners(np.dtype(dtype))] * 2))

    def exact(x, y):
        rounded = np.rint(x), np.floor(y), np.sqrt(x), x.astype(np.float32)
        return x * y + x, x // y, x % y, np.maximum(x, y), np.fmin(x, y), x < y, abs(x), *rounded

    with np.errstate(all="ignore"):
        wanted = exact(x, y)
    for got, want in zip(emulate(exact, x, y, machine=machine), wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_tails_of_every_length(emulate):
    def scaled(x):
        return x * 2 + 1, x.sum(1), x.max(0), (x > 0).any(1)

    for n in 1, 3, 6, 17, 67:
        (x,) = normal("f4", (5, n))
        assert_close(emulate(scaled, x, types=["f32[5,n]"]), scaled(x), 1e-5)


def reductions(x, y):
    return x.sum(), x.var(0), x.min(1), x.argmax(1), np.cumsum(x, 1), (x * y.T).mean(1)


def attention(x, y):
    scores = np.exp((s := x @ y / 8) - s.max(-1, keepdims=True))
    return (scores / scores.sum(-1, keepdims=True)) @ x


def products(x, y):
    return np.maximum(y @ x + x[0], 0), x @ y[:, 0], x.T @ x[:, 1]


def rearranged(x, y):
    return x[1:, 1:] - x[:-1, :-1] + y.T[1:, :0:-1], x[(x[:, 0] > 0) * 3], np.pad(y[::2], 1)


@each_machine
@pytest.mark.parametrize("dtype, tolerance", [("f4", 2e-4), ("f8", 1e-12)])
@pytest.mark.parametrize("fn", [reductions, attention, products, rearranged])
def test_reductions_products_and_views(emulate, machine, fn, dtype, tolerance):
    x, y = normal(dtype, (131, 75), (75, 131))
    assert_close(emulate(fn, x, y, machine=machine), fn(x, y), tolerance)


@each_machine
@pytest.mark.parametrize("seed", range(12))
def test_random_programs(machine, seed, tmp_path):
    program, args = random_program(seed, symbolic=seed % 3 == 1, regions=seed % 3 == 2)
    outputs, inputs = run_emulated(binary_of(program, machine), machine, tmp_path, *args)
    for got, want in zip([*outputs, *inputs], [*as_list(program.run(*args)), *args], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("features", ["", "+dotprod", "+i8mm"])
def test_products_of_bytes_are_exact(emulate, features):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (9, 64), "u1"), rng.integers(-128, 128, (64, 37), "i1")

    def product(a, b):
        return a.astype(np.int32) @ b.astype(np.int32)

    machine = dataclasses.replace(SERVER, features=features)
    np.testing.assert_array_equal(emulate(product, a, b, machine=machine)[0], product(a, b))
