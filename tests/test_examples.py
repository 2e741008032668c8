import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))
# Those that make a mesh run under mpiexec, in the tests of sharding.
SERIAL = [path for path in EXAMPLES if "Mesh(" not in path.read_text()]


@pytest.mark.parametrize("path", SERIAL, ids=lambda path: path.stem)
def test_an_example_runs_compiled_and_prints_its_result(path, tmp_path):
    if "huggingface_hub" in path.read_text():
        pytest.importorskip("huggingface_hub")
    done = subprocess.run(
        [sys.executable, path],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"SATURATE_CACHE_DIR": str(tmp_path)},
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
    assert "plain NumPy" not in done.stderr
