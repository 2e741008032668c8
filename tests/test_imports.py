"""Imports flow one way: each part of the package imports only the parts listed for it."""

import ast
import graphlib
from pathlib import Path

import pytest

from saturate.folders import BESIDE, PACKAGE

BACK_END = {"ir", "plan", "lower"}
MAY_IMPORT = {
    "folders": set(),
    "ir": {"folders"},
    "launcher": set(),
    "startup": set(),
    "ops": {"ir"},
    "plan": {"ir"},
    "storage": {"ir"},
    "decomposition": {"ir"},
    "onnx": {"ir", "ops"},
    "rewrites": {"ir", "ops", "plan"},
    "search": {"ir", "plan", "rewrites"},
    "lower": {"ir", "plan"},
    "cache": {*BACK_END, "folders"},
    "compiler": {*BACK_END, "search", "cache"},
    "frontend": {"ir", "ops", "onnx"},
    "autodiff": {"ir", "ops", "frontend"},
    "native": {*BACK_END, "frontend"},
    "sharding": {"ir", "plan", "rewrites", "search", "compiler", "decomposition", "launcher"},
}
MAY_IMPORT["report"] = set(MAY_IMPORT)
MAY_IMPORT["optimize"] = set(MAY_IMPORT)
MAY_IMPORT["__init__"] = set(MAY_IMPORT)
MAY_IMPORT["cli"] = set(MAY_IMPORT)
MAY_IMPORT["__main__"] = {"cli"}
PARTS = [
    path
    for path in sorted([*Path(PACKAGE).iterdir(), *map(Path, BESIDE.values())])
    if path.suffix == ".py" or any(path.glob("*.py"))
]


def imported(node):
    """The parts that the code imports when it runs, inside functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return set()
    names = []
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "imports are absolute"
        names = [f"{getattr(node, 'module', '')}.{x.name}".strip(".") for x in node.names]
    paths = [[*name.split("."), ""] for name in names]
    found = {p[1] if p[1] in MAY_IMPORT else "__init__" for p in paths if p[0] == "saturate"}
    return found.union(*map(imported, ast.iter_child_nodes(node)))


def test_the_allowed_imports_have_no_cycle():
    order = list(graphlib.TopologicalSorter(MAY_IMPORT).static_order())
    assert sorted(order) == sorted(part.stem for part in PARTS)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.stem)
def test_a_part_imports_only_earlier_ones(part):
    for file in part.rglob("*.py") if part.is_dir() else [part]:
        assert imported(ast.parse(file.read_text())) <= {part.stem, *MAY_IMPORT[part.stem]}, file


def test_an_import_inside_a_function_is_seen():
    code = "def f():\n    from saturate import cli, optimize\n    import saturate.lower.jit, numpy"
    assert imported(ast.parse(code)) == {"cli", "optimize", "lower"}
