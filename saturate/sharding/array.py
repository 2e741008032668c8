"""`ShardedArray`: an array of which each rank holds a block."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from saturate.ir.builder import build
from saturate.ir.distributed.distribution import Layout, checked_placements
from saturate.ir.distributed.mesh import Mesh, Partial, Placements, Replicate, Shard, block, extents
from saturate.ir.program import Program
from saturate.ir.types import Type, as_dtype
from saturate.ir.value import Value
from saturate.sharding.job import job
from saturate.sharding.moving import Box, moved
from saturate.sharding.rank import Seat
from saturate.sharding.routes import routes_for
from saturate.sharding.saturation import every_step


@functools.lru_cache(maxsize=1 << 12)
def _signature(type: Type, mesh: Mesh, placements: Placements) -> tuple[Type, Mesh, Placements]:
    """One object for all that are equal, since a call's guards compare these by identity."""
    return type, mesh, placements


def _complete(placements: Placements) -> Placements:
    return tuple(Replicate() if isinstance(p, Partial) else p for p in placements)


def _unmasked(array: Any) -> np.ndarray:
    if np.ma.is_masked(array):
        raise TypeError("a sharded array cannot hold masked elements; pass array.filled(value)")
    return np.asarray(array)


def tiling(type: Type, mesh: Mesh, placements: Placements) -> dict[int, Box]:
    places = zip(mesh.process_ids, np.ndindex(mesh.shape), strict=True)
    return {rank: tuple(block(type.shape, mesh, placements, at)) for rank, at in places}


@functools.lru_cache(maxsize=1 << 8)
def _resharding(seat: Seat, type: Type, source: Placements, target: Placements) -> Program:
    partials = frozenset(p for p in (*source, *target) if isinstance(p, Partial))
    routes = routes_for(type, seat.mesh, every_step(len(type.shape), partials))
    states = [source, *(state for _, state in routes.path(source, target))]

    def follow(x: Value) -> Value:
        for before, after in itertools.pairwise(states):
            x = seat.resharded(x, type, before, after)
        return x

    return build(follow, seat.local(type, source))


def _agreed(action: str, type_of: Callable[[], Type], mesh: Mesh, placements: Any) -> Placements:
    """Check, with all ranks, what they ask for. Afterwards they can talk within the mesh."""

    def check() -> tuple[str, Placements]:
        found = checked_placements(placements, type := type_of(), mesh)
        job().check_fits(mesh)
        return f"{action} of {type} as {list(found)} on {mesh}", found

    found = job().world.together(check)
    job().connect(mesh)
    return found


