from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from saturate.cli import main

SOFTMAX = "report model.py:softmax"


@pytest.fixture
def files(cli):
    np.save("x.npy", np.ones((4, 4)))
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    with open("huge.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    for name, data in {
        "cut.npy": Path("x.npy").read_bytes()[:-8],
        "text.npz": b"1,2,3",
        "syntax.py": b"def f(:\n",
        "exits.py": b"import sys\nsys.exit(0)\n",
        "raises.py": b"\nraise ValueError('two\\nlines')\n",
        "wide.py": "def f(x): return x".encode("utf-16"),
        "cut.sat": b"saturate 1\nprogram f(%x: f32[4]) {\n",
        "binary.sat": bytes(range(256)),
        "good.sat": b"saturate 1\nprogram f(%x: f32[4]) {\nreturn %x\n}\n",
        "old.npy": b"kept",
        "old.npz": b"kept",
        "odd.py": b"def clash(x): return {1: x, '1': -x}\ndef nothing(x): x += 1\n",
    }.items():
        Path(name).write_bytes(data)
    for name, size in ("large.py", 1 << 25), ("large.sat", 1 << 31):
        with open(name, "wb") as file:
            file.truncate(size)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reprot", "No such command"),
        ("--verbose", "No such option"),
        ("report", "Missing argument 'TARGET'"),
        ("report missing.py:f", "missing.py does not exist"),
        ("report missing.onnx", "missing.onnx does not exist"),
        ("report model.txt", "expected FILE.py:FUNCTION"),
        ("report model.py", "name a function, as in model.py:FUNCTION; it defines softmax, step"),
        ("report model.py:sofmax", "has no function 'sofmax'; it defines softmax"),
        ("report model.py:LIMIT", "is not a function"),
        ("report syntax.py:f", "syntax.py:1: SyntaxError"),
        ("report exits.py:f", "exits.py:2: SystemExit"),
        ("report raises.py:f", "raises.py:2: ValueError: two lines"),
        ("report wide.py:f", "cannot import wide.py"),
        ("report large.py:f", "more than"),
        ("report large.sat", "more than"),
        ("report cut.sat", "cut.sat, line 3"),
        ("report binary.sat", "not UTF-8"),
        ("report good.sat:g", "name one of the programs"),
        ("report good.sat --arg f32[5]", "must be f32[4]"),
        ("report good.sat --arg y=f32[4]", "f takes x, but got"),
        ("report model.py:misspelt --arg f32[4]", "model.py:24"),
        ("report model.py:opaque --arg f32[4] --show loops", "model.py:28"),
        ("report model.py:step --arg f32[4] --arg f32[5]", "model.py:15"),
        (SOFTMAX, "missing a required argument: 'x'"),
        (f"{SOFTMAX} --arg f32[4] --arg f32[4]", "too many positional arguments"),
        (f"{SOFTMAX} --arg x=f32[4] --arg x=f32[4]", "given twice"),
        (f"{SOFTMAX} --arg f32[4", "is not a type"),
        (f"{SOFTMAX} --arg f33[4]", "is not a type"),
        (f"{SOFTMAX} --arg f32[-4]", "is not a type"),
        (f"{SOFTMAX} --arg f32(4,4)", 'not a type such as "f32[4096,512]"'),
        (f"{SOFTMAX} --arg {'[' * 5000}", "more than 4096 characters"),
        (f"{SOFTMAX} --arg f32[n] --dim m=4", "no size is named m"),
        (f"{SOFTMAX} --arg f32[n] --dim n=many", "--dim takes NAME=SIZE"),
        (f"{SOFTMAX} --arg f32[n] --measure", "--dim n=SIZE"),
        (f"{SOFTMAX} --arg f32[4] --show tokens", "is not one of"),
        (f"{SOFTMAX} --arg f32[4] --html no/page.html", "a folder that exists"),
        (f"{SOFTMAX} --arg f32[4] --html .", "must be a file"),
        (f"{SOFTMAX} --arg f32[4] --rules model.py", "declares no rule"),
        (f"{SOFTMAX} --arg f32[4] --mesh 8by2", "such as 4 or 8x32"),
        (f"{SOFTMAX} --arg f32[4] --mesh 0", "positive sizes"),
        (f"{SOFTMAX} --arg f32[4] --mesh 2 --place x=S3", "an axis that f32[4] does not have"),
        (f"{SOFTMAX} --arg f32[4] --mesh 2 --place y=R", "for one of x"),
        (f"{SOFTMAX} --arg f32[4] --place x=R", "needs --mesh"),
        ("run model.py:softmax f32[4]", "needs data"),
        ("run model.py:softmax objects.npy", "pickled objects"),
        ("run model.py:softmax huge.npy", "too short"),
        ("run model.py:softmax cut.npy -o old.npy", "cannot read cut.npy"),
        ("run model.py:softmax text.npz", "cannot read text.npz"),
        ("run model.py:softmax x.npy -o y.txt", "must end in .npy or .npz"),
        ("run model.py:step x.npy x.npy -o old.npy", "holds one array, but there are 2"),
        ("run odd.py:clash x.npy", "two results are named '1'"),
        ("run odd.py:nothing x.npy -o old.npz", "returns no result"),
        (f"{SOFTMAX} --arg f32[4] --html model.py", "the command reads that file"),
        (f"{SOFTMAX} --arg x=x.npy --html ./x.npy", "the command reads that file"),
        (f"{SOFTMAX} --arg f32[4] --rules odd.py --html odd.py", "the command reads that file"),
        ("decompose model.py:softmax --arg f32[4] -o model.py", "the command reads that file"),
        ("decompose good.sat --whitelist sofmax", "softmax"),
        ("decompose good.sat --start-index 9", "not a range"),
    ],
    ids=lambda text: text[:70],
)
def test_bad_input_is_one_line_and_a_status_and_changes_no_file(files, line, cause):
    before = {path: path.stat().st_mtime_ns for path in Path().iterdir()}
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    (message,) = result.stderr.replace("importing\n", "").splitlines()
    assert result.exit_code in (1, 2) and not result.stdout
    assert message.startswith("Error: ") and cause in message
    assert {p: p.stat().st_mtime_ns for p in Path().iterdir() if p.name != "cache"} == before


def test_a_traceback_can_be_asked_for(cli):
    with pytest.raises(NameError):
        cli("--traceback report model.py:misspelt --arg f32[4]")
