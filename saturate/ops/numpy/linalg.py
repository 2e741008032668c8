"""`np.linalg`: native norms and powers, and library calls for the factorizations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from saturate.ir import expr, primitives, scalar
from saturate.ir.builder import Builder, as_list, current
from saturate.ir.composite import composite
from saturate.ir.elementwise import broadcast, broadcast_shapes, may_match
from saturate.ir.errors import UnsupportedError
from saturate.ir.index import Shape
from saturate.ir.numbering import bind_once
from saturate.ir.value import Value
from saturate.ops.numpy.diagonals import eye
from saturate.ops.numpy.library import LibraryCall
from saturate.ops.numpy.moments import squared_magnitude
from saturate.ops.numpy.registry import NO_VALUE, array, as_axes, inexact, provides
from saturate.ops.numpy.shapes import expand_dims, moveaxis
from saturate.ops.numpy.sizes import conform, is_sequence, resized
from saturate.ops.numpy.slicing import narrow
from saturate.ops.numpy.warning import HEEDED, give_way_if
from saturate.ops.routines import decompositions
from saturate.ops.routines.gufuncs import lapack


def _call(name: str, shapes: Callable[..., Sequence[Shape]], raises: bool = True) -> LibraryCall:
    function, native = getattr(np.linalg, name), getattr(decompositions, name)
    return LibraryCall(f"linalg_{name}", function, shapes, raises=raises, native=native)


def _values(a: Shape) -> Shape:
    """The shape of a matrix's singular values or eigenvalues."""
    return (*a[:-2], expr.minimum(*a[-2:]))


def _svd_shapes(a: Shape, full_matrices: bool, compute_uv: bool, hermitian: bool) -> list[Shape]:
    (*batch, k), (m, n) = _values(a), a[-2:]
    u, vh = (*batch, m, m if full_matrices else k), (*batch, n if full_matrices else k, n)
    return [u, _values(a), vh] if compute_uv else [_values(a)]


def _qr_shapes(a: Shape, mode: str) -> list[Shape]:
    (*batch, k), (m, n) = _values(a), a[-2:]
    k = m if mode == "complete" else k
    return [(*batch, m, k), (*batch, k, n)][mode == "r" :]


def _solve_shapes(a: Shape, b: Shape) -> list[Shape]:
    return [a[:-1] if len(b) == 1 else b]


def _least_squares(a: np.ndarray, b: np.ndarray, rcond: float | None) -> tuple[Any, ...]:
    """`lstsq` with residuals of a fixed size, and then the size that NumPy gives them."""
    x, residuals, rank, values = np.linalg.lstsq(a, b, rcond)
    return x, np.resize(residuals, b.shape[1:] or 1), rank, values, residuals.size


_cholesky = _call("cholesky", lambda a, upper: [a])
_cond = _call("cond", lambda a, p: [a[:-2]])
_det = _call("det", lambda a: [a[:-2]], raises=False)
_eig = _call("eig", lambda a: [a[:-1], a])
_eigh = _call("eigh", lambda a, UPLO: [a[:-1], a])
_eigvals = _call("eigvals", lambda a: [a[:-1]])
_eigvalsh = _call("eigvalsh", lambda a, UPLO: [a[:-1]])
_inv = _call("inv", lambda a: [a])
_matrix_rank = _call("matrix_rank", lambda a, **options: [a[:-2]])
_pinv = _call("pinv", lambda a, **options: [(*a[:-2], a[-1], a[-2])])
_qr = _call("qr", _qr_shapes, raises=False)
_slogdet = _call("slogdet", lambda a: [a[:-2], a[:-2]], raises=False)
_solve = _call("solve", _solve_shapes)
_svd = _call("svd", _svd_shapes)
_lstsq = LibraryCall(
    "linalg_lstsq",
    _least_squares,
    lambda a, b, rcond: [(a[1], *b[1:]), b[1:] or (1,), (), _values(a), ()],
    raises=True,
    native=decompositions.least_squares,
)


def _square(a: Value) -> Value:
    problem = "Last 2 dimensions of the array must be square"
    if a.ndim < 2 or not may_match(*a.shape[-2:]):
        raise LinAlgError(problem)
    return conform(a, (*a.shape[:-1], a.shape[-2]), problem)


