"""Draws whole programs, a statement at a time, by trying each on NumPy."""

import re
from dataclasses import replace
from random import Random

import numpy as np
from hypothesis import strategies as st

from tests.campaign.cases import Case
from tests.campaign.grammar import DTYPES, ROUNDING, STATEMENTS, WORDS

# Around the vector widths and the unrolling limit.
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 15, 16, 17, 31, 33, 40, 65, 130]
LONG = [257, 1031]  # for m alone, since NumPy is slow at some products of such squares
SHAPES = ["n", "n", "m", "nm", "nm", "nm", "nn", "nn", "mn", "mk", "knm", "n1", ""]
ATTEMPTS = 25


def _argument(random, position, dtype, special):
    if position and random.random() < 0.08:
        return random.choice(["x0", "x0[::-1]", "x0[1:]", "x0.T", "x0[..., ::2]"])
    if position and random.random() < 0.1:
        return random.choice(["n / 2", "m", "k > 3", "np.float32(m)", "np.int32(k)"])
    sizes = list(random.choice(SHAPES[: -1 if position == 0 else None]))
    layout = random.choice([*[""] * 6, ".T", "[::2]", "[::-1]", "[1:]"]) if sizes else ""
    if layout == ".T":
        sizes.reverse()
    elif layout in ("[::2]", "[1:]"):
        sizes[0] += " * 2" if layout == "[::2]" else " + 1"
    dtype = dtype if random.random() < 0.7 else random.choice(DTYPES)
    return f"filled(rng, [{', '.join(sizes)}], {dtype!r}, {special}){layout}"


def _spelt(random, template, names):
    """Fill in the words of the grammar, leaving the variables."""
    return re.sub(
        r"\$(\w+)",
        lambda m: m[0] if m[1] in names else _spelt(random, random.choice(WORDS[m[1]]), names),
        template,
    )


def _bound(random, text, variables):
    """Recent variables are likelier, so that values form chains."""
    chosen = random.choices(variables, range(2, len(variables) + 2), k=3)
    names = dict(zip("abcv", [*chosen, f"v{len(variables)}"], strict=True))
    return re.sub(r"\$(\w)", lambda m: names[m[1]], text)


def _runs(case, *last):
    try:
        return case.expected(0, *last)[0]
    except Exception:
        return None


def _extended(random, case, variables):
    kind = random.choice(STATEMENTS)
    for attempt in range(ATTEMPTS):
        if attempt % 4 == 0:
            template = _spelt(random, kind, ["a", "b", "c", "v"])
        # With a single zero for an operand, BLAS skips the other's special values. An einsum has
        # no written order, so an axis that only one operand has may be summed first.
        if re.search(r"np\.(dot|tensordot|einsum)", template) and "True" in case.inputs[0]:
            continue
        longer = replace(case, statements=(*case.statements, _bound(random, template, variables)))
        if _runs(longer) is not None and longer.well_typed(0, len(case.statements), 1):
            return longer, [*variables, *[f"v{len(variables)}"] * ("$v" in template)]
    return case, variables


def _rounded(random, case, variables):
    *formulas, ulps, fast_ulps = random.choice(ROUNDING)
    for _ in range(4):
        text = ";".join(formulas).replace("$axes", random.choice(WORDS["axes"]))
        longer = replace(
            case, rounding=(*_bound(random, text, variables).split(";"), ulps, fast_ulps)
        )
        found = _runs(longer, *longer.measures)
        if found and np.result_type(found[-3]).kind == np.result_type(found[-2]).kind == "f":
            return longer
    return case


def _drawn(random):
    numerics = random.choice(["strict", "safe", "safe", "fast"])
    special = numerics != "fast" and random.random() < 0.3  # fast is true of real numbers only
    dtype, symbolic = random.choice(DTYPES), random.random() < 0.35
    inputs = tuple(_argument(random, i, dtype, special) for i in range(random.randint(2, 4)))
    sizes = [tuple(map(random.choice, [SIZES, SIZES + LONG, SIZES[:12]])) for _ in range(2)]
    case = Case(
        inputs,
        tuple(sizes if symbolic else sizes[:1]),
        numerics=numerics,
        symbolic=symbolic,
        threads=random.choice([1, 3]),
        machine=random.choice(["host", "host", "cramped", "cramped", "wide", "narrow"]),
    )
    variables = [f"x{i}" for i in range(len(inputs))]
    for _ in range(random.randint(2, 10)):
        case, variables = _extended(random, case, variables)
    made = variables[len(inputs) :]
    case = replace(case, results=tuple(v for v in made if v == made[-1] or random.random() < 0.5))
    return _rounded(random, case, variables) if random.random() < 0.4 else case


def generate(seed):
    random = Random(seed)
    while not (case := _drawn(random)).statements:
        pass
    return case


# Hypothesis picks the seed. Its own shrinking would compile thousands of programs for each failure,
# where deleting statements (`checking.shrunk`) takes a few dozen.
CASES = st.integers(0, 2**63).map(generate)
