"""Each rule on loops, on generated nests: its right side does what the loop does."""

import functools
import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import saturate
from saturate.ir.errors import Error
from saturate.ir.index import IndexMap
from saturate.ir.passes.proof import facts_of
from saturate.ir.passes.verifier import check_well_formed
from saturate.ir.program import Attrs, Op
from saturate.rewrites.loops.registry import LOOP_RULES
from saturate.rewrites.loops.rule import Setting
from saturate.rewrites.loops.tiling import steps_by_bands
from saturate.rewrites.rule import THRIFTY, Declined
from saturate.search.egraphs.loading import namer
from tests.campaign import nests
from tests.campaign.cases import Case

NESTS = 60  # drawn once, for all the rules
WRITTEN = [
    "for i in range(n):\n    s += x2[i]\n    v[i] = s",
    "for i in range(n):\n    w = np.sort(x2)[1] - w * x2[i] % 3",
    "for i in range(n):\n    v[i] += np.linalg.det(np.eye(2) * x3[0]) * v[i - 1] % 3",
    "for i in range(n - 4):\n    v[i] += v[i + x3[1]]",
    "for i in range(n - 1, x3[0] - 1, -1):\n    v[i] = max(v[i], v[i - x3[0]] + 1)",
    "for i in range(3):\n    a = a @ x1[: m + 2]",
    "for i in range(5):\n    a = a @ x0[: m + 2].T",
    *[nests.Writer(random.Random(seed)).table() for seed in range(4)],
]


def replaced(program, op, right):
    """The program with the ops of `right` in place of one of its own."""
    given = dict(zip(right.inputs, op.operands, strict=True))
    ops = [x.replace(operands=tuple(given.get(v, v) for v in x.operands)) for x in right.ops]
    for result, output in zip(op.results, right.outputs, strict=True):
        identity = IndexMap.identity(result.type.shape)
        ops.append(Op("view", (given.get(output, output),), (result,), Attrs({"map": identity})))
    at = program.ops.index(op)
    return program.replace(ops=(*program.ops[:at], *ops, *program.ops[at + 1 :]))


def rewritings(program, rules=LOOP_RULES):
    """Each rule that applies to a loop of the program, with what it makes of the program."""
    setting, names = Setting(facts_of(program.assumptions), LOOP_RULES, 16), namer(program)
    known = {op.result: op.attrs["value"] for op in program.ops if op.name == "constant"}
    for op in program.ops:
        for rule in (rule for rule in rules if rule.left == op.name):
            scalars = [None if var.type.shape else known.get(var) for var in op.operands]
            own = setting._replace(may_check=rule.checked)
            try:
                new = replaced(program, op, rule.right_side(op, scalars, own, names))
            except Declined:
                continue
            yield rule, new
            if rule.left == "loop":
                yield from rewritings(new, [rule for rule in rules if rule.left == "each"])


@functools.cache
def instances():
    found, token = {rule: [] for rule in LOOP_RULES}, THRIFTY.set(False)
    for seed in range(NESTS + len(WRITTEN)):
        case = nests.nest(random.Random(seed))
        if seed >= NESTS:
            case = Case(case.inputs, (), (*nests.PREAMBLE, WRITTEN[seed - NESTS]), case.results)
        n, m = (19, 12) if seed >= NESTS else (11, 11)
        types = [f"f64[{n},{m}]", f"f64[{n},{m}]", f"f64[{n}]", f"i64[{n}]"]
        try:
            program = saturate.trace(case.module()["program"], *types)
        except (Error, IndexError):
            continue
        for rule, new in rewritings(program):
            found[rule].append((case, program, new))
    THRIFTY.reset(token)
    return found


def outcome(program, arrays):
    arrays = [x.copy() for x in arrays]
    try:
        return [*program.run(*arrays), *arrays]
    except (Error, ArithmeticError, AssertionError, IndexError, ValueError):
        return None


def test_each_rule_keeps_the_results_the_writes_and_the_failures():
    for rule, found in instances().items():
        assert len(found) >= 2 or rule is steps_by_bands, rule.name  # which has a test of its own
        for _, _, new in found:
            check_well_formed(new, derived=True)

    @settings(max_examples=3)
    @given(st.integers(0, 2**32))
    def agree(seed):
        rng = np.random.default_rng(seed)
        for rule, found in instances().items():
            for case, program, new in found[:12]:
                arrays = [
                    rng.integers(-3, 3, v.type.shape).astype(v.type.dtype) for v in program.inputs
                ]
                want, got = outcome(program, arrays), outcome(new, arrays)
                np.testing.assert_equal(got, want, f"{rule.name}\n{case.source()}")

    agree()


SWEEPS = [
    "u[1:-1] = (u[2:] + u[:-2]) % 7 + f[1:-1]",
    "v[1:-1, 1:] = u[2:, 1:] - u[:-2, :-1] * v[1:-1, 1:] % 5",
    "u[2:] += v[:-2] % 3",
    "u[0], u[-1] = u[1], u[-2] + 1",
    "v[-1] = w",
    "u, v = v + w, u",
    "u = np.pad(u, ((1, 1), (0, 0)))[2:] + v",
]
NO_STENCILS = [
    "u[0] = u[-2]",
    "u -= u[1]",
    "v += u[::-1]",
    "u += v.sum(0)",
    "u[:, 0] += np.arange(130)",
]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(SWEEPS), min_size=1, max_size=3),
    st.sampled_from([None] * 12 + NO_STENCILS),
    st.integers(9, 12),
)
def test_steps_by_bands_keep_the_result_of_a_stencil_and_decline_the_rest(lines, other, steps):
    lines = [*lines, SWEEPS[0], *[other] * bool(other)]
    loop = "\n    ".join([f"for _ in range({steps}):", *lines])
    statements = "u, v, f, w = x0 + 0, x1 + 0, x2, x3", loop
    module = Case(("",) * 4, (), statements, ("u", "v")).module()
    rng = np.random.default_rng(steps)
    arrays = [rng.integers(0, 9, shape) for shape in ((130, 3),) * 3 + ((3,),)]
    token = THRIFTY.set(False)
    try:
        found = list(rewritings(saturate.trace(module["program"], *arrays), [steps_by_bands]))
    finally:
        THRIFTY.reset(token)
    assert not (found and other) and (found or other or len(lines) > 2)
    for _, new in found:
        check_well_formed(new, derived=True)
        np.testing.assert_equal(new.run(*arrays), module["program"](*arrays))
