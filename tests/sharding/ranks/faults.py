"""Rank 1 fails in the way that the argument names, while the others go on to wait for it."""

import contextlib
import os
import signal
import sys

import numpy as np
from meshes import MESHES, RANK
from mpi4py import MPI

from saturate import Replicate, Shard, composite, distribute, optimize, reshard

fault = sys.argv[1]
if RANK == 1 and fault == "early":
    raise KeyError("before any array")
x = distribute(np.arange(6), MESHES[0], [Shard(0)])


@composite(types=lambda x: x)
def failing(x):
    if fault == "stage is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    return x[99] if fault == "stage raises" else sys.exit(0)


def there_and_back(x):
    return reshard(failing(reshard(x, [Replicate()], second)), [Replicate()], first)


if fault.startswith("stage"):
    first, second = MESHES[0][0], MESHES[0][1]
    with contextlib.suppress(IndexError):
        optimize(there_and_back)(x)
    x.gather()
elif RANK != 1:
    x.gather()
elif fault == "raise":
    raise KeyError("on one rank")
elif fault == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
elif fault == "finalize":
    MPI.Finalize()
else:
    sys.exit(0)
