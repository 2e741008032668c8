"""What a command works on: a function in a Python file, a .sat file or an ONNX model."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import click

import saturate
from saturate.cli.errors import describe
from saturate.ir.errors import Error
from saturate.ir.program import Program
from saturate.optimize import Optimized
from saturate.options import NUMERICS_MODES

if TYPE_CHECKING:
    from saturate.rewrites.rule import Rule

SUFFIXES = (".py", ".sat", ".onnx")
MOST_PYTHON_BYTES = 16 << 20


def existing(path: str | Path) -> Path:
    if not os.path.isfile(path):
        raise Error(f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}")
    return Path(path)


def writable(path: Path, sources: Iterable[str] = ()) -> Path:
    """Where an output goes. It is checked before the work, and replaced whole after it."""
    if path.exists() and any(os.path.exists(x) and path.samefile(x) for x in sources):
        raise Error(f"cannot write {path}: the command reads that file")
    if not path.resolve().parent.is_dir() or (path.exists() and not path.is_file()):
        raise Error(f"cannot write {path}: it must be a file in a folder that exists")
    return path.resolve()


def imported(path: str | Path) -> ModuleType:
    """Run a Python file as a module, with its folder on the path as a script's would be."""
    file = existing(path).resolve()
    if file.stat().st_size > MOST_PYTHON_BYTES:
        raise Error(f"{path} has more than {MOST_PYTHON_BYTES} bytes")
    name = file.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(file):
            return sys.modules[name]
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    try:
        exec(loader.source_to_code(file.read_bytes(), str(file)), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise Error(f"cannot import {path}: {describe(error, str(file))}") from error
    return module


def rules_in(path: str | Path) -> list[Rule]:
    from saturate.rewrites.rule import Rule

    found = [x for x in vars(imported(path)).values() if isinstance(x, Rule)]
    if not found:
        raise Error(f"{path} declares no rule; see saturate.rule")
    return list(dict.fromkeys(found))


def _function(path: str, name: str | None) -> Any:
    found = module = imported(path)
    own = [
        key
        for key, x in vars(module).items()
        if callable(x) and getattr(x, "__module__", None) == module.__name__
    ]
    has = f"it defines {', '.join(own) or 'none'}"
    if not name:
        raise Error(f"name a function, as in {path}:FUNCTION; {has}")
    for part in name.split("."):
        if not hasattr(found, part):
            raise Error(f"{path} has no function {name!r}; {has}")
        found = getattr(found, part)
    if not callable(found) and not isinstance(found, Program):
        raise Error(f"{name} in {path} is not a function, but a {type(found).__name__}")
    return found


def _program(path: str, name: str | None) -> Any:
    found = saturate.load(existing(path))
    programs = found if isinstance(found, Mapping) else {found.name: found}
    if not name and len(programs) == 1:
        return next(iter(programs.values()))
    if (name or "main") not in programs:
        raise Error(f"name one of the programs in {path}, as in {path}:NAME: {', '.join(programs)}")
    return programs[name or "main"]


def split(target: str) -> tuple[str, str | None]:
    """A target's file, and the name after it if there is one."""
    if ":" in target and Path(target).suffix.lower() not in SUFFIXES:
        path, _, name = target.rpartition(":")
        return path, name.strip() or None
    return target, None


def load(target: str) -> Any:
    """What `optimize` takes, for FILE.py:FUNCTION, FILE.sat[:PROGRAM] or FILE.onnx."""
    path, name = split(target)
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES or (suffix == ".onnx" and name):
        raise Error(f"expected FILE.py:FUNCTION, FILE.sat or FILE.onnx, not {target!r}")
    if suffix != ".onnx":
        return (_function if suffix == ".py" else _program)(path, name)
    if importlib.util.find_spec("onnx") is None:
        raise Error("ONNX models need the onnx package: pip install onnx")
    return existing(path)


def compile_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that `optimized` takes."""
    for option in (
        click.option(
            "--rules", multiple=True, metavar="FILE.py", help="Add the rules that a file declares."
        ),
        click.option(
            "--budget", type=click.IntRange(0), metavar="N", help="Add at most N e-nodes."
        ),
        click.option(
            "--disable", "disabled", multiple=True, metavar="RULE", help="Leave a rule out."
        ),
        click.option("--threads", type=click.IntRange(1), metavar="N", help="Use N threads."),
        click.option(
            "--numerics",
            type=click.Choice(NUMERICS_MODES, case_sensitive=False),
            help="Which rewrites are allowed.  [default: safe]",
        ),
    ):
        command = option(command)
    return command


def _unwrapped(found: Any) -> tuple[Any, dict[str, Any]]:
    """What a function or a method was before it was optimized, and the options that it got."""
    if isinstance(found, MethodType) and isinstance(found.__func__, Optimized):
        function, options = _unwrapped(found.__func__)
        if isinstance(dynamic := options["dynamic"], Mapping):  # positions no longer count `self`
            options["dynamic"] = {k if isinstance(k, str) else k - 1: v for k, v in dynamic.items()}
        return MethodType(function, found.__self__), options
    if not isinstance(found, Optimized):
        return found, {"rules": ()}
    names = "numerics", "threads", "rules", "budget", "disabled"
    options = {name: getattr(found.options, name) for name in names}
    return found.__saturate_inline__(), options | {
        "cache": found._shared.cache,
        "dynamic": found._dynamic,
    }


def optimized(target: str, rules: Sequence[str], fallback: bool = False, **given: Any) -> Optimized:
    """A function that is optimized already keeps the options that are not given."""
    found, options = _unwrapped(load(target))
    options["rules"] += tuple(rule for path in rules for rule in rules_in(path))
    options |= {name: value for name, value in given.items() if value not in (None, ())}
    return saturate.optimize(found, fallback=fallback, **options)
