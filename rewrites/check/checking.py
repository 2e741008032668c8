"""The property test of a rule: both sides through the interpreter, held to the rule's class."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturate.ir.errors import Error
from saturate.ir.expr import hint
from saturate.ir.program import Program
from saturate.rewrites.check.instances import Instance
from saturate.rewrites.facts import Facts
from saturate.rewrites.patterns import ANY, Pattern, Spread, flattened, needed_ops
from saturate.rewrites.rule import THRIFTY, Declined, Numerics, Rule

ULPS = 8  # "a few", for `rounds`; NumPy's own functions are not exact either
EPSILONS = 64  # "a small multiple", for the other inexact classes
ATTEMPTS = 10  # draws for each instance, since many do not satisfy the guard
PATIENCE = 3000  # draws before a left side is given up as never satisfying it
CHOICES = 48  # more than most instances take
FILLINGS = 4  # sets of data for each instance
PICKS = 251  # bytes of data; a prime, so that no two rows of an array repeat them alike


class UnsoundRule(Error):
    """A rule's sides differ, or nothing satisfies its guard."""


class _Case(NamedTuple):
    """An instance that satisfies the guard."""

    instance: Instance
    left: Program
    right: Program

    @property
    def size(self) -> tuple[int, int]:
        shapes = [v.type.shape for v in (*self.left.inputs, *self.left.outputs)]
        return sum(math.prod(map(hint, shape)) for shape in shapes), sum(map(len, shapes))


def _largest_term(left: Program, arrays: Sequence[np.ndarray], result: np.ndarray) -> np.ndarray:
    """For each element, the magnitude of the result or of a term that its last op adds."""
    last = next(op for op in left.ops if left.outputs[0] in op.results)
    if last.name not in ("add", "subtract"):
        return abs(result)
    return np.fmax(*map(abs, left.replace(outputs=last.operands).run(*arrays)))


