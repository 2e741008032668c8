"""Rank 1 fails in the way that the argument names, while the others go on to wait for it."""

import os
import signal
import sys

import numpy as np
from meshes import MESHES, RANK
from mpi4py import MPI

from saturate import Shard, distribute

fault = sys.argv[1]
if RANK == 1 and fault == "early":
    raise KeyError("before any array")
x = distribute(np.arange(6), MESHES[0], [Shard(0)])
if RANK != 1:
    x.gather()
elif fault == "raise":
    raise KeyError("on one rank")
elif fault == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
elif fault == "finalize":
    MPI.Finalize()
else:
    sys.exit(0)
