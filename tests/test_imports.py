"""The layout: imports flow one way between parts and between subfolders, and cycles stay small."""

import ast
import collections
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BASE = {"folders", "process", "options", "ir", "target", "numpy_loops"}
BACK_END = {*BASE, "plan", "lower"}
MAY_IMPORT = {
    "process": set(),
    "options": set(),
    "numpy_loops": set(),
    "folders": set(),
    "ir": {"folders"},
    "target": {"ir"},
    "calls": {"ir"},
    "ops": {"calls", "ir", "numpy_loops"},
    "plan": {"ir", "target"},
    "storage": {"ir", "sharding"},
    "decomposition": {"ir"},
    "onnx": {"ir", "ops"},
    "rewrites": {*BASE, "ops", "plan"},
    "search": {*BASE, "plan", "rewrites"},
    "lower": {*BASE, "calls", "plan"},
    "cache": BACK_END,
    "compiler": {*BACK_END, "rewrites", "search", "cache"},
    "frontend": {"ir", "calls", "ops", "onnx"},
    "autodiff": {"ir", "calls", "ops", "frontend"},
    "sharding": {*BASE, "plan", "rewrites", "search", "compiler", "decomposition"},
}
for last in "running", "report", "optimize", "exporting", "__init__", "cli":
    MAY_IMPORT[last] = set(MAY_IMPORT)
MAY_IMPORT["__main__"] = {"cli"}

# Each imports only those before it. A dot stands for the files of the part itself.
SUBFOLDERS = {
    "ir": "expr . distributed passes text",
    "plan": "nests scheduling .",
    "rewrites": ". algebra loops check",
    "search": "egraphs extract fusion .",
    "lower": ". emit loops kernel draws routines program runtime",
    "frontend": "source state arrays control effects draws scipy python .",
}
# `Program` has public methods that run it and print it, and expressions raise the IR's errors.
AGAINST_THE_ORDER = {
    ("ir.program", "ir.passes.flatten"),
    ("ir.program", "ir.text.printer"),
    ("ir.expr.polynomial", "ir.errors"),
}
LARGEST_CYCLE, LARGEST_FOLDER = 6, 20


def _modules():
    found = {}
    for top in "saturate", "rewrites", "lower":
        for file in (ROOT / top).rglob("*.py"):
            parts = file.relative_to(ROOT).with_suffix("").parts
            parts = parts[1:] if top == "saturate" else parts
            found[".".join(parts).removesuffix(".__init__")] = file
    return found


MODULES = _modules()


def imported(code):
    """Our modules that the code imports: at its top, inside functions or for annotations."""
    found = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            for alias in node.names:
                package, *path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                known = (".".join(path[:n]) for n in range(len(path), 0, -1))
                if package == "saturate":
                    found.add(next((name for name in known if name in MODULES), "__init__"))
    return found


IMPORTS = {name: imported(file.read_text(encoding="utf-8")) for name, file in MODULES.items()}


def part_of(module):
    """The package `onnx` also presents a session, which stands on `optimize`."""
    return "__init__" if module in ("onnx", "onnx.session") else module.partition(".")[0]


def test_the_allowed_imports_have_no_cycle():
    order = list(graphlib.TopologicalSorter(MAY_IMPORT).static_order())
    assert set(order) == set(map(part_of, MODULES))


def test_a_part_imports_only_earlier_ones():
    assert not [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if part_of(other) not in {part_of(module), *MAY_IMPORT[part_of(module)]}
    ]


@pytest.mark.parametrize("part", SUBFOLDERS)
def test_a_subfolder_imports_only_earlier_ones(part):
    def place(module):
        folder = MODULES[module].parent
        names = folder.parts[len(folder.parts) - folder.parts[::-1].index(part) :]
        return SUBFOLDERS[part].split().index(names[0] if names else ".")

    pairs = [(a, b) for a in IMPORTS for b in IMPORTS[a] if part_of(a) == part == part_of(b)]
    assert {(a, b) for a, b in pairs if place(a) < place(b)} <= AGAINST_THE_ORDER


def test_cycles_are_small():
    def reached(start):
        found, waiting = set(), [start]
        while waiting:
            new = IMPORTS[waiting.pop()] - found
            found |= new
            waiting += new
        return found

    reach = {module: reached(module) for module in IMPORTS}
    cycles = {frozenset(b for b in reach[a] if a in reach[b]) for a in reach}
    assert not [sorted(cycle) for cycle in cycles if len(cycle) > LARGEST_CYCLE]


def test_folders_are_small():
    folders = {
        file.parent for name, file in MODULES.items() if not name.startswith(("ops", "onnx.op"))
    }
    sizes = {folder: sum(path.is_file() for path in folder.iterdir()) for folder in folders}
    assert max(sizes.values()) <= LARGEST_FOLDER, sizes


def test_no_two_classes_have_one_name():
    places = collections.defaultdict(list)
    for module, file in MODULES.items():
        for node in ast.parse(file.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                places[node.name].append(module)
    assert not {name: modules for name, modules in places.items() if len(modules) > 1}


def test_an_import_inside_a_function_is_seen():
    code = "def f():\n    from saturate import cli, optimize\n    import saturate.lower.jit, numpy"
    assert imported(code) == {"cli", "optimize", "lower.jit"}
