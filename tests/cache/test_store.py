import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from saturate.cache import store
from saturate.ir.errors import Error

A, B, C, D = (letter * 64 for letter in "abcd")
PARTS = [b"first", b"", b"third" * 30]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SATURATE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_entries_are_private(folder):
    store.write(A, PARTS)
    assert store.read(A) == PARTS and store.read(B) is None
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_the_first_format_is_still_written(folder):
    store.write(A, PARTS)
    frozen = Path(__file__).with_name("version1.entry").read_bytes()
    assert (folder / f"{A}.bin").read_bytes() == frozen


def test_an_entry_that_others_could_have_written_is_ignored(folder, monkeypatch):
    store.write(A, PARTS)
    store.write(B, PARTS)
    (folder / f"{A}.bin").chmod(0o666)
    assert store.read(A) is None and store.read(B) == PARTS
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert store.read(B) is None


def test_any_damage_is_a_miss_that_the_next_write_repairs(folder):
    store.write(A, PARTS)
    path = folder / f"{A}.bin"
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            assert store.read(A) is None
    store.write(A, PARTS)
    assert store.read(A) == PARTS
    path.rename(folder / f"{B}.bin")
    assert store.read(B) is None


def test_an_unusable_folder_is_harmless(folder):
    folder.write_text("a file")
    store.write(A, PARTS)
    assert store.read(A) is None and folder.read_text() == "a file"


def test_a_full_disk_leaves_nothing_behind(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        store.write(A, PARTS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(folder.iterdir())


# The kernel kills it once the file has the given size, and no Python code runs after that.
KILLED_WRITER = """
import resource, signal, sys
from saturate.cache import store

signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
store.write(sys.argv[1], [bytes(100_000)])
"""


@pytest.mark.parametrize(("name", "written"), [(A, 20), (A, 100_000), (B, 50_000)])
def test_a_process_killed_while_it_writes_spoils_no_entry(folder, name, written):
    store.write(A, PARTS)
    writer = subprocess.run([sys.executable, "-B", "-c", KILLED_WRITER, name, str(written)])
    (partial,) = folder.glob("*.partial")
    assert (writer.returncode, partial.stat().st_size) == (-signal.SIGXFSZ, written)
    assert store.read(A) == PARTS and store.read(B) is None
    os.utime(partial, (0, 0))
    store.write(name, [b"again"])
    assert store.read(name) == [b"again"] and not partial.exists()


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 3500), ("MAX_ENTRIES", 3)])
def test_the_entries_unused_for_longest_make_room(folder, monkeypatch, limit, value):
    monkeypatch.setattr(store, limit, value)
    for name in A, B, C:
        store.write(name, [bytes(1000)])
    (folder / "notes.bin").write_bytes(bytes(9000))
    (folder / f"{D}.{'0' * 16}.partial").touch()
    for age, path in enumerate(sorted(folder.iterdir())):
        os.utime(path, (age, age))
    store.read(A)
    store.write(D, [bytes(1000)])
    assert sorted(path.stem for path in folder.iterdir()) == [A, C, D, "notes"]


def test_large_entries_make_room_for_each_other_and_spare_the_small_ones(folder, monkeypatch):
    monkeypatch.setenv("SATURATE_CACHE_SIZE", "100K")
    for age, (name, size) in enumerate([(A, 1000), (B, 51_000), (C, 50_800), (D, 90_000)]):
        store.write(name, [bytes(size)])
        for path in folder.glob(f"{name}.*"):
            os.utime(path, (age, age))
    assert sorted(path.stem for path in folder.iterdir()) == [A, C]


def test_the_size_of_the_cache_is_read_with_its_unit(monkeypatch):
    for text, size in {"0": 0, "1.5 GiB": 3 << 29, "20m": 20 << 20}.items():
        monkeypatch.setenv("SATURATE_CACHE_SIZE", text)
        assert store.capacity() == size
    monkeypatch.setenv("SATURATE_CACHE_SIZE", "plenty")
    with pytest.raises(Error, match="SATURATE_CACHE_SIZE must be a size"):
        store.write(A, [b""])


def test_readers_see_whole_entries_while_others_write():
    def turn(i):
        store.write(A, [bytes([i]) * 600_000] * 2)
        first, second = store.read(A)
        return first == second and len(first) == 600_000

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(turn, range(40)))
