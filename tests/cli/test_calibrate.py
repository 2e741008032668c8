import dataclasses
import json

import pytest

import saturate
from saturate.cache.key import Key
from saturate.report import calibrate
from saturate.search.fusion.planner import best_plan
from saturate.target import calibration, host

VERSION_1 = (
    '{"version": 1, "hertz": 1.5e9, "l2_bandwidth": 20, "l3_bandwidth": 10, "memory_bandwidth": 2}'
)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    path = calibration.path(host.host_machine().cpu)
    path.parent.mkdir(parents=True)
    yield path
    host._host.cache_clear()


def machine():
    """As a new process finds it."""
    host._host.cache_clear()
    return host.host_machine()


def test_measurements_are_stored_used_and_reset(cli, stored, monkeypatch):
    default = machine()
    monkeypatch.setattr(calibrate, "SECONDS", 0.01)
    assert str(stored) in cli("calibrate").stdout
    found = json.loads(stored.read_text())
    assert found.pop("version") == 1
    assert machine() == dataclasses.replace(default, **found) != default
    cli("calibrate --reset")
    assert machine() == default


def test_the_fit_recovers_the_machine_that_gave_the_times(stored, monkeypatch):
    rates = {"hertz": 2e9, "l2_bandwidth": 12, "l3_bandwidth": 7, "memory_bandwidth": 2}
    start = dataclasses.replace(machine(), l1=32 << 10, l2=512 << 10, l3=32 << 20, threads=2)

    def predicted(program, running):
        return program, best_plan([program], dataclasses.replace(running, **rates)).seconds

    monkeypatch.setattr(calibrate, "_timed", predicted)
    assert calibrate.calibrate(start) == pytest.approx(rates, rel=0.15)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_calibration_changes_predictions_and_the_key_of_the_cache(stored, encoding):
    def seen():
        key = Key(machine()).name
        return key, saturate.optimize(abs).explain("f32[20000000]").to_dict()["after"]["seconds"]

    old_key, old_seconds = seen()
    stored.write_text(VERSION_1, encoding)
    key, seconds = seen()
    assert key != old_key and seconds > 2 * old_seconds


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 4000,
        VERSION_1[:-9],
        VERSION_1 + " " * 5000,
        *(VERSION_1.replace("1.5e9", bad) for bad in ("0", "NaN", '"fast"', "null")),
        VERSION_1.replace("hertz", "speed"),
        VERSION_1.replace(": 1,", ": 2,"),
    ],
    ids=lambda text: text[:30],
)
def test_a_damaged_file_is_ignored(stored, text):
    default = machine()
    stored.write_text(text)
    assert machine() == default