def _eigen(call: LibraryCall, a: Value, natively: Callable[[Value], Any]) -> Any:
    """NumPy's results for a real matrix are real if they can be, which compiled code assumes."""
    if (a := _square(a)).dtype.kind == "c":
        return call(a)
    if not HEEDED.get() or a.dtype == np.float16 or 0 in a.shape:
        raise UnsupportedError(
            "the dtype of a real matrix's eigenvalues depends on its data:"
            " make the matrix complex, or use eigh if it is symmetric"
        )
    found = as_list(natively(a))
    give_way_if(scalar.imag(found[0]) != 0, "some eigenvalues are complex")
    values, *vectors = (scalar.real(x).astype(inexact(a).dtype) for x in found)
    return type(np.linalg.eig([[1]]))(values, *vectors) if vectors else values


def flagged(function: Any, a: Value, *others: Any, upper: bool = False) -> tuple[Value, Value]:
    """Whether `cholesky`, `inv` or `solve` would raise for the data, and otherwise its result."""
    call = functools.partial(function, a, *others, **{"upper": True} if upper else {})
    with Builder(current()).active():  # only for its checks of the arguments, and its type
        like = call()
    name = {"cholesky": "cholesky_up" if upper else "cholesky_lo"}.get(function.__name__)
    arrays = [a, *(b if b.ndim > 1 else b[:, None] for b in map(array, others))]
    if len({x.shape[:-1] for x in arrays}) > 1 or a.shape[-1] != a.shape[-2] or 0 in like.shape:
        return array(False), call()
    wide = (x.astype(np.result_type(like.dtype, np.float64)) for x in arrays)
    found, failed = lapack(*wide, name=name or function.__name__, errors="flag")
    return failed.any(), found.astype(like.dtype).reshape(like.shape)


@provides(np.linalg.cholesky, library=True)
def cholesky(a: Value, *, upper: bool = False) -> Value:
    return _cholesky(_square(a), upper=upper)


@provides(np.linalg.cond, library=True)
def cond(x: Value, p: Any = None) -> Value:
    return _cond(x if p in (None, 2, -2) else _square(x), p=p)


@provides(np.linalg.det, library=True)
def det(a: Value) -> Value:
    return _det(_square(a))


@provides(np.linalg.slogdet, library=True)
def slogdet(a: Value) -> Any:
    return _slogdet(_square(a))


@provides(np.linalg.eig, library=True)
def eig(a: Value) -> Any:
    return _eigen(_eig, a, decompositions.eig)


@provides(np.linalg.eigvals, library=True)
def eigvals(a: Value) -> Value:
    return _eigen(_eigvals, a, decompositions.eigvals)


@provides(np.linalg.eigh, library=True)
def eigh(a: Value, UPLO: str = "L") -> Any:
    return _eigh(_square(a), UPLO=UPLO)


@provides(np.linalg.eigvalsh, library=True)
def eigvalsh(a: Value, UPLO: str = "L") -> Value:
    return _eigvalsh(_square(a), UPLO=UPLO)


@provides(np.linalg.inv, library=True)
def inv(a: Value) -> Value:
    return _inv(_square(a))


def _scalar(tolerance: Any) -> Any:
    if is_sequence(tolerance):
        raise UnsupportedError("a tolerance for each matrix is not supported")
    return tolerance


