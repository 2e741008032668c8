"""Ends a whole MPI job when one of its ranks fails, since the others would wait for it."""

import functools
import os
import sys
import time
from typing import Any

# The launchers of MPICH, Open MPI and Slurm set one of these.
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")

_OUTPUT_SECONDS = 0.2  # the launcher drops output that it has not forwarded when it kills the job


def _world() -> Any:
    """The communicator of a running job of several ranks, or None."""
    mpi = sys.modules.get("mpi4py.MPI")
    running = mpi and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi.COMM_WORLD if mpi and running and mpi.COMM_WORLD.size > 1 else None


def abort(cause: str) -> None:
    print(f"saturate: {cause}; ending the job", file=sys.stderr, flush=True)
    sys.stdout.flush()
    time.sleep(_OUTPUT_SECONDS)
    _world().Abort(1)


@functools.cache
def abort_on_exception() -> None:
    """After an uncaught exception has been shown as usual, end the job."""
    show = sys.excepthook

    def hook(kind: type[BaseException], *details: Any) -> None:
        show(kind, *details)
        if world := _world():
            abort(f"rank {world.rank} raised {kind.__name__}")

    sys.excepthook = hook


def watch_if_launched() -> None:
    """A rank may fail before it first uses a sharded array, while the others are about to."""
    if any(name in os.environ for name in _RANK_VARIABLES):
        abort_on_exception()
