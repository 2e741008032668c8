"""Measure the worst error of each compiled math function, in ULP.

A float32 function of one operand is checked on every bit pattern, by one fused program that
compares it with a float64 function. float64 and the functions of two operands are sampled. Where a
sample looks worst against the float64 library, or against extended precision if there is one,
mpmath gives the verdict.
"""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

import mpmath as mp
import numpy as np
from scipy import special

import saturate.ops  # noqa: F401 (registers the functions)
from saturate.compiler import executable
from saturate.ir.builder import build
from saturate.ir.scalar import bitcast
from saturate.ir.types import Type
from saturate.ir.value import Value
from saturate.ops.math.floats import at_least, at_most, bits, bits_of
from saturate.options import Options

mp.mp.prec = 160
BATCH = 1 << 16
STRICT = Options(numerics="strict", threads=1)


def _erfcinv(y: Any) -> Any:
    start = special.erfcinv(max(float(y), 1e-320))
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), start)


# Each function, and its exact counterpart.
EXACT: dict[Any, Callable[..., Any]] = {
    np.exp: mp.exp,
    np.exp2: lambda x: 2**x,
    np.expm1: mp.expm1,
    np.log: mp.log,
    np.log2: lambda x: mp.log(x, 2),
    np.log10: mp.log10,
    np.log1p: mp.log1p,
    np.sin: mp.sin,
    np.cos: mp.cos,
    np.tan: mp.tan,
    np.arcsin: mp.asin,
    np.arccos: mp.acos,
    np.arctan: mp.atan,
    np.sinh: mp.sinh,
    np.cosh: mp.cosh,
    np.tanh: mp.tanh,
    np.arcsinh: mp.asinh,
    np.arccosh: mp.acosh,
    np.arctanh: mp.atanh,
    np.cbrt: lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    np.arctan2: mp.atan2,
    np.hypot: mp.hypot,
    np.power: lambda x, y: x**y,
    special.expit: lambda x: 1 / (1 + mp.exp(-x)),
    special.erf: mp.erf,
    special.erfc: mp.erfc,
    special.ndtr: mp.ncdf,
    special.erfinv: mp.erfinv,
    special.erfcinv: _erfcinv,
    special.ndtri: lambda p: -mp.sqrt(2) * _erfcinv(2 * p),
    special.gamma: mp.gamma,
    special.gammaln: lambda x: mp.loggamma(x).real,
}

# The exact f(-x) from x >= 0 and f(x), for the functions that are slowest to compute twice.
MIRRORED: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([np.sin, np.tan, np.sinh], lambda x, y: -y),
    **dict.fromkeys([np.cos, np.cosh], lambda x, y: y),
    **dict.fromkeys(
        [np.log, np.log2, np.log10],
        lambda x, y: np.where(x == 0, y, np.nan),
    ),
}
# In float32 these are our float64 function, rounded, so they are compared with SciPy's instead.
WIDENED = special.erfinv, special.erfcinv, special.ndtri, special.gamma, special.gammaln


def sample(rng: np.random.Generator, dtype: Any, count: int) -> np.ndarray:
    """Bit patterns, all scales around 1, the neighbourhoods of 1 and of multiples of pi/2."""
    width, n = np.dtype(dtype).itemsize, count // 8 + 1
    parts = [
        np.frombuffer(rng.bytes(n * width), dtype),
        2.0 ** rng.uniform(-30, 40, n),
        *(rng.uniform(0, top, n) for top in (1, 3, 30, 1100)),
        1 + rng.uniform(-1, 1, n) * 2.0 ** rng.uniform(-50, 0, n),
        np.rint(2.0 ** rng.uniform(0, 36, n)) * (np.pi / 2),
    ]
    values = np.concatenate([part.astype(dtype) for part in parts])
    return rng.permutation(np.where(rng.random(len(values)) < 0.5, values, -values))[:count]


def operands(function: Any, rng: np.random.Generator, dtype: Any, count: int) -> list[np.ndarray]:
    drawn = [sample(rng, dtype, count) for _ in range(function.nin)]
    if function is np.power:  # half the exponents spread the results over the finite range
        reach = np.log(np.finfo(dtype).max) * rng.uniform(-1.2, 1, count)
        drawn[0][::2] = abs(drawn[0][::2])
        drawn[1][::2] = (reach / np.log(drawn[0]))[::2]
    return drawn


def rough_errors(function: Any, args: list[np.ndarray], got: np.ndarray) -> np.ndarray:
    """Errors against the library in the next wider type that it has. A wrong NaN is infinite."""
    extended = got.dtype == np.float64 and "g" * function.nin + "->g" in function.types
    want = function(*(x.astype(np.longdouble if extended else np.float64) for x in args))
    rounded = want.astype(got.dtype)
    same = (got == rounded) & (np.signbit(got) == np.signbit(rounded))
    ulp = np.spacing(np.minimum(abs(rounded), np.nextafter(np.finfo(got.dtype).max, 0)))
    errors = np.nan_to_num((abs(got - want) / ulp).astype(float), nan=np.inf, posinf=np.inf)
    errors[(got == 0) & (want == 0) & ~same] = np.inf
    return np.where((same & np.isinf(got)) | (np.isnan(got) & np.isnan(want)), 0, errors)