@provides(np.linalg.matrix_rank, library=True)
def matrix_rank(A: Value, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Value:
    if A.ndim < 2:
        raise UnsupportedError("the rank of a vector is not supported")
    a = _square(A) if hermitian else A
    return _matrix_rank(a, tol=_scalar(tol), hermitian=hermitian, rtol=_scalar(rtol))


@provides(np.linalg.pinv, library=True)
def pinv(a: Value, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NO_VALUE) -> Value:
    options = {} if rtol is NO_VALUE else {"rtol": _scalar(rtol)}
    return _pinv(
        _square(a) if hermitian else a, rcond=_scalar(rcond), hermitian=hermitian, **options
    )


@provides(np.linalg.qr, library=True)
def qr(a: Value, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise UnsupportedError("qr with mode='raw' is not supported")
    return _qr(a, mode=mode)


@provides(np.linalg.svd, library=True)
def svd(
    a: Value, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _square(a) if hermitian else a
    return _svd(a, full_matrices=full_matrices, compute_uv=compute_uv, hermitian=hermitian)


@provides(np.linalg.svdvals, library=True)
def svdvals(x: Value) -> Value:
    return svd(x, compute_uv=False)


@provides(np.linalg.solve, library=True)
def solve(a: Value, b: Value) -> Value:
    a, problem = _square(a), "solve: the sizes of the matrix and the right-hand side differ"
    b = conform(b, resized(b.shape, max(b.ndim - 2, 0), a.shape[-1]), problem)
    if b.ndim > 1:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return _solve(a, b)


@provides(np.linalg.lstsq, library=True)
def lstsq(a: Value, b: Value, rcond: float | None = None) -> tuple[Value, ...]:
    if a.ndim != 2 or b.ndim not in (1, 2) or not may_match(a.shape[0], b.shape[0]):
        raise LinAlgError("Incompatible dimensions")
    b = conform(b, (a.shape[0], *b.shape[1:]), "Incompatible dimensions")
    x, residuals, rank, values, size = _lstsq(a, b, rcond=rcond)
    return x, narrow(residuals, 0, 0, bind_once(size, 0, residuals.size, 1)), rank, values


@provides(np.linalg.matrix_power)
def matrix_power(a: Value, n: int) -> Value:
    a, n = _square(a), operator.index(n)
    if n <= 0:
        return (
            matrix_power(inv(a), -n) if n else broadcast(eye(a.shape[-1], dtype=a.dtype), a.shape)
        )
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@composite
def norm(x: Value, axis: Any = None) -> Value:
    """The Euclidean norm over the axes."""
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    total = primitives.reduce(squared_magnitude(wide), "add", as_axes(axis, x.ndim))
    return scalar.sqrt(total.astype(np.finfo(x.dtype).dtype))


def _of_vectors(x: Value, order: Any, over: tuple[int, ...]) -> Value:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order is None or (order := float(order)) == 2:
        return norm(x, over)
    size = abs(x)
    if math.isinf(order):
        return size.max(over, initial=0) if order > 0 else size.min(over)
    if order in (0, 1):
        return (size if order else (x != 0).astype(size.dtype)).sum(over)
    return (size**order).sum(over) ** (1 / order)


def _of_matrices(x: Value, order: Any, rows: int, columns: int) -> Value:
    if order in (None, "fro", "f"):
        return norm(x, (rows, columns))
    x = moveaxis(x, (rows, columns), (-2, -1))
    if order == "nuc":
        return svdvals(x).sum(-1)
    if order not in (1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sizes = svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
    return sizes.max(-1, initial=0) if order > 0 else sizes.min(-1)


@provides(np.linalg.norm)
def any_norm(x: Value, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    x, over = inexact(x), as_axes(axis, x.ndim)
    if len(over) == 1 or (axis is None and ord is None):
        result = _of_vectors(x, ord, over)
    elif len(over) == 2:
        result = _of_matrices(x, ord, *over)
    else:
        raise ValueError("Improper number of dimensions to norm.")
    return expand_dims(result, over if keepdims else ())


@provides(np.linalg.vector_norm)
def vector_norm(x: Value, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Value:
    over = as_axes(axis, x.ndim)
    return expand_dims(_of_vectors(inexact(x), ord, over), over if keepdims else ())


@provides(np.linalg.matrix_norm)
def matrix_norm(x: Value, *, keepdims: bool = False, ord: Any = "fro") -> Value:
    return any_norm(x, ord, (-2, -1), keepdims)


@provides(np.linalg.tensorinv, library=True)
def tensorinv(a: Value, ind: int = 2) -> Value:
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshape(expr.product(rows), expr.product(columns))).reshape(columns + rows)


@provides(np.linalg.tensorsolve, library=True)
def tensorsolve(a: Value, b: Value, axes: Any = None) -> Value:
    if axes is not None:
        a = moveaxis(a, axes, range(-len(axes), 0))
    rows, columns = a.shape[: b.ndim], a.shape[b.ndim :]
    return solve(a.reshape(expr.product(rows), expr.product(columns)), b.ravel()).reshape(columns)