def _on_magnitudes(left: Program, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The written formula on absolute values."""
    ops = (op.replace(name="add") if op.name == "subtract" else op for op in left.ops)
    total = _result(left.replace(ops=tuple(ops)), [np.asarray(abs(x), x.dtype) for x in arrays])
    return np.zeros(()) if isinstance(total, Exception) else abs(total)


def _within_perturbations(left: Program, arrays: Sequence[np.ndarray], want: Any, got: Any) -> bool:
    """A solver's error is what rounding its data would bring about, which is found by trial."""
    if not np.isfinite(want).all():
        return not np.isfinite(got).all()
    step, moved, chance = 2.0**-20, abs(want).max(), np.random.default_rng(0)
    for _ in range(4):
        near = [(x * (1 + step * chance.normal(size=x.shape))).astype(x.dtype) for x in arrays]
        if isinstance(other := _result(left, near), Exception) or not np.isfinite(other).all():
            return True
        moved = max(moved, abs(other - want).max() / step)
    return bool(abs(want - got).max() <= EPSILONS * np.finfo(want.dtype).eps * moved)


def _agree(rule: Rule, left: Program, arrays: Sequence[np.ndarray], want: Any, got: Any) -> bool:
    if want.dtype.kind not in "fc":
        return np.array_equal(want, got)
    if rule.numerics == Numerics.EXACT:
        summed = any(op.name == "contract" for op in left.ops)  # a zero's sign is up to its order
        return all(
            np.array_equal(a, b, equal_nan=True)
            and (summed or np.array_equal(np.signbit(a)[a == 0], np.signbit(b)[a == 0]))
            for a, b in ((want.real, got.real), (want.imag, got.imag))
        )
    info = np.finfo(want.dtype)
    if rule.numerics == Numerics.ROUNDS and not any(op.definition.routine for op in left.ops):
        # A result within rounding of the largest number may fall on either side of it.
        a, b = (np.where(abs(x) > info.max / 2, np.sign(x) * np.inf, x) for x in (want, got))
        near = abs(want - got) <= ULPS * info.eps * _largest_term(left, arrays, want) + info.tiny
        return bool(np.all(np.where(np.isfinite(a), near, (a == b) | (np.isnan(a) & np.isnan(b)))))
    if any(op.definition.routine or op.name == "solution" for op in left.ops):
        return _within_perturbations(left, arrays, want, got)
    if rule.checked and not np.isfinite(want).all():  # the self-check must notice
        return not np.isfinite(got).all() or not rule.stable
    scale = np.fmax(_on_magnitudes(left, arrays), abs(want))
    if rule.numerics == Numerics.REAL or any(op.name in ("sin", "cos") for op in left.ops):
        scale = np.fmax(scale, 1)
    return bool(
        np.all((abs(want - got) <= EPSILONS * info.eps * scale) | ~np.isfinite(scale + want))
    )


def _described(arguments: dict[str, Any], arrays: Sequence[np.ndarray]) -> str:
    data, lines = iter(arrays), []
    for name, x in arguments.items():
        text = repr(next(data)) if isinstance(x, Facts | Spread) else repr(x)
        lines.append(
            f"  {name} = {text}" + (f" at {x.map}" if isinstance(x, Spread) and x.map else "")
        )
    return "\n".join(lines)


def _brief(x: Any) -> str:
    if isinstance(x, Spread):
        return f"{_brief(x.array)} at {x.map}"
    if isinstance(x, Facts):
        return str(x.type) + ("" if x.band.is_full else f" in {x.band}")
    return repr(x)


def _sides(
    rule: Rule, left: Callable[..., Any], pattern: Pattern, arguments: dict[str, Any]
) -> tuple[Program, Program] | None:
    """Both sides, if a search could match these arguments and the guard holds."""
    try:
        written = rule.left_side(left, arguments)
    except (Error, TypeError, ValueError, IndexError):
        return None
    if len(ops := needed_ops(written)) > len(pattern.terms):  # a tree could be exponentially large
        return None
    names = [op.name for op, _ in flattened(ops, written.outputs[0])]
    wanted = [term.name for term in pattern.terms]
    if len(names) != len(wanted) or any(
        b not in (a, ANY) for a, b in zip(names, wanted, strict=True)
    ):
        return None
    token = THRIFTY.set(False)
    try:
        rewritten = rule.right_side(arguments, written.outputs[0].type)
    except Exception as error:
        given = ", ".join(f"{name} = {_brief(x)}" for name, x in arguments.items())
        raise UnsoundRule(f"rule {rule.name} failed on {given}: {error!r}") from error
    finally:
        THRIFTY.reset(token)
    return None if rewritten is None else (written, rewritten)


def _cases(rule: Rule, left: Callable[..., Any], wanted: int) -> list[_Case]:
    """`wanted` instances of one left side. If too few differ, some come again, for other data.

    Half of the draws vary an earlier success, which gets through narrow guards and probes their
    edges.
    """
    patterns = [pattern for source, pattern in rule.forms if source is left]
    chance, seen = random.Random(0), set()
    cases: list[_Case] = []
    successes: list[list[float]] = []
    for attempt in itertools.count():
        if len(cases) == wanted or attempt >= max(ATTEMPTS * wanted, 0 if cases else PATIENCE):
            break
        choices = [chance.random() for _ in range(CHOICES)]
        if successes and attempt % 2:
            pairs = zip(chance.choice(successes), choices, strict=True)
            choices = [new if chance.random() < 0.2 else old for old, new in pairs]
        pattern = patterns[int(choices[-1] * len(patterns))]
        try:
            instance = Instance(itertools.cycle(choices), rule, pattern)
        except Declined:
            continue
        arguments = instance.arguments()
        if (text := " ".join(map(_brief, arguments.values()))) not in seen:
            seen.add(text)
            if sides := _sides(rule, left, pattern, arguments):
                cases.append(_Case(instance, *sides))
                successes.append(choices)
    if not cases:
        raise UnsoundRule(f"rule {rule.name} was not tested: nothing satisfied its guard")
    return list(itertools.islice(itertools.cycle(cases), wanted))


def cases_of(rule: Rule, examples: int) -> list[_Case]:
    """This many instances of each left side, all of which the rule applies to."""
    with np.errstate(all="ignore"):
        return [case for left in rule.lefts for case in _cases(rule, left, examples)]


def _result(side: Program, arrays: Sequence[np.ndarray]) -> Any:
    try:
        return side.run(*arrays)
    except (Error, ArithmeticError, IndexError, TypeError, ValueError) as error:
        return error


def _compare(rule: Rule, case: _Case, picks: np.ndarray) -> bool:
    """Whether the left side has a value, which the right side must then keep."""
    arrays = case.instance.data(picks)
    with np.errstate(all="ignore"):
        want, got = _result(case.left, arrays), _result(case.right, arrays)
        # The self-check turns a result that is not finite into the left side's, or its error.
        refused = rule.checked and not isinstance(got, Exception) and not np.isfinite(got).all()
        unnoticed = rule.checked and isinstance(want, np.linalg.LinAlgError) and not refused
        if not unnoticed and (
            isinstance(want, Exception) or (refused and case.instance.may_refuse)
        ):
            return False
        same = not any(isinstance(x, Exception) for x in (want, got))
        same = same and (want.dtype, want.shape) == (got.dtype, got.shape)
        if same and _agree(rule, case.left, arrays, want, got):
            return True
    raise UnsoundRule(
        f"rule {rule.name} ({rule.equation}) breaks its class, {rule.numerics}: with\n"
        f"{_described(case.instance.arguments(), arrays)}\n"
        f"the left side is {want!r}\nand the right side is {got!r}"
    )


def check_rule(rule: Rule, examples: int = 100, *, shrink: bool = True) -> int:
    """Test each left side on this many instances that satisfy the guard. Returns how many in all.

    The instances vary in shape, dtype and attributes, Hypothesis fills their arrays, and both are
    the same on every run. An unsound rule raises `saturate.Error` with a counterexample: the
    smallest instance that failed, with its data shrunk.
    """
    try:
        import hypothesis
    except ImportError:
        raise Error("checking a rule needs Hypothesis: pip install hypothesis") from None
    if not isinstance(rule, Rule):
        raise Error(f"{rule!r} is not a rule: declare it with saturate.rule")
    if not isinstance(examples, int) or examples < 1:
        raise Error(f"a rule is checked on at least one example, not {examples!r}")
    cases = cases_of(rule, examples)
    suspects = list(enumerate(sorted(cases, key=lambda case: case.size)))
    compared: set[int] = set()

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=1 + max(FILLINGS, FILLINGS * examples // len(cases)),  # the first is all ones
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink],
    )
    @hypothesis.given(hypothesis.strategies.binary(min_size=PICKS, max_size=PICKS))
    def sides_agree(picks: bytes) -> None:
        for offset, case in suspects:
            try:
                if _compare(rule, case, np.roll(np.frombuffer(picks, np.uint8), 7 * offset)):
                    compared.add(offset)
            except UnsoundRule:
                suspects[:] = [(offset, case)]  # shrinking need not run the others
                raise

    sides_agree()
    if not compared:
        raise UnsoundRule(f"rule {rule.name} was not tested: its left side always raised")
    return len(compared)