class ShardedArray(NDArrayOperatorsMixin):
    """Make one with `distribute`, `from_local` or `from_function`, and compute with `optimize`.

    `local` is this rank's block, or None on a rank outside the mesh. Only an array that is
    replicated everywhere converts to a NumPy array or a number without `gather`.
    """

    __slots__ = ("_local", "_signature")
    __hash__ = object.__hash__

    def __init__(self, local: np.ndarray | None, type: Type, mesh: Mesh, placements: Placements):
        self._local, self._signature = local, _signature(type, mesh, placements)

    def __saturate_sharded__(self) -> tuple[Type, Mesh, Placements]:
        return self._signature

    def __saturate_placed__(self) -> object:
        """The signature without the shape."""
        return _signature(Type(self.dtype, ()), self.mesh, self.placements)

    def __saturate_layout__(self) -> Layout:
        """How a program's text says where a parameter lies."""
        return Layout(self.dims_mapping, tuple(self.partial_status.items()), self.mesh)

    def __saturate_outline__(self) -> np.ndarray | None:
        """An array of this shape that takes no memory, for a guard to read the sizes from."""
        known = all(isinstance(n, int) for n in self.shape)
        return np.broadcast_to(False, self.shape) if known else None

    local = property(lambda self: self._local)
    mesh = property(lambda self: self._signature[1])
    placements = property(lambda self: self._signature[2])
    dtype = property(lambda self: self._signature[0].dtype)
    shape = property(lambda self: self._signature[0].shape)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    @property
    def dims_mapping(self) -> tuple[int, ...]:
        """For each axis, the mesh dimension that splits it, or -1."""
        return Layout.of(self.placements, self.ndim).dims_mapping

    @property
    def partial_status(self) -> dict[int, str]:
        """The reduction that is pending on each mesh dimension that has one."""
        return dict(Layout.of(self.placements, self.ndim).partial)

    @classmethod
    def from_function(
        cls, shape: Any, dtype: Any, mesh: Mesh, placements: Any, make: Callable[..., Any]
    ) -> ShardedArray:
        """The array whose block at a tuple of slices is `make(slices)`. Every rank must call."""

        @functools.cache
        def type() -> Type:
            sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
            if min(sizes, default=0) < 0:
                raise ValueError(f"the shape {sizes} has a negative size")
            return Type(as_dtype(dtype), sizes)

        found = _agreed("an array", type, mesh, placements)

        def fill() -> tuple[str, np.ndarray | None]:
            if (spans := tiling(type(), mesh, found).get(job().rank)) is None:
                return "a block", None
            made = _unmasked(make(tuple(itertools.starmap(slice, spans))))
            local = np.array(made, type().dtype, order="C")
            if local.shape != extents(spans):
                raise ValueError(f"the block has the shape {local.shape}, not {extents(spans)}")
            return "a block", local

        return cls(job().world.together(fill), type(), mesh, _complete(found)).within(found)

    @classmethod
    def from_local(cls, block: Any, mesh: Mesh, placements: Any) -> ShardedArray:
        """The array that the ranks' blocks make up. Every rank must call.

        Ranks outside the mesh pass None. Blocks may be cut anywhere along a sharded axis. If they
        are cut as `np.array_split` cuts, nothing is moved and the array uses the block's memory.
        """

        def describe() -> tuple[str, np.ndarray | None]:
            if isinstance(mesh, Mesh) and job().rank not in mesh.process_ids:
                return "blocks to join", None
            if block is None:
                raise TypeError(f"rank {job().rank} is in the mesh, so its block cannot be None")
            local = _unmasked(block)
            return "blocks to join", np.require(local, as_dtype(local.dtype), ["C", "A"])

        local = job().world.together(describe)
        types = job().world.share(None if local is None else Type(local.dtype, local.shape))
        some = next(filter(None, types), Type(np.dtype(float), ()))
        found = _agreed("blocks like one", lambda: some, mesh, placements)
        type, held = _joined(types, mesh, found)
        if held != (wanted := tiling(type, mesh, found)):
            partial = [dim for dim, p in enumerate(found) if isinstance(p, Partial)]
            layers = (_layer(boxes, mesh, partial) for boxes in (held, wanted))
            local = moved(local, type.dtype, *layers)
        return cls(local, type, mesh, found)

    def within(self, target: Placements) -> ShardedArray:
        """In other placements on its own mesh, which the ranks have agreed on already."""
        type, mesh, source = self._signature
        local = self._local
        if local is not None and source != target:
            seat = Seat(mesh, mesh.coordinates(job().rank))  # type: ignore[arg-type]
            local = _resharding(seat, type, source, target).run(local)
        return ShardedArray(local, type, mesh, target)

    def _learn_sizes(self) -> None:
        """Tell the ranks outside the mesh the sizes that depended on data. Every rank must call."""
        type, mesh, placements = self._signature
        if mesh.size < len((world := job().world).ranks):
            world.agree(f"a reshard from {mesh}")
            types = world.share(None if self._local is None else type)
            if not all(isinstance(n, int) for n in type.shape):
                self._signature = _signature(types[mesh.process_ids[0]], mesh, placements)

    def reshard(self, placements: Any, mesh: Mesh | None = None) -> ShardedArray:
        """A copy in other placements, and perhaps on another mesh. Every rank must call."""
        self._learn_sizes()
        type, own, source = self._signature
        mesh = own if mesh is None else mesh
        target = _agreed(f"a reshard from {list(source)} on {own}", lambda: type, mesh, placements)
        if mesh == own and source != target:
            return self.within(target)
        if mesh == own:
            return self.copy()
        tilings = tiling(type, own, source), tiling(type, mesh, target)
        local = moved(self.within(_complete(source)).local, type.dtype, *tilings)
        return ShardedArray(local, type, mesh, _complete(target)).within(target)

    def copy(self) -> ShardedArray:
        return ShardedArray(None if self._local is None else self._local.copy(), *self._signature)

    def __saturate_assign__(self, value: Any) -> None:
        """Overwrite the elements with those of any array of this shape. Every rank must call."""
        new = distribute(value, self.mesh, self.placements).local
        if self._local is not None:
            self._local[...] = new

    def gather(self) -> np.ndarray:
        """The whole array, on every rank of the job. Every rank must call."""
        everyone = len(job().world.ranks)
        mesh = self.mesh if self.mesh.size == everyone else Mesh(everyone)
        return self.reshard([Replicate()] * mesh.ndim, mesh).local

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self._local is None or set(self.placements) != {Replicate()}:
            raise TypeError(
                f"this rank does not hold all of {self!r}: pass it to an optimized function,"
                " or call gather() on every rank"
            )
        return np.array(self._local, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, ShardedArray) for x in kwargs.get("out", ())):
            raise TypeError("a sharded array is written only by an optimized function")
        plain = (np.asarray(x) if isinstance(x, ShardedArray) else x for x in args)
        return getattr(ufunc, method)(*plain, **kwargs)

    def item(self) -> Any:
        return np.asarray(self).item()

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __str__(self) -> str:
        whole = self._local is not None and set(self.placements) == {Replicate()}
        return str(self._local) if whole and not self.shape else repr(self)

    def __repr__(self) -> str:
        return f"ShardedArray({self._signature[0]}, {self.mesh}, {list(self.placements)})"


