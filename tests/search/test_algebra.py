"""The search finds the cheaper algorithm."""

import functools
import operator

import numpy as np
import pytest

import saturate
from tests.search.searching import assert_close, best, normal, products, rewritten, rules


def fewest_products(sizes):
    """The textbook's dynamic programme for a chain of matrices."""

    @functools.cache
    def cost(i, j):
        splits = (cost(i, k) + cost(k, j) + sizes[i] * sizes[k] * sizes[j] for k in range(i + 1, j))
        return min(splits, default=0)

    return cost(0, len(sizes) - 1)


def chain(*matrices):
    return functools.reduce(operator.matmul, matrices)


@pytest.mark.parametrize(("length", "seed"), [(4, 0), (8, 1), (16, 2), (16, 3)])
def test_a_chain_is_put_in_its_best_order(length, seed):
    sizes = np.random.default_rng(seed).integers(300, 4000, length + 1).tolist()
    found = rewritten(chain, *(f"f64[{m},{n}]" for m, n in zip(sizes, sizes[1:], strict=False)))
    assert found.stop_reason == "saturated"
    # The search also prices memory traffic, which may settle a near tie the other way.
    assert products(found.candidates[0]) <= 1.01 * fewest_products(sizes)


def test_a_reordered_chain_of_sixteen_is_right():
    sizes = [90, 80, 3, 70, 95, 60, 85, 2, 75, 90, 64, 99, 4, 80, 70, 90, 5]
    args = normal(*zip(sizes, sizes[1:], strict=False))
    program = best(chain, *args)
    assert "reassociate" in rules(program)
    assert_close(program.run(*args), chain(*args))


N = 256
MATRIX, VECTOR, TALL, WIDE = (N, N), (N,), (N, 2), (2, N)
# A formula, its arguments' shapes, and the most multiplications that it should take.
FORMULAS = {
    "chain and vector": (lambda a, b, v: a @ b @ v, [MATRIX, MATRIX, VECTOR], 2 * N**2),
    "transposed product": (lambda a, b, v: (a @ b).T @ v, [MATRIX, MATRIX, VECTOR], 2 * N**2),
    "trace": (lambda a, b: np.trace(a @ b), [MATRIX, MATRIX], N**2),
    "diagonal": (lambda a, b: np.diagonal(a @ b), [MATRIX, MATRIX], N**2),
    "row": (lambda a, b: (a @ b)[-1], [MATRIX, MATRIX], N**2),
    "block of a map": (lambda a, b: np.tanh(a @ b + 1)[:2, 3:5], [MATRIX, MATRIX], 4 * N),
    "column sums": (lambda a, b: (a @ b).sum(0), [MATRIX, MATRIX], N**2),
    "total": (lambda a, b: (a @ b).sum(), [MATRIX, MATRIX], N),
    "scaled product": (lambda a, b, v: (3 * (a @ b)) @ v, [MATRIX, MATRIX, VECTOR], 2 * N**2 + N),
    "broadcast product": (
        lambda a, b, v: (a[:, :, None] * b).sum(1) @ v,
        [MATRIX, MATRIX, VECTOR],
        2 * N**2,
    ),
    "identity": (lambda a: np.eye(N) @ a, [MATRIX], N**2),
    "diagonal matrix": (lambda d, a: np.diag(d) @ a, [VECTOR, MATRIX], N**2),
    "outer product": (lambda u, v, w: np.outer(u, v) @ w, [VECTOR] * 3, 2 * N),
    "Kronecker": (lambda a, b, v: np.kron(a, b) @ v, [(32, 32), (32, 32), (1024,)], 2 * 32**3),
    "low rank": (lambda w, u, v, x: (w + u @ v) @ x, [MATRIX, TALL, WIDE, VECTOR], N**2 + 4 * N),
    "reflection": (
        lambda u, a: (np.eye(N) - 2 * np.outer(u, u)) @ a,
        [VECTOR, MATRIX],
        4 * N**2 + N,
    ),
    "common factor": (lambda a, b, c: a @ b + a @ c, [MATRIX] * 3, N**3),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_textbook_formula_takes_an_experts_work(name):
    fn, shapes, most = FORMULAS[name]
    args = normal(*shapes)
    program = best(fn, *args)
    assert products(program) <= most
    assert_close(program.run(*args), fn(*args))


@pytest.mark.parametrize("name", ["identity", "diagonal matrix", "outer product", "Kronecker"])
def test_a_structured_matrix_is_not_built_by_compiled_code(name):
    fn, shapes, _ = FORMULAS[name]
    args = normal(*shapes)
    fast = saturate.optimize(fn, fallback=False, cache=False)
    want = fn(*args)
    assert_close(fast(*args), want)
    traffic = sum(x.nbytes for x in (*args, want))
    assert fast.explain(*args).to_dict()["after"]["bytes"] < 2 * traffic + 8 * N**2 // 2


def test_a_product_that_is_needed_anyway_is_not_computed_a_second_way():
    program = best(lambda a, b: (a @ b, (a @ b).sum(0)), "f64[256,256]", "f64[256,256]")
    assert products(program) == 256**3


def normalized_layers(x, *weights):
    for w in weights:
        x = x + x @ w
        x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True))
    return x


def test_the_e_graph_of_a_residual_network_grows_with_its_depth_alone():
    short, long = (
        rewritten(normalized_layers, "f32[64,96]", *["f32[96,96]"] * depth) for depth in (3, 12)
    )
    assert long.stop_reason == "saturated"
    assert long.enodes <= 4.5 * short.enodes and long.iterations <= short.iterations + 1


def test_a_batch_of_one_swells_the_e_graph_no_more_than_a_larger_one():
    def layers(x, w):
        for _ in range(4):
            x = np.maximum((x.transpose(0, 2, 3, 1) @ w).transpose(0, 3, 1, 2) + 1, 0)
        return x

    one, two = (rewritten(layers, f"f32[{n},16,8,8]", "f32[16,16]").enodes for n in (1, 2))
    assert one <= two


def test_reductions_that_share_slices_of_a_transpose_move_to_its_stored_order_together():
    def spread(x):
        ratios = x.T[1:] / x.T[:-1]
        return ratios.mean(axis=0) + ratios.std(axis=0)

    x = np.random.default_rng(0).uniform(1, 2, (200, 301))
    program = best(spread, x)
    quotients = [op.result.type.shape for op in program.ops if op.name == "divide"]
    assert [shape for shape in quotients if len(shape) == 2] == [(200, 300)]
    assert_close(program.run(x), spread(x))
