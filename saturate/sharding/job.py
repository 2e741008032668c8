"""The MPI job: groups of its ranks, waiting for them, and agreeing with them.

Every wait watches for ranks that have ended, so a rank that leaves early stops the job with a
message where the others would otherwise wait for ever.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from saturate.ir.distributed.mesh import Mesh
from saturate.ir.errors import Error, user_source
from saturate.process.launcher import abort, abort_on_exception

T = TypeVar("T")

FAREWELL, DATA = 1, 2  # tags

# A wait that has lasted this long is for a rank that is busy, so it stops using its core.
MOST_BYTES = 1 << 30  # of one call, since Open MPI's counts have 32 bits
PATIENCE_SECONDS, NAP_SECONDS = 0.05, 2e-4


@functools.cache
def mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise Error(
            f"sharded arrays need mpi4py and an MPI library ({error});"
            " install them with: pip install mpi4py mpich"
        ) from None
    return MPI


class Group:
    """Some ranks and their communicator. All of them make the same calls, in the same order."""

    def __init__(self, job: Job, ranks: tuple[int, ...], communicator: Any) -> None:
        self.job, self.ranks, self.communicator = job, ranks, communicator
        self.operations = 0
        self.begun: dict[int, Any] = {}  # operations that are finished later, by their numbers

    def wait(self, requests: Sequence[Any], patient: bool = False) -> None:
        """Finish one operation of the group. A `patient` one moves little, so it can sleep."""
        self.operations += 1
        self.finish(requests, self.operations, patient)

    def wait_ahead(self, requests: Sequence[Any]) -> None:
        """Finish requests that only some ranks make, before the group's next operation."""
        self.finish(requests, self.operations + 1)

    def finish(self, requests: Sequence[Any], number: int, patient: bool = False) -> None:
        """Wait for requests, unless a rank has ended before the operation of this number."""
        pending, start = list(requests), time.monotonic()
        while not mpi().Request.Testall(pending):
            if time.monotonic() - start < PATIENCE_SECONDS:
                os.sched_yield()
                continue
            for rank, done in self.job.departed().items():
                if rank in self.ranks and done.get(self.ranks, 0) < number:
                    abort(f"rank {rank} ended while rank {self.job.rank} was waiting for it")
            time.sleep(NAP_SECONDS) if patient else os.sched_yield()

    def agree(self, action: str, error: Exception | None = None) -> None:
        """Raise on every rank, unless all describe the same `action` and none has an `error`."""
        mine = hashlib.blake2b(action.encode(), digest_size=16).digest() + bytes([bool(error)])
        everyone = bytearray(len(mine) * len(self.ranks))
        self.wait([self.communicator.Iallgather(mine, everyone)], patient=True)
        if not error and everyone == mine * len(self.ranks):
            return
        reports = self.share((action, error and f"{type(error).__name__}: {error}"))
        if error:
            raise error
        where = f"{source}: " if (source := user_source()) else ""
        for rank, (_, problem) in zip(self.ranks, reports, strict=True):
            if problem:
                raise Error(f"{where}rank {rank} failed with {problem}")
        actions = [action for action, _ in reports]
        other = next(i for i, action in enumerate(actions) if action != actions[0])
        raise ValueError(
            f"{where}the ranks differ: rank {self.ranks[0]} has {actions[0]},"
            f" but rank {self.ranks[other]} has {actions[other]}"
        )

    def together(self, prepare: Callable[[], tuple[str, T]]) -> T:
        """Run `prepare`, which describes its action and gives a result, and agree on that."""
        try:
            action, result = prepare()
        except Exception as error:
            self.agree("an error", error)
            raise
        self.agree(action)
        return result

    def share(self, item: Any) -> list[Any]:
        """Each rank's item. It blocks, so it comes right after an agreement."""
        return self.communicator.allgather(item)

    def exchange(
        self, sends: Sequence[tuple[int, np.ndarray]], receives: Sequence[tuple[int, np.ndarray]]
    ) -> None:
        sent, received = self.post(sends, receives)
        self.wait([*received, *sent])

    def post(
        self, sends: Sequence[tuple[int, np.ndarray]], receives: Sequence[tuple[int, np.ndarray]]
    ) -> tuple[list[Any], list[Any]]:
        """Start to move dense arrays between pairs of ranks, which list them in the same order."""
        place, talk = self.ranks.index, self.communicator
        received, sent = (
            [
                post(as_bytes(piece), place(rank), DATA)
                for rank, x in arrays
                for piece in portions(x)
            ]
            for post, arrays in ((talk.Irecv, receives), (talk.Isend, sends))
        )
        return sent, received


