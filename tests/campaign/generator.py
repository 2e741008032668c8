"""Draws whole programs, a statement at a time, by trying each on NumPy."""

import contextlib
import re
from dataclasses import replace
from random import Random

import numpy as np

from tests.campaign import conditioning
from tests.campaign.cases import Case
from tests.campaign.errors import ERRORS
from tests.campaign.exactness import Unusable
from tests.campaign.grammar import DTYPES, ROUNDING
from tests.campaign.nests import nest
from tests.campaign.observing import plainly
from tests.campaign.scalars import ARGUMENTS
from tests.campaign.themes import ARRAYS, THEMES, USUAL, WORDS

# Around the vector widths and the unrolling limit.
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 15, 16, 17, 31, 33, 40, 65, 130]
LONG = [257, 1031]  # for m alone, since NumPy is slow at some products of such squares
SHAPES = ["n", "n", "m", "nm", "nm", "nm", "nn", "nn", "mn", "mk", "knm", "n1", ""]
ATTEMPTS = 25
MACHINES = ["host", "host", "cramped", "cramped", "wide", "narrow"]
CALLS = 3  # a value is a constant in the first call and a variable in the second, which is reused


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


def _spelt(random, template):
    """Fill in the words of the grammar, leaving the variables."""
    return re.sub(
        r"\$(\w+)",
        lambda m: _spelt(random, random.choice(WORDS[m[1]])) if m[1] in WORDS else m[0],
        template,
    )


def _variables(case, kinds):
    text = " ".join([*case.names, *case.statements])
    return list(dict.fromkeys(re.findall(rf"\b[{kinds}]\d+\b", text)))


def _bound(random, text, case):
    """Recent variables are likelier, so that values form chains."""
    number = len(case.inputs) + len(case.statements)
    names = {"v": f"v{number}", "u": f"s{number}", "e": f"e{number}", "r": f"r{number}"}
    for letters, kinds in ("abc", "xv"), ("st", "s"):
        if known := _variables(case, kinds):
            chosen = random.choices(known, range(2, len(known) + 2), k=len(letters))
            names.update(zip(letters, chosen, strict=True))
    return re.sub(r"\$(\w)", lambda m: names[m[1]], text)


def _with_things(random, case):
    """Passes, and changes between calls, each thing that the last statement is the first to use."""
    before, calls = replace(case, statements=case.statements[:-1]).things, range(len(case.sizes))
    for name, thing in case.things.items():
        if name in before:
            continue
        if thing.passed:
            values = tuple(random.choice(thing.passed) for _ in calls)
            case = replace(case, passed=(*case.passed, (name, values)))
        if thing.changes:
            changes = [(call, _spelt(random, random.choice(thing.changes))) for call in calls[1:]]
            case = replace(case, changes=(*case.changes, *changes))
    return case


def _observed(case, most_errors, *last):
    """What each call does, or None if the program is no test or too many of its calls raise."""
    seen = []
    with contextlib.suppress(Unusable), contextlib.closing(plainly(case, *last)) as calls:
        for observation in calls:
            seen.append(observation)
            if _errors(seen) > most_errors:
                return None
        return seen
    return None


def _errors(observations):
    return sum(x.error is not None for x in observations)


def _extended(random, case, errors, theme, returning=1):
    """The case with one more statement, and how many of its calls raise.

    Unless some calls must be `returning`, the many statements that mean nothing are kept too.
    """
    kind = random.choice(theme.statements)
    most = len(case.sizes) - returning if random.random() < theme.raising else errors
    for attempt in range(ATTEMPTS):
        if attempt % 4 == 0:
            template = _spelt(random, kind)
        longer = replace(case, statements=(*case.statements, _bound(random, template, case)))
        longer = _with_things(random, longer)
        if seen := _observed(longer, most):
            return longer, _errors(seen)
    return case, errors


def _rounded(random, case, errors):
    *formulas, ulps, fast_ulps = random.choice(ROUNDING)
    for _ in range(4):
        text = ";".join(formulas).replace("$axes", random.choice(WORDS["axes"]))
        longer = replace(case, rounding=(*_bound(random, text, case).split(";"), ulps, fast_ulps))
        seen = _observed(longer, errors, *longer.measures) or []
        kinds = {np.result_type(x).kind for one in seen for x in (one.results or ())[-3:-1]}
        if kinds == {"f"}:
            return longer
    return case


