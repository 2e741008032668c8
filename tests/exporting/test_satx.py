import collections
import os
import pickle
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import saturate
from saturate.exporting import processors
from saturate.exporting.container import unpack
from saturate.target.host import host_machine, named_machine
from tests.exporting import models
from tests.exporting.models import assert_close, normal

on_x86 = pytest.mark.skipif(not host_machine().triple.startswith("x86"), reason="names x86 CPUs")


@pytest.fixture
def exported(tmp_path):
    def load(program, *args, **options):
        saturate.export(program, tmp_path / "f.satx", *args, **options)
        return saturate.load_compiled(tmp_path / "f.satx", recompile=False)

    return load


@pytest.fixture(scope="module")
def lookup_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "lookup.satx"
    saturate.export(models.lookup, path, "f32[3]", "i64[n]", 1.0)
    return path


def check_lookup(fast, index):
    total, plain = np.ones(3, "f4"), np.ones(3, "f4")
    got, want = fast(total, index, 0.5), models.lookup(plain, index, 0.5)
    assert repr((got, total)) == repr((want, plain))


def test_writes_constants_and_results_are_the_functions(lookup_file):
    fast, index = saturate.load_compiled(lookup_file), np.array([3, -1, 7, 7])
    for given in index, index[:1], index[::-2], index.astype(">i8"):
        check_lookup(fast, given)
    check_lookup(lambda total, index, scale: fast(total, scale=scale, index=index), index)
    check_lookup(pickle.loads(pickle.dumps(fast)), index)


def test_the_usual_call_runs_no_python(lookup_file):
    fast, args = saturate.load_compiled(lookup_file), (np.ones(3, "f4"), np.array([1]), 2.0)
    seen = []
    sys.setprofile(lambda frame, event, _: seen.append(frame.f_code.co_name))
    fast(*args)
    sys.setprofile(None)
    assert "_converting" not in seen


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"total": np.ones(3)}, TypeError, r"total of lookup must be f32\[3\], not float64"),
        ({"total": np.ones(4, "f4")}, ValueError, r"total of lookup must be f32\[3\]"),
        ({"total": [1.0, 2.0, 3.0]}, TypeError, "must be a plain array, not a list"),
        ({"total": np.broadcast_to(np.float32(1), 3)}, ValueError, "read-only"),
        ({"index": np.ma.array([1])}, TypeError, "not a MaskedArray"),
        ({"index": np.zeros(0, int)}, ValueError, "does not allow n = 0"),
        ({"index": np.array([0, 20])}, IndexError, r"models.py:\d+: index 20"),
        ({"scale": 1j}, TypeError, "scale of lookup must be f64"),
        ({"other": 1}, TypeError, "takes total, index, scale, but got"),
    ],
)
def test_a_wrong_call_is_named_and_writes_nothing(lookup_file, changes, error, message):
    args = {"total": np.ones(3, "f4"), "index": np.array([1]), "scale": 1.0} | changes
    before = np.array(args["total"])
    with pytest.raises(error, match=message):
        saturate.load_compiled(lookup_file)(*args.values())
    np.testing.assert_array_equal(args["total"], before)


def test_a_written_argument_may_not_overlap_another(lookup_file):
    index = np.zeros(2, "i8")
    with pytest.raises(ValueError, match="overlaps another"):
        saturate.load_compiled(lookup_file)(index.view("f4")[:3], index, 1.0)


def test_nested_arguments_and_results_keep_their_forms(exported):
    Pair = collections.namedtuple("Pair", "count rest")

    def f(layer, x, mode):
        y = layer["rest"][1] - layer["rest"][0] + x * layer["scale"]
        return Pair(len(x), [y if mode == "plain" else -y, None, "done", y[y > 0]])

    layer = {"scale": np.float32(2), "rest": list(normal(2, 3)), "unused": 3}
    fast = exported(f, layer, "f32[n,3]", "plain")
    for given in layer, dict(reversed(layer.items())):
        assert repr(fast(given, normal(5, 3), "plain")) == repr(f(layer, normal(5, 3), "plain"))
    with pytest.raises(ValueError, match="mode was exported as 'plain'"):
        fast(layer, normal(5, 3), "other")
    with pytest.raises(TypeError, match="layer must be a dict with the keys"):
        fast({}, normal(5, 3), "plain")


def test_it_runs_and_redoes_without_the_compiler(tmp_path):
    saturate.export(models.chain, path := tmp_path / "chain.satx", *models.CHAIN_TYPES)
    assert "redo" in unpack(str(path)).manifest["code"][0]["unit"]["host"][0]
    code = """
import sys
for name in "egglog", "onnx", "saturate.search", "saturate.lower.emit":
    sys.modules[name] = None
import saturate.lower.jit
from tests.exporting import models
del saturate.lower.jit.object_code
fast = saturate.load_compiled(sys.argv[1])
for args in models.chain_arguments(300), models.chain_arguments(77, 1e25):
    models.assert_close(fast(*args), models.chain(*args))
"""
    subprocess.run([sys.executable, "-c", code, path], check=True, cwd=Path(__file__).parents[2])


def test_numpy_routines_and_library_calls_run(exported):
    def f(a, x):
        return np.linalg.eigvalsh(a), np.partition(x, 2)

    a, x = normal(40, 40).astype("f8"), normal(9)
    got = exported(f, "f64[n,n]", "f32[m]")(a, x)
    np.testing.assert_allclose(got[0], f(a, x)[0])
    np.testing.assert_array_equal(got[1], f(a, x)[1])


