"""Fit the polynomials of saturate/ops/math, and write them to its coefficients.py.

Each is the shortest whose error, in ULP of the function that uses it, is within its budget. The
rest of the 4 ULP is left for rounding; check_accuracy.py measures the total.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.prec = 200
TARGET = Path(__file__).parent.parent / "saturate/ops/math/coefficients.py"
POINTS = 300
LN2, ROOT2 = mp.log(2), mp.sqrt(2)
HALF_LN2 = LN2 / 2 * 1.0001  # a rounded quotient can leave a little more than half a step
Function = Callable[[Any], Any]


class Fit(NamedTuple):
    """`weight` turns the polynomial's error into a relative error of the result."""

    formula: str
    function: Function
    low: Any
    high: Any
    weight: Function
    budgets: tuple[float | None, float | None]  # for float32 and for float64


def of_root(fn: Function) -> Function:
    return lambda z: fn(mp.sqrt(z))


def binade(y: Any) -> Any:
    """Dividing by this, rather than by `y`, counts ULP where the result is not scaled further."""
    return 2 ** (mp.floor(mp.log(abs(y), 2)) + 1)


def erfcx(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x)


def scaled_erfc(t: Any) -> Any:
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * erfcx(x)


def erfinv_ratio(u: Any) -> Any:
    w = 1 / u**2 - 1
    y = mp.sqrt(-mp.expm1(-w))
    tail = -w - mp.log1p(y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - tail, mp.sqrt(w)) * u / y


def log_series(budgets: tuple[float | None, float | None]) -> Fit:
    return Fit(
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        0,
        (3 - 2 * ROOT2) ** 2,
        of_root(lambda s: s**3 / binade(2 * mp.atanh(s))),
        budgets,
    )


def erf_exponent(limit: float, budgets: tuple[float | None, float | None]) -> Fit:
    return Fit(
        "erfc(x) = exp(-x - x P(x)), to the accuracy that erf needs",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        0,
        limit,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        budgets,
    )


FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r P(r)",
        lambda r: mp.expm1(r) / r,
        -HALF_LN2,
        HALF_LN2,
        lambda r: r / binade(mp.exp(r)),
        (2.2, 2.6),
    ),
    "EXP2": Fit(
        "2^r = 1 + r P(r)",
        lambda r: (2**r - 1) / r,
        -0.5,
        0.5,
        lambda r: r / binade(2**r),
        (2.2, 2.6),
    ),
    "EXPM1": Fit(
        "expm1(r) = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        -HALF_LN2,
        HALF_LN2,
        lambda r: r**2 / mp.expm1(r),
        (0.4, 0.3),
    ),
    "COTH": Fit(
        "r coth(r / 2) = 2 + r^2 P(r^2)",
        of_root(lambda r: (r * mp.coth(r / 2) - 2) / r**2),
        0,
        HALF_LN2**2,
        lambda z: z / 2,
        (0.3, 0.3),
    ),
    "LOG1P": Fit(
        "log1p(f) = f + f^2 P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        1 / ROOT2 - 1,
        ROOT2 - 1,
        lambda f: f**2 / binade(mp.log1p(f)),
        (2.5, None),
    ),
    "LOG": log_series((None, 2.2)),
    "LOG_PRECISE": log_series((0.1, 0.1)),
    "LOG_PAIR": Fit(
        "log((1 + s) / (1 - s)) = 2 s + 2 s^3 / 3 + s^5 P(s^2)",
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        0,
        (3 - 2 * ROOT2) ** 2,
        lambda z: z**2 / 2,
        (2**-10, 2**-11),  # a power multiplies the error by up to the range of exp
    ),
    # Aimed a little high at pi/2, so that cos(0) rounds to 1. The result is capped there.
    "SIN": Fit(
        "sin(r) = r + r^3 P(r^2)",
        of_root(lambda r: (mp.sin(r) + (2**-54 if r > 1.5707 else 0) - r) / r**3),
        0,
        (mp.pi / 2) ** 2,
        of_root(lambda r: r**3 / binade(mp.sin(r)) * (8 if r > 1.5707 else 1)),
        (0.5, 2),
    ),
    "COT": Fit(
        "r cot(r) = 1 + r^2 P(r^2)",
        of_root(lambda r: (r * mp.cot(r) - 1) / r**2),
        0,
        (mp.pi / 4 + 0.01) ** 2,
        of_root(lambda r: r * mp.tan(r)),
        (0.3, 0.3),
    ),
    "ARCSIN": Fit(
        "arcsin(s) = s + s^3 P(s^2)",
        of_root(lambda s: (mp.asin(s) - s) / s**3),
        0,
        0.25,
        of_root(lambda s: s**3 * max(1 / mp.asin(s), 2 / binade(mp.pi / 2 - 2 * mp.asin(s)))),
        (1.3, 1.3),
    ),
    "ARCTAN": Fit(
        "arctan(q) = q + q^3 P(q^2)",
        of_root(lambda q: (mp.atan(q) - q) / q**3),
        0,
        0.25,
        of_root(lambda q: q**3 / mp.atan(q)),
        (0.8, 0.8),
    ),
    "CBRT": Fit(
        "cbrt(1 + f) = P(f), to a third of the digits",
        lambda f: mp.cbrt(1 + f),
        1 / ROOT2 - 1,
        ROOT2 - 1,
        lambda f: 1,
        (2**14, 2**33),
    ),
    "ERF_SINGLE": erf_exponent(4, (0.8, None)),
    "ERF_DOUBLE": erf_exponent(6, (None, 0.8)),
    "ERFCX": Fit(
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + P(t), where t = (x - 3) / (x + 3)",
        lambda t: scaled_erfc(t) - 1,
        -1,
        1,
        lambda t: 1 / scaled_erfc(t),
        (0.4, 0.4),
    ),
    "ERFINV": Fit(
        "erfinv(y) = y P(u - 1/2) / u, u = (1 - log(1 - y^2))^-1/2, to a third of the digits",
        lambda t: erfinv_ratio(t + 0.5),
        -0.464,
        0.5,
        lambda t: (t + 0.5) ** (-4 / 3),  # Halley's step leaves x^4 times the cube of the error
        (None, 2**34),
    ),
    "GAMMALN1P": Fit(
        "gammaln(1 + t) = t P(t)",
        lambda t: mp.loggamma(1 + t) / t,
        -0.5,
        0.5,
        lambda t: t / mp.loggamma(1 + t),
        (None, 0.5),
    ),
    "GAMMALN": Fit(
        "gammaln(2 + t) = t P(t)",
        lambda t: mp.loggamma(2 + t) / t,
        -0.5,
        0.5,
        lambda t: t / mp.loggamma(2 + t),
        (None, 0.4),
    ),
}


