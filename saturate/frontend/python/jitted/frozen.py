"""The globals of a Numba function, which keep the values that they had when Numba compiled it."""

from __future__ import annotations

import ast
import builtins
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from saturate.calls.guards import MISSING, same_value
from saturate.frontend.python.jitted.inference import is_jitted, is_number, numba
from saturate.frontend.source import lookup
from saturate.frontend.state.recording import refusal

# Numba copies a contiguous array of up to this many bytes, and reads any other where it is.
_COPIED_BYTES = 10**6
_LIBRARIES = ("numpy", "math", "cmath", "numba")


def dispatcher_of(jitted: Any) -> Any:
    """The object that has the Python function and what was compiled from it."""
    return jitted if hasattr(jitted, "py_func") else jitted._dispatcher


def _is_copied(x: Any) -> bool:
    return type(x) is np.ndarray and x.nbytes <= _COPIED_BYTES and x.flags.forc


def _same(a: Any, b: Any) -> bool:
    if _is_copied(a) and _is_copied(b):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    return same_value(a, b)


def _is_constant(x: Any) -> bool:
    if isinstance(x, tuple):
        return all(map(_is_constant, x))
    return x is None or is_number(x) or isinstance(x, str | np.dtype)


class Frozen:
    """A function's source, and the `values` of the names from outside it, such as "np.pi"."""

    def __init__(self, dispatcher: Any) -> None:
        self.function = function = dispatcher.py_func
        found = lookup.definition(function.__code__, function.__globals__)
        if found is None:
            raise refusal("a Numba function compiles only if its source is in a file")
        self.node: ast.FunctionDef | ast.Lambda = found[0]
        self.values = {n: x.copy("K") if _is_copied(x) else x for n, x in self._now().items()}
        self._before_numba = not dispatcher.overloads
        self.traced: dict[Any, Any] = {}  # the rewritten code for each signature

    def outer(self, node: ast.AST) -> tuple[str, Any] | None:
        """The name and the present value of a global, or of an attribute of a global module."""
        if isinstance(node, ast.Attribute):
            base = self.outer(node.value)
            if base and isinstance(base[1], types.ModuleType):
                return f"{base[0]}.{node.attr}", getattr(base[1], node.attr, MISSING)
        code = self.function.__code__
        if not isinstance(node, ast.Name) or node.id in (*code.co_varnames, *code.co_cellvars):
            return None
        if node.id in code.co_freevars:
            return node.id, self.function.__closure__[code.co_freevars.index(node.id)].cell_contents
        return node.id, self.function.__globals__.get(node.id, getattr(builtins, node.id, MISSING))

    def _now(self) -> dict[str, Any]:
        body = self.node.body if isinstance(self.node.body, list) else [self.node.body]
        found = (self.outer(node) for statement in body for node in ast.walk(statement))
        return dict(pair for pair in found if pair)

    def check_unchanged(self) -> None:
        now = self._now()
        for name, x in self.values.items():
            if not _same(x, now.get(name, MISSING)):
                raise refusal(f"{name} has changed since Numba compiled {self.function.__name__}")
            library = isinstance(x, types.ModuleType | numba().types.Type) or callable(x)
            if not (library or _is_constant(x) or type(x) is np.ndarray or x is MISSING):
                raise refusal(f"{name}, a {type(x).__name__}, is not supported in a Numba function")

    def check_compiled(self, compiled: Any) -> None:
        """Code that Numba compiled earlier, or took from its cache, may hold older values."""
        notes = compiled.type_annotation
        cached = not hasattr(notes, "blocks")
        if self._before_numba and not cached:
            return
        text = str(notes) if cached else "\n".join(map(str, _statements(notes.blocks)))
        for name, x in self.values.items():
            owner = self.values.get(name.partition(".")[0])
            if getattr(owner, "__name__", "").partition(".")[0] in _LIBRARIES:
                continue
            forms = [f"{scope}({name}: " for scope in ("global", "freevar")]
            data = _is_constant(x) or type(x) is np.ndarray
            named = is_jitted(x) and not cached and any(form in text for form in forms)
            shown = type(x) is not np.ndarray and any(f"{form}{x})" in text for form in forms)
            if (data or named) and not shown:
                raise refusal(
                    f"Numba has already compiled {self.function.__name__}, perhaps with another"
                    f" value of {name}; pass it as an argument"
                )


def _statements(blocks: dict[int, Any]) -> Iterator[Any]:
    for block in blocks.values():
        for statement in block.body:
            if hasattr(statement, "loop_body"):  # a parallel loop
                yield from _statements({-1: statement.init_block, **statement.loop_body})
            else:
                yield statement


_FROZEN: weakref.WeakKeyDictionary[Any, Frozen] = weakref.WeakKeyDictionary()


def frozen(dispatcher: Any) -> Frozen:
    """Compiling a function compiles those that it calls, so their values are taken first too."""
    if dispatcher not in _FROZEN:
        made = _FROZEN[dispatcher] = Frozen(dispatcher)
        for helper in filter(is_jitted, made.values.values()):
            frozen(dispatcher_of(helper))
    return _FROZEN[dispatcher]