def _sizes(random, pool=SIZES):
    return tuple(map(random.choice, [pool, pool + LONG * (pool is SIZES), pool[:12]]))


def _start(random, theme):
    """A case without statements."""
    # `fast` is true of real numbers only, which the themes' scalars are not.
    numerics = random.choice(["strict", "safe", "safe", "fast" if theme is ARRAYS else "safe"])
    special = numerics != "fast" and random.random() < 0.3
    dtype, symbolic = random.choice(DTYPES), random.random() < 0.35
    inputs = tuple(_argument(random, i, dtype, special) for i in range(random.randint(2, 4)))
    if theme is ARRAYS:
        sizes, passed = [_sizes(random) for _ in range(1 + symbolic)], ()
    else:
        sizes = [_sizes(random, SIZES[:16]) for _ in range(CALLS)]
        sizes, symbolic = (
            (sizes, random.choice([True, None])) if symbolic else (sizes[:1] * CALLS, None)
        )
        rows = {name: random.choice(ARGUMENTS) for name in ("s0", "s1")}
        passed = tuple((name, tuple(random.choices(row, k=CALLS))) for name, row in rows.items())
    options = {"threads": random.choice([1, 3]), "machine": random.choice(MACHINES)}
    return Case(
        inputs, tuple(sizes), numerics=numerics, symbolic=symbolic, passed=passed, **options
    )


def _drawn(random, theme):
    case, errors = _start(random, theme), 0
    if theme is ARRAYS:
        themes = [ARRAYS] * random.randint(2, 10)
    else:  # Short, since one statement that is left to Python may take the others with it.
        others = [THEMES[name] for name in USUAL if name in THEMES]
        themes = [theme] * random.randint(1, 2) + random.choices(others, k=random.randint(0, 1))
        themes += [ARRAYS] * random.randint(0, 2)
        random.shuffle(themes)
    for each in themes:
        case, errors = _extended(random, case, errors, each)
    if theme is ERRORS and random.random() < 0.2:  # an error that tracing may find, after writes
        case, errors = _extended(random, case, errors, ERRORS, returning=0)
    made = [x for x in _variables(case, "vser") if x not in case.names]
    kept = [x for x in made if x[0] != "v" or x == made[-1] or random.random() < 0.5]
    words = set(re.findall(r"\w+", " ".join(case.statements)))
    case = replace(case, results=tuple(kept), passed=tuple(x for x in case.passed if x[0] in words))
    return _rounded(random, case, errors) if theme is ARRAYS and random.random() < 0.4 else case


def _ill_conditioned(random):
    exact = random.random() < 0.2
    formula, *operands = random.choice(
        conditioning.ELEMENTWISE if exact else conditioning.REORDERED
    )
    dtype, pairing = random.choice(list(conditioning.WIDER)), random.choice(conditioning.PAIRINGS)
    letters = "".join(x.partition("~")[0] for x in operands)
    # An axis that several operands have is likely to be summed over.
    (shared,) = random.choices(letters, [letters.count(x) ** 2 for x in letters])
    turn, inputs = random.randrange(len(pairing)), []
    for operand in operands:
        axes, _, close_to = operand.partition("~")
        condition = "normal"
        if not close_to and (shared in axes or len(pairing) > 2):
            condition, turn = pairing[turn % len(pairing)], turn + 1
        text = (
            f"conditioned(rng, [{', '.join(axes)}], {dtype!r}, {condition!r}, {axes.find(shared)})"
        )
        inputs.append(text + f" / 1024 + {close_to}" * bool(close_to))
    return Case(
        tuple(inputs),
        (tuple(random.sample(conditioning.SIZES, 3)),),
        (f"v = {formula}",),
        ("v",),
        numerics=random.choice(["safe"] * 7 + ["strict"]),
        symbolic=random.random() < 0.2,
        threads=random.choice([1, 3]),
        machine=random.choice(MACHINES),
        conditioning="elementwise" if exact else "reordered",
    )


def generate(seed, themes=USUAL):
    random = Random(seed)
    name = random.choice(themes)
    if name == "accuracy":
        return _ill_conditioned(random)
    while True:
        case = nest(random) if name == "nests" else _drawn(random, THEMES[name])
        with contextlib.suppress(Unusable):  # a repeated call may see what the first one stored
            if case.statements and list(plainly(case, *case.rounding[:1], repeats=2)):
                return case