class Problem:
    """A fit on Chebyshev points. Residuals are exact, and corrections are solved in float64."""

    def __init__(self, fit: Fit, dtype: type) -> None:
        self.dtype, self.centre, self.radius = (
            dtype,
            (fit.high + fit.low) / 2,
            (fit.high - fit.low) / 2,
        )
        self.nodes = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
        self.points = [self.centre + self.radius * mp.mpf(node) for node in self.nodes]
        self.values = [fit.function(x) for x in self.points]
        scale = 2.0 ** (np.finfo(dtype).nmant + 1)
        self.weights = np.array([abs(float(fit.weight(x))) * scale for x in self.points])

    def errors(self, coefficients: list[Any]) -> np.ndarray:
        pairs = zip(self.points, self.values, strict=True)
        return self.weights * [float(y - mp.polyval(coefficients[::-1], x)) for x, y in pairs]

    def improve(self, coefficients: list[Any], first: int = 0) -> list[Any]:
        """Minimize the largest error over the coefficients from `first` on."""
        errors, free = self.errors(coefficients), len(coefficients) - first
        size = np.abs(errors).max()
        factor = self.weights * np.array(self.points, float) ** first
        basis = np.polynomial.chebyshev.chebvander(self.nodes, free - 1) * factor[:, None]
        q, r = np.linalg.qr(basis)
        ones = np.ones((POINTS, 1))
        solution = linprog(
            [0] * free + [1],
            np.block([[q, -ones], [-q, -ones]]),
            np.concatenate([errors, -errors]) / size,
            bounds=(None, None),
        ).x
        node = np.array([-mp.mpf(self.centre) / self.radius, 1 / mp.mpf(self.radius)])
        before, term, result = node, np.array([mp.mpf(1)]), np.array(coefficients)
        for amount in np.linalg.solve(r, solution[:-1]) * size:
            result[first : first + len(term)] += term * mp.mpf(amount)
            following = np.convolve(2 * node, term)
            following[: len(before)] -= before
            before, term = term, following
        return list(result)

    def solve(self, budget: float) -> tuple[list[float], float]:
        """Add terms until the budget is met; then round them in turn, refitting the rest."""
        coefficients: list[Any] = []
        while not coefficients or np.abs(self.errors(coefficients)).max() > budget:
            coefficients = self.improve([*coefficients, mp.mpf(0)])
        for at in range(len(coefficients)):
            coefficients = self.improve(coefficients, at)
            coefficients[at] = mp.mpf(float(self.dtype(float(coefficients[at]))))
        return [float(c) for c in coefficients], np.abs(self.errors(coefficients)).max()


def declaration(name: str, fit: Fit) -> str:
    lines = [f"# {fit.formula}", f"{name} = {{"]
    for dtype, budget in zip((np.float32, np.float64), fit.budgets, strict=True):
        if budget is not None:
            coefficients, error = Problem(fit, dtype).solve(budget)
            width = np.finfo(dtype).bits
            print(f"{name} float{width}: {len(coefficients)} terms, {error:.3g} ULP", flush=True)
            lines.append(f"    {width}: (  # {error:.3g} ULP")
            for at in range(0, len(coefficients), 3):
                lines.append(" " * 8 + " ".join(f"{c!r}," for c in coefficients[at : at + 3]))
            lines.append("    ),")
    return "\n".join([*lines, "}  # fmt: skip"])


def reciprocal_gamma() -> str:
    """A Taylor series that is exact to 2^-110 up to |t| = 1/2, from that of its logarithm."""
    with mp.workprec(300):
        series = [mp.mpf(1)]
        slopes = [mp.euler, *((-1) ** k * mp.zeta(k + 1) for k in range(1, 34))]
        for n in range(1, len(slopes) + 1):
            series.append(mp.fdot(slopes[:n], series[::-1]) / n)
        rows = [f"    ({float(c)!r}, {float(c - float(c))!r})," for c in series]
    formula = "# 1 / gamma(1 + t) = P(t), with each coefficient as the sum of two floats"
    return "\n".join([formula, "RECIPROCAL_GAMMA = (", *rows, ")  # fmt: skip"])


def main(names: list[str]) -> None:
    """Refit the polynomials that are named, or all of them."""
    old = TARGET.read_text().strip().split("\n\n")[1:] if names else []
    kept = {block.splitlines()[1].split()[0]: block for block in old}
    blocks = [
        kept[name] if names and name not in names else declaration(name, fit)
        for name, fit in FITS.items()
    ]
    header = (
        '"""Coefficients by float width, constant first. Written by tools/fit_polynomials.py."""'
    )
    TARGET.write_text("\n\n".join([header, *blocks, reciprocal_gamma()]) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
