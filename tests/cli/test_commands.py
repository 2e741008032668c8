import contextlib
import json
import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import saturate
from saturate.cli import main
from saturate.rewrites.algebra.registry import RULES
from saturate.rewrites.fusion import FUSION_RULES

RULE = '''
import numpy as np
import saturate

@saturate.rule("exact", lambda x: np.abs(np.negative(x)))
def unsigned(x):
    """|-x| = |x|"""
    return %s
'''


def report(cli, line):
    return json.loads(cli(f"report {line} --json").stdout)


def test_a_function_is_reported_and_what_it_prints_stays_out_of_the_json(cli):
    data = report(cli, "model.py:softmax --arg f32[4096,512]")
    assert (data["before"]["kernels"], data["after"]["kernels"]) == (5, 1)
    assert "model.py:10  e = np.exp(" in cli("report model.py:softmax --arg f32[4096,512]").stdout


@pytest.mark.parametrize(
    "given",
    ["--arg ' F32[ 64, 8 ] '", "--arg x=f32[64,8]", "--arg f32[n,8] --dim n=64", "--arg x.npy"],
)
def test_an_argument_may_be_spelt_in_several_ways(cli, given):
    np.save("x.npy", np.ones((64, 8), np.float32))
    assert report(cli, f"model.py:softmax {given}")["inputs"][0]["type"] == "f32[64,8]"


def test_a_python_file_may_be_saved_on_windows(cli):
    text = Path("model.py").read_text()
    Path("Saved.PY").write_text(text, "utf-8-sig", newline="\r\n")
    (kernel,) = report(cli, "Saved.PY:softmax --arg f32[64,64]")["kernels"]
    assert kernel["sources"][1]["text"] == "return e / e.sum(-1, keepdims=True)"


def test_an_optimized_function_keeps_its_options_unless_others_are_given(cli):
    line = "model.py:chain --arg f64[300,300] --arg f64[300,300] --arg f64[300]"
    assert "reassociate" not in report(cli, line)["rules"]
    assert "reassociate" in report(cli, f"{line} --numerics safe")["rules"]


def test_a_report_is_measured_shown_and_written_as_a_page(cli):
    line = "report model.py:softmax --arg f32[64,64]"
    assert "the results agree" in cli(f"{line} --measure --html page.html").stdout
    assert "Measured" in Path("page.html").read_text("utf-8")
    assert "anchor" in cli(f"{line} --show loops").stdout


def test_a_saved_program_gives_its_own_types(cli):
    saturate.save(saturate.trace(lambda x, y: np.exp(x) @ y, "f32[n,64]", "f32[64]"), "p.sat")
    assert report(cli, "p.sat")["symbols"] == {"n": 128}
    assert report(cli, "p.sat --dim n=7")["inputs"][0]["type"] == "f32[7,64]"


def test_a_model_is_reported_and_run(cli):
    onnx = pytest.importorskip("onnx")
    text = "g (float[batch_size, 4] x) => (float[batch_size, 4] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'), "m.onnx")
    data = report(cli, "m.onnx --dim batch_size=1")
    assert (data["name"], data["inputs"][0]["type"]) == ("m.onnx", "f32[1,4]")
    assert report(cli, "m.onnx")["inputs"][0] == {
        "name": "x",
        "type": "f32[batch_size,4]",
        "placements": [],
    }
    np.save("x.npy", np.float32([[-1, 2, -3, 4]]))
    cli("run m.onnx x=x.npy -o y.npy")
    assert np.load("y.npy").tolist() == [[0, 2, 0, 4]]


def test_a_mesh_that_is_not_there_gets_its_collectives(cli):
    line = "model.py:softmax --arg f32[80000,3200] --mesh 8x32"
    data = report(cli, f"{line} --place x=S0,S1")
    sent = [(c["kind"], c["bytes"], c["ranks"]) for c in data["collectives"]]
    assert sent == [("all_reduce", 10000 * 4, 32)] * 2 and not data["library_calls"]
    assert data["inputs"][0]["placements"] == ["Shard(0)", "Shard(1)"]
    assert "all_reduce, 40.0 kB among 32 ranks" in cli(f"report {line} --place x=s0,s1").stdout
    assert not report(cli, "model.py:softmax --arg f32[800,32] --mesh 8 --place x=S0")[
        "collectives"
    ]


def test_run_takes_arrays_by_name_and_saves_results_by_name(cli):
    np.save("g.npy", np.ones(3))
    np.savez_compressed("in.npz", x=np.arange(3.0))
    cli("run model.py:step in.npz file=g.npy rate=0.5 -o out.npz")
    with np.load("out.npz") as saved:
        assert (saved["x"].tolist(), saved["file"]) == ([-0.5, 0.5, 1.5], 3)
    np.savez("both.npz", np.arange(3.0), np.ones(3))
    assert "x: float64[3]\n[-1.  0.  1.]" in cli("run model.py:step both.npz").stdout


