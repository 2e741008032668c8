"""The campaign notices each kind of fault, when a stand-in for `optimize` makes one."""

import functools
import types
from dataclasses import replace

import pytest

import saturate
from tests.campaign.cases import Case
from tests.campaign.checking import check
from tests.campaign.comparing import Mismatch
from tests.campaign.generator import generate
from tests.campaign.shrinking import shrunk

VECTOR = Case(("filled(rng, [n], 'float32')",), ((9, 1, 1),) * 2)


@pytest.fixture
def optimizing(monkeypatch):
    """Sets what `optimize` does to a function."""

    def install(change):
        def optimize(function, **options):
            changed = functools.partial(change(function))
            changed.compilations = 1
            return changed

        monkeypatch.setattr(saturate, "optimize", optimize)

    return install


def with_statement(case, statement):
    code = replace(case, statements=(statement,)).module()["program"].__code__
    return lambda function: types.FunctionType(code, function.__globals__)


@pytest.mark.parametrize(
    ("statement", "mistake", "message"),
    [
        ("e1 = x0 * 2", "e1 = x0 * 3", "e1 at .*value"),
        ("e1 = x0 * 2", "e1 = x0 * np.float64(2)", "type .*float64"),
        ("e1 = 0", "e1 = 0.0", "type float, not int"),
        ("e1 = x0.sum()", "e1 = np.array(x0.sum())", "type numpy.ndarray"),
        ("e1 = 2**70", "e1 = 2**70 + 1", "value"),
        ("e1 = 2**53", "e1 = 2**53 + 1", "value"),
        ("r1 = math.exp(1)", "r1 = math.exp(1 + 1e-14)", "value"),
        ("x0[1:] = x0[:-1]", "x0[:-1] = x0[1:]", "x0 afterwards"),
        ("assert x0.min() > 9", "pass", "not AssertionError"),
        ("pass", "raise OverflowError", "raised OverflowError"),
        ("raise ValueError('bad', 7)", "raise ValueError('bad, 7')", "exception arguments"),
        ("x0 += 1; x0[99]", "x0[99]", "x0 afterwards"),
        ("print(1)", "print(1); print(1)", "output"),
        ("log.info('a')", "pass", "output"),
        ("warnings.warn('odd', Notice)", "pass", "warnings"),
        ("generator.random()", "generator.random(2)", "generator afterwards"),
        ("np.random.randn()", "np.random.randn(2)", "random afterwards"),
        ("state.count += 1", "state.count = 1", "call 0 repeated, state afterwards"),
        ("history.append(x0 + 1)", "history.append(x0)", "history afterwards"),
    ],
)
def test_a_difference_is_noticed(optimizing, statement, mistake, message):
    results = (statement[:2],) * statement.startswith(("e1", "r1"))
    case = replace(VECTOR, statements=(statement,), results=results)
    optimizing(with_statement(case, statement))
    check(case)
    optimizing(with_statement(case, mistake))
    with pytest.raises(Mismatch, match=message):
        check(case)


def test_a_stale_read_is_noticed(optimizing):
    case = replace(VECTOR, statements=("e1 = body.mass",), results=("e1",))
    optimizing(with_statement(case, "e1 = 2.0"))
    check(case)
    with pytest.raises(Mismatch, match="call 1, e1"):
        check(replace(case, changes=((1, "body.mass = 3.0"),)))


def products(*conditions):
    shapes = ["[n, m], 'float32', {!r}, 1", "[m, k], 'float32', {!r}, 0", "[k], 'float32', {!r}"]
    inputs = [f"conditioned(rng, {x.format(y)})" for x, y in zip(shapes, conditions, strict=True)]
    statements = ("v = x0 @ x1 @ x2",)
    return Case(tuple(inputs), ((48, 64, 96),), statements, ("v",), conditioning="reordered")


def test_reordering_is_a_fault_only_where_it_loses_accuracy(optimizing):
    harmless, harmful = products(*["normal"] * 3), products("differences", "offset", "normal")
    optimizing(with_statement(harmless, "v = x0 @ (x1 @ x2)"))
    check(harmless)
    with pytest.raises(Mismatch, match="value"):
        check(harmful)


def test_a_result_may_be_nearer_the_truth_unless_it_is_elementwise(optimizing):
    case = replace(products("normal", "normal", "offset"), statements=("v = (x1 + x2) - x2",))
    optimizing(with_statement(case, "v = x1"))
    check(case)
    with pytest.raises(Mismatch, match="value"):
        check(replace(case, conditioning="elementwise"))


def test_a_result_may_be_nearer_the_truth_than_extended_precision_is(optimizing):
    inputs = "np.array([2.0**100, 1])", "np.array([2.0**100, 0])"
    case = Case(
        inputs, ((2, 2, 2),), ("v = x0.sum() - x1.sum()",), ("v",), conditioning="reordered"
    )
    optimizing(with_statement(case, "v = (x0 - x1).sum()"))
    check(case)


def test_a_call_that_python_makes_does_not_count_as_compiled(optimizing):
    case = replace(VECTOR, statements=("v1 = x0 * 2",), results=("v1",))
    assert check(case) == [True, True]
    optimizing(lambda function: function)
    assert check(case) == [False, False]


def test_a_failure_shrinks_to_a_script_that_shows_it(optimizing):
    statements = "v1 = x0 + gain", "v2 = x0 * 2", "x0[0] = v2[0] + 9", "v4 = v1 - 1"
    case = replace(VECTOR, statements=statements, results=("v4",), changes=((1, "gain = 3"),))
    optimizing(lambda function: lambda x0: function(x0.copy()))
    with pytest.raises(Mismatch) as caught:
        check(case)
    small, _ = shrunk(case, caught.value)
    assert small == replace(VECTOR, sizes=VECTOR.sizes[:1], statements=statements[1:3])
    with pytest.raises(Mismatch, match="x0 afterwards"):
        exec(small.repro(), {})


@pytest.mark.parametrize("theme", ["objects", "errors", "effects"])
def test_the_plain_function_agrees_with_itself(optimizing, theme):
    optimizing(lambda function: function)
    for seed in range(15):
        assert not any(check(generate(seed, (theme,))))
