"""The property test of a rule: both sides through the interpreter, held to the rule's class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir.errors import Error
from saturate.ir.program import Program
from saturate.rewrites.facts import Facts
from saturate.rewrites.patterns import ANY, Pattern, Spread, flattened
from saturate.rewrites.rule import THRIFTY, Numerics, Rule

ULPS = 8  # "a few", for `rounds`; NumPy's own functions are not exact either
EPSILONS = 64  # "a small multiple", for the other inexact classes
ATTEMPTS = 30  # draws for each example, since most do not satisfy a narrow guard


class UnsoundRule(Error):
    """A rule's sides differ, or nothing satisfies its guard."""


def _largest_term(left: Program, arrays: Sequence[np.ndarray], result: np.ndarray) -> np.ndarray:
    """For each element, the magnitude of the result or of a term that its last op adds."""
    last = next(op for op in left.ops if left.outputs[0] in op.results)
    if last.name not in ("add", "subtract"):
        return abs(result)
    return np.fmax(*map(abs, left.replace(outputs=last.operands).run(*arrays)))


def _on_magnitudes(left: Program, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The written formula on absolute values."""
    ops = (op.replace(name="add") if op.name == "subtract" else op for op in left.ops)
    return abs(left.replace(ops=tuple(ops)).run(*map(abs, arrays)))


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
    if rule.numerics == Numerics.ROUNDS or rule.only_summed:
        # A result within rounding of the largest number may fall on either side of it.
        a, b = (np.where(abs(x) > info.max / 2, np.sign(x) * np.inf, x) for x in (want, got))
        near = abs(want - got) <= ULPS * info.eps * _largest_term(left, arrays, want) + info.tiny
        return bool(np.all(np.where(np.isfinite(a), near, (a == b) | (np.isnan(a) & np.isnan(b)))))
    scale = np.fmax(_on_magnitudes(left, arrays), abs(want))
    if rule.numerics == Numerics.REAL:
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


def _sides(
    rule: Rule, left: Callable[..., Any], pattern: Pattern, arguments: dict[str, Any]
) -> tuple[Program, Program] | None:
    """Both sides, if a search could match these arguments and the guard holds."""
    try:
        written = rule.left_side(left, arguments)
    except (Error, TypeError, ValueError, IndexError):
        return None
    names = [op.name for op, _ in flattened(written.ops, written.outputs[0])]
    wanted = [term.name for term in pattern.terms]
    if len(names) != len(wanted) or any(
        b not in (a, ANY) for a, b in zip(names, wanted, strict=True)
    ):
        return None
    token = THRIFTY.set(False)
    try:
        rewritten = rule.right_side(arguments, written.outputs[0].type)
    finally:
        THRIFTY.reset(token)
    return None if rewritten is None else (written, rewritten)


def check_rule(rule: Rule, examples: int = 100, *, shrink: bool = True) -> int:
    """Test a rule on about this many instances that satisfy its guard, and return their number.

    The instances vary in shape, dtype and attributes, and are the same on every run. An unsound
    rule raises `saturate.Error` with the smallest counterexample found.
    """
    try:
        import hypothesis
    except ImportError:
        raise Error("checking a rule needs Hypothesis: pip install 'saturate[check]'") from None
    from saturate.rewrites.instances import Instance

    if not isinstance(rule, Rule):
        raise Error(f"{rule!r} is not a rule: declare it with saturate.rule")
    forms, satisfied = rule.forms, 0

    class Enough(BaseException):
        """Ends the run, which Hypothesis does not take for a failure."""

    failed = False

    @hypothesis.settings(
        max_examples=examples * ATTEMPTS,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink],
    )
    @hypothesis.given(hypothesis.strategies.data())
    def sides_agree(data: Any) -> None:
        nonlocal satisfied, failed
        if satisfied >= examples and not failed:
            raise Enough
        left, pattern = data.draw(hypothesis.strategies.sampled_from(forms))
        instance = Instance(data.draw, rule, pattern)
        arguments = instance.arguments()
        was, failed = failed, True
        if (sides := _sides(rule, left, pattern, arguments)) is not None:
            satisfied += 1
            arrays = instance.data()
            with np.errstate(all="ignore"):
                want, got = (side.run(*arrays) for side in sides)
                same = (want.dtype, want.shape) == (got.dtype, got.shape)
                if not (same and _agree(rule, sides[0], arrays, want, got)):
                    raise UnsoundRule(
                        f"rule {rule.name} ({rule.equation}) is not {rule.numerics}: with\n"
                        f"{_described(arguments, arrays)}\n"
                        f"the left side is {want!r}\nand the right side is {got!r}"
                    )
        failed = was

    try:
        sides_agree()
    except Enough:
        pass
    except UnsoundRule:
        raise
    except Exception as error:
        if not isinstance(error, hypothesis.errors.Unsatisfiable):
            raise UnsoundRule(f"rule {rule.name} failed: {error!r}") from error
    if not satisfied:
        raise UnsoundRule(f"rule {rule.name} was not tested: nothing satisfied its guard")
    return satisfied
