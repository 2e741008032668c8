"""Products of CSR and CSC matrices with dense arrays."""

import pytest
from scipy import sparse

import saturate
from tests.frontend.contract import alike, compiled, runs_in_python
from tests.frontend.plain import Traced
from tests.ops.scipy.comparing import assert_matches, native, numbers

KINDS = [sparse.csr_array, sparse.csc_array, sparse.csr_matrix, sparse.csc_matrix]


def matrix(kind=sparse.csr_array, shape=(7, 5), dtype="f8", seed=0):
    dense = numbers(*shape, dtype=dtype, seed=seed) * (numbers(*shape, seed=seed + 1) > 0.3)
    dense[2] = 0
    return kind(dense)


def products(a, x, y):
    return a @ x, a.T @ y, y.T @ a, x.T @ a.T, a.dot(x), a.shape


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("columns", [(), (1,), (3,)])
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "i2"), ("i4", "i4"), ("f4", "c16")])
def test_products(kind, columns, dtypes):
    x, y = (numbers(n, *columns, dtype=dtypes[1]) for n in (5, 7))
    native(products, matrix(kind, dtype=dtypes[0]), x, y, floor=1)


def test_a_star_is_a_product_only_for_matrices():
    native(lambda a, x: a * x, matrix(sparse.csr_matrix), numbers(5))
    with pytest.raises(saturate.UnsupportedError):
        Traced(lambda a, x: a * x)(matrix(), numbers(5))


def test_compiled_products_follow_the_matrix():
    a, x, y = matrix(), numbers(5), numbers(7, 2)
    fast = saturate.optimize(lambda x, y: (a @ x, a.T @ y), fallback=False)
    for change in range(4):
        alike(fast, x, y)
        a.data *= 2
        if change == 1:
            other = matrix(seed=5)
            a.data, a.indices, a.indptr = other.data, other.indices, other.indptr
    assert not runs_in_python(fast, x, y)


def test_matrices_of_changing_sizes():
    calls = [(matrix(shape=(n, n + 2)), numbers(n + 2)) for n in (8, 11, 14, 30)]
    fast = saturate.optimize(lambda a, x: a @ x, fallback=False)
    for a, x in calls:
        assert_matches(fast(a, x), a @ x, 1)
    assert fast.compilations <= 3
    with pytest.raises(ValueError, match="dimension mismatch"):
        saturate.optimize(lambda a, x: a @ x)(a, numbers(3))


def test_a_matrix_without_entries():
    a = sparse.csr_array((4, 4))
    compiled(lambda x: (a @ x, x @ a), numbers(4))


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("part", ["indices", "indptr"])
def test_a_corrupt_index_stops_the_program(kind, part):
    """Only the program is run: SciPy itself would read out of bounds."""
    a, x, traced = matrix(kind), numbers(5), Traced(lambda a, x: a @ x)
    traced(a, x)
    (call,) = traced.calls
    program = saturate.compiler.executable(call.program)
    assert_matches(call.run(program, call.match((a, x), {})), a @ x, 1)
    for wrong in -1, 2**30:
        getattr(a, part)[1] = wrong
        with pytest.raises(ValueError, match="out of bounds"):
            call.run(program, call.match((a, x), {}))


def test_a_returned_transpose_is_whole():
    a = matrix()
    assert (saturate.optimize(lambda a: a.T)(a).toarray() == a.toarray().T).all()
