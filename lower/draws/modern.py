"""The samplers of `Generator`. The cheap ones are inline, and the others are NumPy's own."""

from __future__ import annotations

from collections.abc import Callable

from saturate.lower.draws.bits import LIKELY, Stream, inline, next32, next64, routine, uniform
from saturate.lower.draws.library import sampler_address, ziggurat
from saturate.lower.emit.builder import literal
from saturate.lower.emit.scalar_code import Word


def exported(name: str, result: str = "double") -> Callable[..., Word]:
    def sample(g: Stream, *parameters: Word, first: Word | None = None) -> Word:
        sampler_address(f"random_{name}")
        return g.numpy(f"random_{name}", result, *parameters, first=first)

    return sample


def _ziggurat(g: Stream, method: str, word: Word, *places: int) -> tuple[Word, Word]:
    """The point that a word picks, and whether it is certain to be accepted."""
    layer_at, mantissa_at, mantissa_bits = places
    table = ziggurat(method, *places)
    for name, scalar, values in ("widths", "double", table.widths), ("limits", "i64", table.limits):
        items = ", ".join(str(literal(x, scalar)) for x in values)
        text = f"@{method}.{name} = private constant [256 x {scalar}] [{items}]"
        g.module.declarations[text] = None
    layer, mantissa = (word >> layer_at) & 255, (word >> mantissa_at) & (1 << mantissa_bits) - 1
    x = mantissa.real() * g.named(f"@{method}.widths").at(layer, "double")
    return x, mantissa.below(g.named(f"@{method}.limits").at(layer, "i64"))


@inline
def standard_normal(g: Stream) -> Word:
    word = next64(g)
    x, inside = _ziggurat(g, "standard_normal", word, 0, 9, 52)
    g.give_if(inside, (x.bits_as("i64") ^ ((word >> 8) << 63)).bits_as("double"), LIKELY)
    return exported("standard_normal")(g, first=word)


@inline
def standard_exponential(g: Stream) -> Word:
    word = next64(g)
    x, inside = _ziggurat(g, "standard_exponential", word, 3, 11, 53)
    g.give_if(inside, x, LIKELY)
    return exported("standard_exponential")(g, first=word)


@routine()
def _binomial(g: Stream, n: Word, p: Word) -> Word:
    return exported("binomial", "i64")(g, p, n, g.spare)


def between(g: Stream, low: Word, high: Word) -> Word:
    return low + (high - low) * uniform(g)


_REALS = """standard_gamma gamma beta chisquare f noncentral_chisquare noncentral_f standard_cauchy
    standard_t vonmises pareto weibull power laplace gumbel logistic rayleigh wald triangular"""
_COUNTS = "poisson negative_binomial geometric zipf logseries hypergeometric"

SAMPLERS: dict[str, Callable[..., Word]] = {
    "random": uniform,
    "uniform": between,
    "standard_normal": standard_normal,
    "normal": lambda g, loc, scale: loc + scale * standard_normal(g),
    "lognormal": lambda g, mean, sigma: g.exp(mean + sigma * standard_normal(g)),
    "standard_exponential": standard_exponential,
    "exponential": lambda g, scale: scale * standard_exponential(g),
    "binomial": _binomial,
    "random.float32": lambda g: (next32(g) >> 8).real("float") * 2.0**-24,
    **{
        f"{name}.float32": exported(f"{name}_f", "float")
        for name in ("standard_normal", "standard_exponential", "standard_gamma")
    },
    **{name: exported(name) for name in _REALS.split()},
    **{name: exported(name, "i64") for name in _COUNTS.split()},
}