def _joined(
    types: Sequence[Any], mesh: Mesh, placements: Placements
) -> tuple[Type, dict[int, Box]]:
    """The type of the array that blocks of these types make up, and where each rank's lies."""
    first = types[mesh.process_ids[0]]
    cuts = {
        p.axis: (
            dim,
            [
                0,
                *itertools.accumulate(
                    math.prod(types[mesh.rank_at(at)].shape[p.axis : p.axis + 1])
                    for at in mesh.around((0,) * mesh.ndim, [dim])
                ),
            ],
        )
        for dim, p in enumerate(placements)
        if isinstance(p, Shard)
    }
    held = {}
    for rank, at in zip(mesh.process_ids, np.ndindex(mesh.shape), strict=True):
        box = [(0, n) for n in first.shape]
        for axis, (dim, ends) in cuts.items():
            box[axis] = ends[at[dim]], ends[at[dim] + 1]
        if types[rank] != (wanted := Type(first.dtype, extents(box))):
            raise ValueError(
                f"the ranks differ: as {list(placements)}, rank {rank} must have a block {wanted}"
                f" to fit the others, but it has {types[rank]}"
            )
        held[rank] = tuple(box)
    shape = (cuts[axis][1][-1] if axis in cuts else n for axis, n in enumerate(first.shape))
    return Type(first.dtype, tuple(shape)), held


def _layer(boxes: dict[int, Box], mesh: Mesh, partial: Sequence[int]) -> dict[int, Box]:
    """The ranks of a tiling that hold the same term of a partial array as this one."""
    at = mesh.coordinates(job().rank)
    others = [dim for dim in range(mesh.ndim) if dim not in partial]
    ranks = map(mesh.rank_at, mesh.around(at, others)) if at else ()
    return {rank: boxes[rank] for rank in ranks}


def distribute(array: Any, mesh: Mesh, placements: Any) -> ShardedArray:
    """Split an array that every rank has. Each copies only its block, also from a memory map."""
    if isinstance(array, ShardedArray):
        return array.reshard(placements, mesh)
    whole = job().world.together(lambda: ("an array to distribute", np.asanyarray(array)))
    return ShardedArray.from_function(
        whole.shape, whole.dtype, mesh, placements, lambda slices: whole[slices]
    )
