import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import json
import numpy as np
import saturate
from mpi4py import MPI

mesh = saturate.Mesh(2)
x = saturate.distribute(np.ones((4000, 100)), mesh, [saturate.Shard(0)])
report = saturate.optimize(lambda x, w: np.exp(x * w).sum(0).max()).explain(x, np.ones(100))
if MPI.COMM_WORLD.rank == 0:
    print(json.dumps([report.to_dict(), report.to_html()]))
"""


def test_a_call_with_sharded_arrays_reports_one_ranks_work_and_its_collectives(tmp_path):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    (tmp_path / "ranks.py").write_text(SCRIPT)
    command = [mpiexec, "-n", "2", sys.executable, tmp_path / "ranks.py"]
    data, page = json.loads(subprocess.check_output(command, timeout=120))
    assert data["mesh"] == [2]
    assert [x["placements"] for x in data["inputs"]] == [["Shard(0)"], ["Replicate()"]]
    assert data["after"]["bytes"] // (2000 * 100 * 8) == 1
    assert max(c["bytes"] for c in data["collectives"]) == 100 * 8
    assert data["collectives"][0]["kind"] in page