def test_parameters_last_and_the_users_ops_are_left_out(exported, tmp_path):
    count = saturate.Parameter("count", np.float32([1, 2]))

    @saturate.composite
    def exported_double(x):
        return x + x

    def step(x):
        count.set(exported_double(count.value) + x)
        return count.value

    fast, x = exported(step, "f32[2]"), np.ones(2, "f4")
    assert [fast(x).tolist(), fast(x).tolist()] == [[3, 5], [7, 11]]
    assert pickle.loads(pickle.dumps(fast))(x).tolist() == [15, 23]
    assert count.value.tolist() == [1, 2]
    assert b"exported_double" not in (tmp_path / "f.satx").read_bytes()


def test_a_model_and_a_program_state_their_own_types(exported):
    x = normal(4, 6)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> g (float[n,6] x) => (float[n,6] y) {y=Softmax(x)}'
    )
    for program in model, saturate.trace(models.softmax, "f32[n,6]"):
        assert_close(exported(program)(x), models.softmax(x))


@on_x86
def test_the_best_code_that_the_processor_can_run_is_chosen(tmp_path, monkeypatch):
    cpus, path, x = ["x86-64", "nehalem", "apple-m1"], tmp_path / "f.satx", normal(5)
    saturate.export(np.negative, path, x, cpu=cpus)
    assert saturate.load_compiled(path).cpu == "nehalem"
    monkeypatch.setattr(processors, "host_machine", lambda: named_machine("x86-64"))
    assert (fast := saturate.load_compiled(path)).cpu == "x86-64"
    assert_close(fast(x), -x)
    monkeypatch.setattr(
        processors, "host_machine", lambda: named_machine("generic", "aarch64-unknown-linux-gnu")
    )
    with pytest.raises(saturate.Error, match="exported again: .* another processor"):
        saturate.load_compiled(path, recompile=False)


def test_a_file_of_version_1_is_compiled_afresh():
    path = Path(__file__).with_name("version1.satx")
    with pytest.warns(RuntimeWarning, match="compiled afresh: another release"):
        fast = saturate.load_compiled(path)
    assert fast.cpu is None
    check_lookup(fast, np.array([3, -1, 7]))


def test_damage_is_a_clear_error(lookup_file, tmp_path):
    data, path = lookup_file.read_bytes(), tmp_path / "damaged.satx"
    cases = [(data[:n], "truncated") for n in (0, 5, 31, 32, len(data) // 2, len(data) - 1)]
    for at in [*range(64), *range(64, len(data), 997)]:
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        cases.append((flipped, "is not a .satx|format version|truncated|damaged"))
    cases.append((data + b"\0", "damaged"))
    cases.append((data[:8] + struct.pack("<I", 2) + data[12:], "format version 2, but"))
    for damaged, message in cases:
        path.write_bytes(damaged)
        with pytest.raises(saturate.Error, match=message):
            saturate.load_compiled(path)


def draws(x):
    return x + np.random.default_rng().normal()


def prints(x):
    print(x.sum())
    return x


@pytest.mark.parametrize("fn", [draws, prints])
def test_what_needs_python_is_refused_at_its_line_and_the_old_file_stays(tmp_path, fn):
    (path := tmp_path / "f.satx").write_bytes(b"old")
    line = re.escape(f"test_satx.py:{fn.__code__.co_firstlineno + 1}:")
    with pytest.raises(saturate.UnsupportedError, match=line):
        saturate.export(fn, path, "f32[4]")
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["f.satx"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("f.so", {}, "writes a .satx file or a .o file"),
        ("nowhere/f.satx", {}, "in a folder that exists"),
        ("f.satx", {"cpu": "pentium9"}, "cpu must be native, or one of"),
        ("f.satx", {"cpu": "plan9/haswell"}, "must be one of linux"),
        ("f.satx", {"typical": {"m": 3}}, "typical= names m"),
        ("f.satx", {"fallback": True}, "no option 'fallback'"),
        ("f.o", {"cpu": ["haswell", "x86-64"]}, "for one cpu"),
        ("my-model.o", {}, "its stem must be"),
    ],
)
def test_a_wrong_export_is_named(tmp_path, name, options, message):
    with pytest.raises((saturate.Error, ValueError, TypeError, OSError), match=message):
        saturate.export(models.softmax, tmp_path / name, "f32[n,4]", **options)


def test_a_size_that_no_call_could_give_is_refused(tmp_path):
    with pytest.raises(ValueError, match="n must be the whole size of some axis"):
        saturate.export(np.negative, tmp_path / "f.satx", "f32[2*n]")


def test_typical_sizes_choose_the_arm_of_a_branch_on_a_size(exported):
    def f(x):
        return x * 2 if len(x) > 2 else x - 1

    with pytest.raises(ValueError, match="assumes n - 3 >= 0"):
        exported(f, "f64[n]")(np.ones(2))
    assert exported(f, "f64[n]", typical={"n": 1})(np.ones(2)).tolist() == [0, 0]


def test_a_models_batch_of_sequences_is_planned_as_one_and_stays_open(exported):
    header = '<ir_version: 8, opset_import: ["": 13]> g (float[b,n,n] x) => (float[b,n,n] z)'
    fast = exported(onnx.parser.parse_model(header + "{y = MatMul(x, x) z = MatMul(y, x)}"))
    assert [symbol.hint for symbol in fast._executable.binary.symbols] == [1, 128]
    x = normal(3, 5, 5)
    assert_close(fast(x), x @ x @ x)