def exact_error(function: Any, args: list[Any], got: Any) -> float:
    want, info = EXACT[function](*(mp.mpf(float(x)) for x in args)), np.finfo(got.dtype)
    if not got:  # the library disagreed; it may be the one that is wrong
        return 0.0 if want and got.dtype.type(float(want)).tobytes() == got.tobytes() else np.inf
    exponent = max(mp.frexp(want)[1] - 1, info.minexp) if want else info.minexp
    return float(abs(mp.mpf(float(got)) - want) / mp.ldexp(1, int(exponent) - info.nmant))


def worst(
    function: Any, run: Callable[..., np.ndarray], batches: Iterable[list[np.ndarray]], judged: int
) -> tuple[float, list[float]]:
    """The largest error and its operands.

    mpmath judges the `judged` samples of each batch that look worst and, since the library has
    errors of its own, as many again at random.
    """
    found: tuple[float, list[float]] = (0.0, [])
    for args in batches:
        got = run(*args)
        errors = rough_errors(function, args, got)
        suspects = np.argpartition(errors, -max(judged, 1))[-max(judged, 1) :]
        for at in (*suspects, *range(judged)):
            point, error = [x[at] for x in args], errors[at]
            if judged and (got[at] or error == np.inf) and np.isfinite([*point, got[at]]).all():
                error = exact_error(function, point, got[at])
            found = max(found, (float(error), [float(x) for x in point]))
    return found


def float32_errors(got: Value, want: Value) -> Value:
    """`rough_errors` as array code of our own, given the float64 result."""
    info = np.finfo(np.float32)
    binade = bitcast(bits(want) & bits_of(np.inf, want), want.dtype)
    ulp = at_most(at_least(binade, float(info.tiny)), 2.0 ** (info.maxexp - 1)) * float(info.eps)
    errors, same = abs(got - want) / ulp, bits(got) == bits(want.astype(got.dtype))
    wrong = np.isnan(errors) | ((got == 0) & (want == 0) & ~same)
    right = (same & np.isinf(got)) | (np.isnan(got) & np.isnan(want))
    return np.where(right, 0, np.where(wrong, np.inf, errors))


def suspect_float32s(function: Any, stride: int = 1, count: int = 4) -> list[list[np.ndarray]]:
    """The batches of consecutive floats with the worst errors, among each `stride`-th."""

    def largest_error(x: Value, *given: Value) -> Value:
        if given:
            want, mirrored = given
        else:
            want = function(wide := x.astype(np.float64))
            mirrored = MIRRORED[function](wide, want) if function in MIRRORED else function(-wide)
        errors = float32_errors(function(x), want), float32_errors(function(-x), mirrored)
        return np.maximum(*errors).max()

    def arguments(start: np.uint32) -> list[np.ndarray]:
        x = (steps + start).view(np.float32)
        if function not in WIDENED:
            return [x]
        wide = x.astype(np.float64)
        if function is special.erfinv:
            wide[wide > 1] = np.nan  # SciPy takes microseconds to give NaN outside the domain
        return [x, function(wide), function(-wide)]

    steps = np.arange(BATCH, dtype=np.uint32)
    starts = np.arange(0, 2**31, BATCH * stride).astype(np.uint32)
    types = [Type(x.dtype, x.shape) for x in arguments(starts[0])]
    run = executable(build(largest_error, *types), STRICT)
    errors = [run(*arguments(start))[0] for start in starts]
    found = [(steps + start).view(np.float32) for start in starts[np.argsort(errors)[-count:]]]
    return [[x] for positive in found for x in (positive, -positive)]


def compiled(function: Any, dtype: Any) -> Callable[..., np.ndarray]:
    run = executable(build(function, *[Type(np.dtype(dtype), (BATCH,))] * function.nin), STRICT)
    return lambda *args: run(*args)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="functions to check; by default all")
    parser.add_argument("--stride", type=int, default=1, help="of the float32 batches")
    parser.add_argument("--batches", type=int, default=16, help=f"of {BATCH} samples each")
    parser.add_argument("--judged", type=int, default=8, help="samples a batch sent to mpmath")
    options = parser.parse_args()
    print("| Function | float32 | at | float64 | at |\n| --- | --- | --- | --- | --- |")
    for function in EXACT:
        if options.names and function.__name__ not in options.names:
            continue
        row = [f"`{function.__name__}`"]
        for dtype in (np.float32, np.float64):
            rng = np.random.default_rng(0)
            with np.errstate(all="ignore"):
                batches = [operands(function, rng, dtype, BATCH) for _ in range(options.batches)]
                if dtype is np.float32 and function.nin == 1:
                    batches += suspect_float32s(function, options.stride)
                error, point = worst(function, compiled(function, dtype), batches, options.judged)
            row += [f"{error:.2f}", ", ".join(str(dtype(x)) for x in point)]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
