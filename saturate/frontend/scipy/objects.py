"""Distributions and sparse matrices.

They are read through proxies like any object, so their attributes are guarded. Only their methods
are replaced.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.calls.guards import Equal, OfType
from saturate.calls.trees import map_leaves
from saturate.frontend.arrays import views
from saturate.frontend.control.cases import cased
from saturate.frontend.scipy import routines
from saturate.frontend.state import convert, purity
from saturate.frontend.state.convert import Replacement, real
from saturate.frontend.state.memory import REGION
from saturate.frontend.state.proxies import Proxy, fields, remade, subject
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array, as_size
from saturate.ir.builder import Builder
from saturate.ir.errors import UnsupportedError
from saturate.ir.program import symbols_in
from saturate.ir.value import Value
from saturate.ops.scipy import repacking, sparse, stats
from saturate.ops.scipy.catalog import DISTRIBUTION_METHODS

_TRANSPOSES = {f"cs{a}_{b}": f"cs{c}_{b}" for a, c in ("rc", "cr") for b in ("array", "matrix")}
_PARTS = "data", "indices", "indptr"


class _UnfinishedSciPyObject:
    """Held by an object that traced code has made, which is too incomplete to be returned."""


def _made(kind: type, **attributes: Any) -> Proxy:
    return remade(kind, attributes | {"_unfinished": _UnfinishedSciPyObject()})


def _built(name: str, build: Callable[[], Any]) -> Any:
    try:
        with routines.on_values(name):
            return build()
    except UnsupportedError as error:
        raise refusal(error.cause) from error.__cause__


def _family(distribution: Any) -> str:
    """The name in `scipy.stats` of this distribution, or of the one that it is a copy of."""
    name = vars(distribution).get("name")
    public = vars(sys.modules["scipy.stats"]).get(name)
    if type(public) is not type(distribution) or any(
        repr(getattr(public, key)) != repr(getattr(distribution, key))
        for key in ("a", "b", "badvalue")
    ):
        raise refusal(f"the distribution {name!r} is not one of those in scipy.stats")
    return str(name)


def _distribution_method(method: str, this: Any, /, *args: Any, **kwargs: Any) -> Any:
    family = _family(recording().environment.original(this))
    return routines.call(f"stats.{family}.{method}", *args, **kwargs)


def _freeze(this: Any, /, *args: Any, **kwargs: Any) -> Proxy:
    distribution = recording().environment.original(this)
    family = _family(distribution)
    try:  # SciPy checks only that the parameters fit the signature
        kind = type(distribution.freeze(*[1] * len(args), **dict.fromkeys(kwargs, 1)))
    except Exception as error:
        raise refusal(f"scipy.stats.{family} does not take these arguments ({error})") from None
    return _made(kind, dist=this, args=args, kwds=kwargs)


def _frozen_method(method: str, this: Any, point: Any) -> Any:
    trace, read = recording(), subject(this).read
    if read is None:
        distribution = trace.environment.original(this.dist)
    else:  # each frozen object has its own copy, so the guards are on what that holds
        inner, distribution = trace.read("attribute", read, "dist")
        trace.guard(inner, OfType(type(distribution)))
        for key in "name", "a", "b", "badvalue":
            setting, value = trace.read("attribute", inner, key)
            trace.guard(setting, Equal(value))
    return routines.call(f"stats.{_family(distribution)}.{method}", point, *this.args, **this.kwds)


def _normal_method(method: str, this: Any, /, *args: Any, **kwargs: Any) -> Any:
    return routines.call(f"stats.multivariate_normal.{method}", *args, **kwargs)


def _freeze_normal(
    this: Any, /, mean: Any = None, cov: Any = 1, *args: Any, **kwargs: Any
) -> Proxy:
    if args or kwargs:
        raise refusal("scipy.stats.multivariate_normal compiles with only a mean and a covariance")
    given = map_leaves(routines.argument, (mean, cov))
    center, *rest = _built(
        "scipy.stats.multivariate_normal", lambda: stats.normal_parameters(*given)
    )
    shared = type(mean) is Array and mean.type == center.type  # SciPy does not copy it
    mean = mean if shared else convert.result(center)
    return _made(type(real(this)()), mean=mean, _whitening=tuple(map(convert.result, rest)))


def _frozen_normal_method(method: str, this: Any, x: Any) -> Any:
    name = f"scipy.stats.multivariate_normal.{method}"
    if subject(this).read is None:
        whitening = fields(this)["_whitening"]
    else:
        cov = this.cov_object
        if subject(cov).kind.__name__ != "CovViaPSD" or cov._rank != len(this.mean):
            raise refusal(f"{name} compiles for a covariance that is a positive definite array")
        whitening = cov._LP, cov._log_pdet
    values = map_leaves(routines.argument, (x, this.mean, *whitening))
    found = _built(name, lambda: stats.normal_log_density(*values))
    return convert.result(np.exp(found) if method == "pdf" else found)


def _format(this: Any) -> str:
    kind = subject(this).kind
    if kind.__name__ not in _TRANSPOSES or not kind.__module__.startswith("scipy.sparse"):
        raise refusal(f"a {kind.__name__} is not supported; convert it with .tocsr() beforehand")
    if len(this._shape) != 2:
        raise refusal("a sparse array with one axis is not supported")
    return kind.__name__


def _ahead_of_loops(*values: Value) -> Builder | None:
    """Where all these are known, if a loop lies between there and here."""
    owners, region, repeats = [x.builder for x in values], REGION.get(), False
    while region and region.builder not in owners:
        repeats, region = repeats or region.repeats, region.parent
    return (region.builder if region else recording().builder) if repeats else None


def _repacked(a: sparse.Compressed, indices: Array, indptr: Array) -> repacking.Repacked | None:
    trace, ahead = recording(), _ahead_of_loops(a.data, a.indices, a.indptr)
    reads = [x.origin for x in (indices, indptr) if x.origin and trace.inputs.is_given(x)]
    if ahead is None or len(reads) < 2 or a.indices.shape != a.data.shape:
        return None
    pattern = repacking.pattern_of(*(trace.seen[read] for read in reads))
    if pattern is None or not symbols_in(a.shape) <= ahead.root.argument_symbols:
        return None
    with ahead.active():
        return repacking.repacked(a, pattern)


def _product(reflected: bool, this: Any, other: Any) -> Array:
    name = _format(this)
    if type(other) is not Array or len(other.type.shape) not in (1, 2):
        raise refusal(f"a {name} compiles only in products with dense vectors and matrices")
    parts = [views.as_array(getattr(this, part)) for part in _PARTS]
    data, indices, indptr, x = (array.read() for array in (*parts, other))
    dtypes = data.dtype, x.dtype
    if np.result_type(*dtypes).kind == "b" or np.float16 in dtypes:
        raise refusal(f"a product of a {name} is not supported for {data.dtype} and {x.dtype}")
    if {indices.dtype.kind, indptr.dtype.kind} != {"i"} or data.ndim != 1:
        raise refusal(f"the arrays of this {name} do not have SciPy's types")
    rows, columns = map(as_size, this._shape)
    a = sparse.Compressed(data, indices, indptr, (rows, columns), name.startswith("csr"))

    def build(a: sparse.Compressed, x: Value) -> Value:
        packed = _repacked(a, *parts[1:])
        a, x = sparse.conformed(a, x)
        return sparse.product(a, x) if packed is None else repacking.product(a, packed, x)

    found = _built(
        f"a product with a {name}",
        lambda: build(a.transposed(), x.T).T if reflected else build(a, x),
    )
    order = tuple(range(found.ndim))
    return Array.new(found, order[::-1] if reflected else order)


def _transpose(this: Any, axes: Any = None, copy: Any = False) -> Proxy:
    kind = getattr(sys.modules["scipy.sparse"], _TRANSPOSES[_format(this)])
    if axes is not None or copy is not False:
        raise refusal("the transpose of a sparse matrix is not supported with arguments")
    return _made(kind, _shape=this._shape[::-1], **{part: getattr(this, part) for part in _PARTS})


def _shape(this: Any) -> Any:
    _format(this)
    return this._shape


# By the qualified names of SciPy's functions.
_METHODS: dict[str, Callable[..., Any]] = {
    **{
        f"{owner}.{method}": cased(functools.partial(substitute, method))
        for substitute, owners in (
            (_distribution_method, ("rv_continuous", "rv_discrete")),
            (_frozen_method, ("rv_frozen", "rv_continuous_frozen", "rv_discrete_frozen")),
        )
        for owner in owners
        for method in DISTRIBUTION_METHODS
    },
    **{
        f"multivariate_normal_{owner}.{method}": functools.partial(substitute, method)
        for owner, substitute in (("gen", _normal_method), ("frozen", _frozen_normal_method))
        for method in ("pdf", "logpdf")
    },
    "rv_generic.freeze": _freeze,
    **dict.fromkeys(
        ("_spbase.__matmul__", "_spbase.dot", "spmatrix.__mul__"),
        functools.partial(_product, False),
    ),
    **dict.fromkeys(
        ("_spbase.__rmatmul__", "spmatrix.__rmul__"), functools.partial(_product, True)
    ),
    **dict.fromkeys(("_spbase.T", "_csr_base.transpose", "_csc_base.transpose"), _transpose),
    **dict.fromkeys(("_spbase.shape", "spmatrix.get_shape"), _shape),
    "_spbase.ndim": lambda this: len(_shape(this)),
    "_data_matrix.dtype": lambda this: this.data.dtype,
}


def replacement(thing: Any) -> Replacement | None:
    """What the user's code gets for one of SciPy's functions or distributions, if we know it."""
    kind = type(thing)
    function = kind in (types.FunctionType, types.BuiltinFunctionType)
    module = purity.module_of(thing if function else kind)
    if not module.startswith(("scipy.", "uarray")):
        return None
    if function and thing.__qualname__ in _METHODS:
        return Replacement(thing, _METHODS[thing.__qualname__])
    if callable(thing) and (path := routines.path_of(thing)):
        return Replacement(thing, cased(functools.partial(routines.call, path)))
    if kind.__name__ == "multivariate_normal_gen":
        return Replacement(thing, lambda *args, **kw: _freeze_normal(thing, *args, **kw))
    if any(base.__name__ == "rv_generic" for base in kind.__mro__):
        made: Replacement = Replacement(thing, lambda *args, **kw: _freeze(made, *args, **kw))
        return made
    return None
