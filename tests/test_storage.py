import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import saturate
from saturate.ir.builder import build
from saturate.ir.structure import named_constant
from saturate.ir.text.parser import parse_type

SAMPLES = Path(__file__).parent / "ir" / "samples"
X = np.arange(20.0)


def counter(start=0.0):
    total, vector = saturate.Parameter("total", np.full(20, start)), parse_type("f64[20]")
    add = build(lambda x: total.set(total + x * named_constant("gain", X)) or [], vector)
    return saturate.Module({"add": add, "read": build(lambda: total.value)}, "counter")


def test_a_module_comes_back_with_shared_parameters_of_its_own(tmp_path):
    module = counter()
    module["add"].run(X)
    saturate.save(module, tmp_path / "a.sat")
    for copy in saturate.load(tmp_path / "a.sat"), saturate.parse(str(module)):
        assert copy == module
        copy["add"].run(X)
        np.testing.assert_array_equal(copy["read"].run(), 2 * X * X)
    np.testing.assert_array_equal(module.parameters["total"].value, X * X)


def test_the_frozen_sample_still_loads():
    module = saturate.load(SAMPLES / "saved1.sat")
    module["add"].run(X)
    np.testing.assert_array_equal(module["read"].run(), 1 + X * X)


@pytest.mark.parametrize("keep", [shutil.copy, shutil.move, os.link])
def test_saving_again_keeps_the_tensors_of_a_text_that_was_set_aside(tmp_path, keep):
    saturate.save(counter(1.0), tmp_path / "a.sat")
    keep(tmp_path / "a.sat", tmp_path / "kept.txt")
    saturate.save(counter(2.0), tmp_path / "a.sat")
    assert saturate.load(tmp_path / "a.sat")["read"].run()[0] == 2
    assert saturate.load(tmp_path / "kept.txt")["read"].run()[0] == 1


def test_saving_the_same_tensors_again_adds_no_archive(tmp_path):
    for _ in range(2):
        saturate.save(counter(1.0), tmp_path / "a.sat")
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".npz", ".sat"]


def test_a_chain_of_links_finds_the_archive(tmp_path):
    for folder in "runs", "chosen":
        (tmp_path / folder).mkdir()
    saturate.save(counter(3.0), tmp_path / "runs/a.sat")
    (tmp_path / "chosen/b.sat").symlink_to("../runs/a.sat")
    (tmp_path / "c.sat").symlink_to(tmp_path / "chosen/b.sat")
    assert saturate.load(tmp_path / "c.sat")["read"].run()[0] == 3


def test_a_store_of_links_may_keep_text_and_archive_apart(tmp_path):
    saturate.save(counter(3.0), tmp_path / "a.sat")
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(list(tmp_path.glob("a.sat*"))):
        path.symlink_to(path.rename(tmp_path / "blobs" / str(number)))
    assert saturate.load(tmp_path / "a.sat")["read"].run()[0] == 3


def test_a_failed_save_leaves_the_old_program(tmp_path, monkeypatch):
    saturate.save(counter(1.0), tmp_path / "a.sat")

    def replace(source, target):
        if target.suffix == ".sat":
            raise OSError("disk full")
        os.rename(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(OSError, match="disk full"):
        saturate.save(counter(2.0), tmp_path / "a.sat")
    assert saturate.load(tmp_path / "a.sat")["read"].run()[0] == 1


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:100]),
        lambda path: np.savez(path, np.array([None] * 20)),
    ],
)
def test_a_damaged_archive_is_named(tmp_path, damage):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    damage(*tmp_path.glob("*.npz"))
    with pytest.raises(saturate.Error, match=r"cannot read its tensors from 'saved1.sat.\w+.npz'"):
        saturate.load(tmp_path / "saved1.sat")


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (path := tmp_path / "a.sat").touch(0o600)
    saturate.save(counter(), path)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600, 0o600]
