import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from saturate.folders import FOLDERS
from saturate.ir.errors import user_source

ROOT = Path(__file__).parent.parent
PROBE = """
import saturate.lower.binary as a, saturate.rewrites.rule as b
from saturate.cache.key import source_version
print(a.__file__, b.__file__, source_version().hex(), sep="\\n")
"""


def test_the_rest_of_the_checkout_is_not_in_the_package():
    assert importlib.util.find_spec("saturate.tests") is None


@pytest.mark.parametrize("inside", ["", "saturate"], ids=["checkout", "wheel"])
def test_a_copy_uses_its_own_folders_and_its_cache_key_covers_them(tmp_path, inside):
    shutil.copytree(ROOT / "saturate", tmp_path / "saturate")
    for name in "lower", "rewrites":
        shutil.copytree(ROOT / name, tmp_path / inside / name)
    files = [tmp_path / inside / name for name in ("lower/binary.py", "rewrites/rule.py")]

    def version():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-c", PROBE]
        lines = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        *found, digest = lines.splitlines()
        assert found == list(map(str, files))
        return digest

    versions = {version()}
    for file in files:
        file.write_text(file.read_text() + "\n")
        versions.add(version())
    assert len(versions) == 3


@pytest.mark.parametrize("folder", FOLDERS, ids=os.path.basename)
def test_errors_do_not_blame_a_line_of_ours(folder):
    code = compile("user_source()", os.path.join(folder, "some.py"), "eval")
    assert eval(code, {"user_source": user_source}).file == __file__
