"""Every primitive has each part that the later stages ask it for."""

import importlib
import pkgutil

import pytest

import saturate
from saturate.ir.program import DEFINITIONS, Definition, Kind, OpTable
from saturate.lower.program.regions import STEPS
from saturate.plan.nests.nest import ELEMENTS, REDUCED_SHAPES, REDUCERS, STORES
from saturate.plan.plan import STEP_SECONDS
from saturate.search.extract.prices import PRICES

LOWERINGS = {
    Kind.OPAQUE: (STEPS, STEP_SECONDS),
    Kind.INDEXING: (ELEMENTS,),
    Kind.ELEMENTWISE: (ELEMENTS,),
    Kind.REDUCTION: (REDUCED_SHAPES, REDUCERS),
    Kind.PRODUCT: (REDUCED_SHAPES, REDUCERS),
    Kind.SCAN: (STORES,),
    Kind.WRITE: (STORES,),
}
# The kinds that an op can have, where its definition leaves that to a function.
VARYING = {
    "constant": (Kind.OPAQUE, Kind.INDEXING),
    "contract": (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.PRODUCT),
    "contract_bytes": (Kind.REDUCTION, Kind.PRODUCT),
}


@pytest.fixture(scope="module", autouse=True)
def every_op():
    for module in pkgutil.walk_packages(saturate.__path__, "saturate."):
        if not module.name.startswith(("saturate.__main__", "saturate.onnx")):
            importlib.import_module(module.name)


def lacking(definition):
    kinds = VARYING[definition.name] if callable(definition.kind) else (definition.kind,)
    tables = [PRICES, *(table for kind in kinds for table in LOWERINGS[kind])]
    return [table.part for table in tables if definition.name not in table]


def test_every_primitive_has_a_cost_and_a_lowering():
    found = {name: lacking(d) for name, d in DEFINITIONS.items() if d.primitive}
    assert {"view", "add", "redo", "linalg_solve"} <= set(found)
    assert not {name: parts for name, parts in found.items() if parts}


def test_every_entry_belongs_to_a_primitive():
    for table in {PRICES}.union(*LOWERINGS.values()):
        assert all(DEFINITIONS[key].primitive for key in table.entries if isinstance(key, str))


def test_a_missing_part_is_an_error_that_names_it(monkeypatch):
    new = Definition("new", lambda x: x, lambda x: x, kind=Kind.SCAN, may_fail=False)
    monkeypatch.setitem(DEFINITIONS, "new", new)
    assert lacking(new) == ["price", "store rule"]
    with pytest.raises(saturate.UnsupportedError, match="'new' has no price"):
        PRICES["new"]


@pytest.mark.parametrize(
    ("given", "missing"),
    [
        ({"may_fail": False}, "kind"),
        ({"kind": Kind.SCAN}, "may_fail"),
        ({"host": True}, "may_fail"),
    ],
)
def test_a_primitive_must_state_its_kind_and_whether_it_may_fail(given, missing):
    with pytest.raises(TypeError, match=f"needs {missing}="):
        Definition("new", lambda x: x, lambda x: x, **given)


def test_an_op_has_one_entry_in_a_table():
    table = OpTable("price")
    table.register("view")(min)
    with pytest.raises(ValueError, match="view already has a price"):
        table.register("view")(max)