def portions(x: np.ndarray) -> list[np.ndarray]:
    """Flat views of a dense array, one or more, each small enough for one call of MPI."""
    flat, step = x.reshape(-1), MOST_BYTES // x.itemsize
    return [flat[start : start + step] for start in range(0, x.size or 1, step)]


def as_bytes(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1).view(np.uint8)


class Job:
    def __init__(self) -> None:
        abort_on_exception()
        communicator = mpi().COMM_WORLD.Dup()
        self.rank: int = communicator.rank
        self.world = Group(self, tuple(range(communicator.size)), communicator)
        self._groups = {self.world.ranks: self.world}
        self._departed: dict[int, dict[tuple[int, ...], int]] = {}
        host = socket.gethostname()
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        places = self.world.share((host, cores))
        self.sharing_cores = sum(there == host and bool(theirs & cores) for there, theirs in places)
        # MPI deletes this attribute first thing when it is finalized, whoever does that.
        key = mpi().Comm.Create_keyval(delete_fn=lambda *_: self._leave())
        mpi().COMM_SELF.Set_attr(key, True)
        pid = os.getpid()
        atexit.register(
            lambda: os.getpid() != pid or mpi().Is_finalized() or mpi().COMM_SELF.Delete_attr(key)
        )

    def check_fits(self, mesh: Mesh) -> None:
        if (last := max(mesh.process_ids)) >= (size := len(self.world.ranks)):
            raise ValueError(
                f"a mesh of shape {mesh.shape} needs rank {last}, but the job has"
                f" {size} rank{'s' * (size != 1)}; start it with mpiexec -n {last + 1}"
            )

    def connect(self, mesh: Mesh) -> None:
        """Make this rank's groups in a mesh. It blocks, so it comes right after an agreement."""
        if (at := mesh.coordinates(self.rank)) is None:
            return
        lines = [line(mesh, at, dim) for dim in range(mesh.ndim)]
        for ranks in (tuple(sorted(mesh.process_ids)), *lines):
            if ranks not in self._groups:
                talk = self.world.communicator
                members = talk.group.Incl(ranks)
                self._groups[ranks] = Group(self, ranks, talk.Create_group(members))
                members.Free()

    def group(self, ranks: tuple[int, ...]) -> Group:
        if ranks not in self._groups:
            raise Error(f"rank {self.rank} has made no sharded array with the ranks {ranks}")
        return self._groups[ranks]

    def departed(self) -> dict[int, dict[tuple[int, ...], int]]:
        """The ranks that have ended, each with how many operations it did in each group."""
        while message := self.world.communicator.improbe(tag=FAREWELL):
            rank, done = message.recv()
            self._departed[rank] = done
        return self._departed

    def _leave(self) -> None:
        done = {ranks: group.operations for ranks, group in self._groups.items()}
        others = [rank for rank in self.world.ranks if rank != self.rank]
        sent = [self.world.communicator.isend((self.rank, done), r, FAREWELL) for r in others]
        while len(self.departed()) < len(others) or not mpi().Request.Testall(sent):
            time.sleep(10 * NAP_SECONDS)


def line(mesh: Mesh, at: tuple[int, ...], dim: int) -> tuple[int, ...]:
    """The ranks along one dimension, through the place `at`."""
    return tuple(map(mesh.rank_at, mesh.around(at, [dim])))


job = functools.cache(Job)
