"""The ops by which ranks communicate. Compiled code calls back to MPI for them, in order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from saturate.ir.distributed.mesh import span
from saturate.ir.primitives import COMBINERS
from saturate.ir.program import Definition, define
from saturate.ir.types import Type
from saturate.sharding.job import Group, as_bytes, job, mpi, portions

COLLECTIVES: list[str] = []


def _collective(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Declare an op on the group `ranks`, with results of `types`, that `fn` carries out."""

    def evaluate(*operands: np.ndarray, ranks: tuple[int, ...], types: Any, **attrs: Any) -> Any:
        dense = [np.require(x, requirements="C") for x in operands]
        return fn(job().group(ranks), types, *dense, **attrs)

    def infer(*operands: Type, types: tuple[Type, ...], **attrs: Any) -> list[Type]:
        return list(types)

    define(Definition(fn.__name__, infer, evaluate, may_fail=False, effect=True, host=True))
    COLLECTIVES.append(fn.__name__)
    return fn


@functools.cache
def _reduction(combine: str, dtype: np.dtype) -> tuple[Any, Any]:
    """An MPI datatype and op. MPI's own ops lack float16, and their maximum drops NaNs."""
    if combine == "add" and dtype in (np.float32, np.float64):
        return mpi().Datatype.fromcode(dtype.char), mpi().SUM
    datatype = mpi().BYTE.Create_contiguous(dtype.itemsize).Commit()
    _DTYPES[datatype.handle] = dtype
    return datatype, _numpy_op(combine)


_DTYPES: dict[int, np.dtype] = {}


@functools.cache
def _numpy_op(combine: str) -> Any:
    def apply(given: Any, total: Any, datatype: Any) -> None:
        x, y = (np.frombuffer(memory, _DTYPES[datatype.handle]) for memory in (given, total))
        with np.errstate(all="ignore"):
            COMBINERS[combine](x, y, out=y)

    return mpi().Op.Create(apply, commute=True)


def _lengths(n: int, group: Group) -> list[int]:
    parts = len(group.ranks)
    return [stop - start for start, stop in (span(n, parts, i) for i in range(parts))]


def _leading(x: np.ndarray, axis: int) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(x, axis, 0))


def _room(type: Type, axis: int) -> np.ndarray:
    """Memory for a result, with `axis` first."""
    shape: Any = type.shape
    return np.empty((shape[axis], *shape[:axis], *shape[axis + 1 :]), type.dtype)


def _counts(x: np.ndarray, group: Group) -> list[int]:
    """The elements in each rank's block of the first axis."""
    return [length * math.prod(x.shape[1:]) for length in _lengths(len(x), group)]


def _blocks(x: np.ndarray, group: Group) -> list[tuple[int, np.ndarray]]:
    """Each rank, and its block of the first axis."""
    ends = np.cumsum(_lengths(len(x), group))
    return list(zip(group.ranks, np.split(x, ends[:-1]), strict=True))


@_collective
def all_gather(group: Group, types: Any, x: np.ndarray, *, axis: int) -> np.ndarray:
    mine, whole = _leading(x, axis), _room(types[0], axis)
    if len(portions(whole)) > 1:
        group.exchange([(rank, mine) for rank in group.ranks], _blocks(whole, group))
        return np.moveaxis(whole, 0, axis)
    counts = [count * x.itemsize for count in _counts(whole, group)]
    group.wait([group.communicator.Iallgatherv(as_bytes(mine), [as_bytes(whole), counts])])
    return np.moveaxis(whole, 0, axis)


@_collective
def all_reduce(group: Group, types: Any, x: np.ndarray, *, combine: str) -> np.ndarray:
    (datatype, op), total = _reduction(combine, x.dtype), np.empty_like(x)
    for pair in zip(portions(x), portions(total), strict=True):
        buffers = ([as_bytes(array), datatype] for array in pair)
        group.wait([group.communicator.Iallreduce(*buffers, op)])
    return total


@_collective
def reduce_scatter(
    group: Group, types: Any, x: np.ndarray, *, combine: str, axis: int
) -> np.ndarray:
    (datatype, op), whole, mine = (
        _reduction(combine, x.dtype),
        _leading(x, axis),
        _room(types[0], axis),
    )
    if len(portions(whole)) > 1:
        for root, (rank, block) in enumerate(_blocks(whole, group)):
            for at, part in enumerate(portions(block)):
                to = [as_bytes(portions(mine)[at]), datatype] if rank == group.job.rank else None
                group.wait([group.communicator.Ireduce([as_bytes(part), datatype], to, op, root)])
        return np.moveaxis(mine, 0, axis)
    buffers = ([as_bytes(array), datatype] for array in (whole, mine))
    group.wait([group.communicator.Ireduce_scatter(*buffers, _counts(whole, group), op)])
    return np.moveaxis(mine, 0, axis)


@_collective
def all_to_all(group: Group, types: Any, x: np.ndarray, *, join: int, split: int) -> np.ndarray:
    parts = np.array_split(np.moveaxis(x, join, 0), len(group.ranks), split + (split < join))
    sends = list(zip(group.ranks, map(np.ascontiguousarray, parts), strict=True))
    group.exchange(sends, _blocks(result := _room(types[0], join), group))
    return np.moveaxis(result, 0, join)


@_collective
def broadcast(group: Group, types: Any, x: np.ndarray) -> np.ndarray:
    """The first rank's value."""
    result = x.copy()
    group.wait([group.communicator.Ibcast(as_bytes(part), 0) for part in portions(result)])
    return result


@_collective
def halo_exchange(
    group: Group, types: Any, *pieces: np.ndarray, to: Any, sources: Any, later: Any = None
) -> list[np.ndarray]:
    """Send each piece to a rank, and receive one from each of `sources`.

    If their types are given as `later`, it only begins, and gives a ticket for `halo_wait`.
    """
    results = [np.empty(type.shape, type.dtype) for type in (types if later is None else later)]
    sends = [(rank, x if later is None else x.copy()) for rank, x in zip(to, pieces, strict=True)]
    receives = list(zip(sources, results, strict=True))
    if later is None:
        group.exchange(sends, receives)
        return results
    sent, received = group.post(sends, receives)
    group.operations += 1
    group.begun[group.operations] = [*received, *sent], results
    return [np.array(group.operations)]


@_collective
def halo_wait(group: Group, types: Any, ticket: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
    """The pieces of an exchange. It takes the array to compute meanwhile, so that comes first."""
    requests, results = group.begun.pop(int(ticket))
    group.finish(requests, int(ticket))
    return results
