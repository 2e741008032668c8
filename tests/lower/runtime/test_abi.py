"""A wrong offset is an error at load, and calls are right with and without each shortcut."""

import sys
import types

import numpy as np
import pytest

import saturate
from saturate.lower.runtime.python import abi, loader
from tests.lower.runtime.test_entry import X, check, optimize

OFFSETS = "TYPE LENGTH NUMBER TUPLE_ITEMS BYTES_DATA DATA RANK SHAPE STRIDES DTYPE FLAGS"
SETTINGS = types.ModuleType("settings")


@pytest.mark.parametrize("name", [*OFFSETS.split(), "C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
def test_a_wrong_constant_stops_the_load(monkeypatch, name):
    code = loader.runtime().code
    monkeypatch.setattr(abi, name, getattr(abi, name) + 8 if name in OFFSETS else 0x4)
    with pytest.raises(saturate.Error, match="is not laid out as expected"):
        loader.Runtime(code)


def test_this_interpreter_has_the_shortcuts():
    assert len(abi.field_offsets()) == 5 and abi.error_state_name()
    assert abi.dicts_have_versions() == (sys.version_info < (3, 13))


@pytest.mark.parametrize("shortcuts", [True, False])
def test_changes_to_functions_cells_and_namespaces_are_seen(monkeypatch, shortcuts):
    if not shortcuts:
        monkeypatch.setattr(abi, "field_offsets", dict)
        monkeypatch.setattr(abi, "dicts_have_versions", bool)
    SETTINGS.step, SETTINGS.gain, shift = np.floor, 2.0, 1.0

    def inner(x, scale=(3.0, 1), *, bias=0.5):
        return abs(SETTINGS.step(x / 4) * SETTINGS.gain) * scale[0] + bias + shift

    def other(x, scale=None, *, bias=None):
        return x * scale[0] - bias - shift

    fast = optimize(lambda x: inner(x))
    for change in [
        lambda: None,
        lambda: setattr(SETTINGS, "unrelated", object()),
        lambda: setattr(SETTINGS, "step", np.ceil),
        lambda: setattr(SETTINGS, "gain", -4.0),
        lambda: monkeypatch.setitem(globals(), "abs", np.negative),
        lambda: monkeypatch.delitem(globals(), "abs"),
        lambda: setattr(inner, "__defaults__", ((5.0, 1),)),
        lambda: setattr(inner, "__kwdefaults__", {"bias": 7.0}),
        lambda: setattr(inner.__closure__[0], "cell_contents", 9.0),
        lambda: setattr(inner, "__code__", other.__code__),
    ]:
        change()
        assert check(fast, X) == check(fast, X) == []
    del inner.__closure__[0].cell_contents
    with pytest.raises(NameError):
        fast(X)
    inner.__closure__[0].cell_contents, inner.__defaults__ = 9.0, None
    with pytest.raises(saturate.UnsupportedError, match="missing 1 required"):
        fast(X)


def test_python_checks_the_call_if_the_error_state_cannot_be_read(monkeypatch):
    monkeypatch.setattr(abi, "error_state_name", lambda: None)
    assert "_python_call" in check(optimize(lambda x: x + 1), X)