def test_decompose_obeys_its_lists_and_keeps_the_values(cli):
    program = saturate.trace(lambda x: saturate.ops.softmax(saturate.ops.gelu(x)), "f32[4,8]")
    saturate.save(program, "p.sat")
    lowered, x = saturate.parse(cli("decompose p.sat").stdout), np.float32(np.eye(4, 8))
    assert {"softmax", "gelu"}.isdisjoint(op.name for op in lowered.ops)
    np.testing.assert_allclose(lowered.run(x), program.run(x), rtol=1e-6)
    assert cli("decompose p.sat --blacklist gelu -o q.sat").stderr == "remaining: gelu\n"
    assert saturate.load("q.sat").ops[0].name == "gelu"
    assert cli("decompose p.sat --end-index 1").stderr == "remaining: softmax\n"


def test_every_rule_is_listed_with_its_class_and_equation(cli):
    lines = {" ".join(line.split()) for line in cli("rules").stdout.splitlines()}
    for rule in (*RULES.values(), *FUSION_RULES):
        assert " ".join(f"{rule.name} {rule.numerics} {rule.equation}".split()) in lines


def test_a_users_rules_are_checked(cli):
    Path("good.py").write_text(RULE % "np.abs(x)")
    Path("bad.py").write_text(RULE % "x")
    assert cli("rules --check good.py --examples 10").stdout.startswith("ok      unsigned")
    failed = cli("rules --check bad.py", status=1)
    assert "the left side is" in failed.stdout and "1 of 1 rule failed" in failed.stderr


@pytest.mark.parametrize("command", ["", *main.commands])
def test_help_has_examples(cli, command):
    assert f"  saturate {command}" in cli(f"{command} --help").stdout.partition("Examples:")[2]


WITHOUT_DELAY = "from saturate.cli import main, progress; progress.DELAY_SECONDS = 0; main()"


def test_slow_work_shows_progress_on_a_terminal_only(tmp_path):
    # The work lasts until its input is closed.
    (tmp_path / "slow.py").write_text("import sys\nsys.stdin.read()\ndef f(x): return x + 1\n")
    command = [sys.executable, "-c", WITHOUT_DELAY, "report", "slow.py:f", "--arg=f32[8]", "--json"]
    ours, theirs = pty.openpty()
    options = {"cwd": tmp_path, "env": os.environ | {"TERM": "xterm"}}
    options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as piped:
        with subprocess.Popen(command, stderr=theirs, **options) as shown:
            os.close(theirs)
            screen = b""
            with contextlib.suppress(OSError):  # the terminal closes with the process
                while select.select([ours], [], [], 120)[0] and (data := os.read(ours, 4096)):
                    screen += data
                    if b"loading" in screen:
                        shown.stdin.close()
            os.close(ours)
            assert shown.stdin.closed, "no progress was shown"
            assert json.load(shown.stdout)["name"] == "f"
        assert piped.communicate()[1] == b""


RECORDS = """
import dataclasses, types
import saturate

@dataclasses.dataclass
class Step:
    x: object
    range: object

def step(x):
    return Step(-x, types.SimpleNamespace(low=x.min(), high=x.max()))

class Layer:
    @saturate.optimize(numerics="strict", cache=False, dynamic={1: {0: "n"}})
    def forward(self, x):
        return x + 1

layer = Layer()
"""


def test_results_are_named_by_their_fields(cli):
    Path("records.py").write_text(RECORDS)
    np.save("x.npy", [1.0, 2.0])
    cli("run records.py:step x.npy -o out.npz")
    with np.load("out.npz") as saved:
        found = {name: array.tolist() for name, array in saved.items()}
    assert found == {"x": [-1, -2], "range.low": 1, "range.high": 2}


def test_an_optimized_method_keeps_all_its_options(cli):
    Path("records.py").write_text(RECORDS)
    np.save("x.npy", [1.0, 2.0])
    text = cli("report records.py:layer.forward --arg x.npy").stdout
    assert "strict numerics" in text and "f64[n]" in text
    cli("run records.py:layer.forward x.npy")
    assert not list(Path().glob("cache/**/*.*"))


def test_only_a_lone_program_is_decomposed_in_place(cli):
    first = "saturate 1\nprogram f(%x: f32[4]) {\nreturn %x\n}\n"
    f = saturate.parse(first)
    saturate.save(f, "one.sat")
    saturate.save(saturate.Module([f, f.replace(name="g")]), "two.sat")
    cli("decompose one.sat -o one.sat")
    assert "reads that file" in cli("decompose two.sat:f -o two.sat", 1).stderr
    assert list(saturate.load("two.sat")) == ["f", "g"]
