"""The functions of a program in LLVM text, as one module or as several."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeVar

from saturate.target.machine import Machine

T = TypeVar("T")
PART_LINES = 3000  # LLVM takes 0.2 s for so many, and 10 ms to start on a module
_NAME = re.compile(r"@f\d+\b")


class Written(Protocol):
    parameters: list[str]

    def body(self) -> str: ...


class _Function(NamedTuple):
    result: str
    head: str  # its parameters and attributes
    body: str


class LlvmModule:
    """`hand_on` is given parts of a large module as they are written, each a module of its own.

    `thread_limit` names an i64 outside the module, which caps the threads that were planned.
    """

    def __init__(
        self,
        machine: Machine,
        fuse_products: bool,
        hand_on: Callable[[str], object] | None = None,
        thread_limit: str | None = None,
    ) -> None:
        self.machine, self._hand_on, self.thread_limit = machine, hand_on, thread_limit
        self.fuse_products = fuse_products  # whether a product that is summed may skip its rounding
        self.declarations: dict[str, None] = {}
        self._names: dict[_Function, str] = {}
        self._functions: dict[str, _Function] = {}
        self._shared: dict[Any, Any] = {}
        self._waiting: list[str] = []
        self._lines = 0  # of those that are waiting
        self._handed: set[str] = set()

    def define(self, function: Written, result: str = "void", attributes: str = "") -> str:
        """The name of a function with this body. Equal functions are compiled once."""
        head = f"({', '.join(function.parameters)}) nounwind {attributes}"
        if (made := _Function(result, head, function.body())) not in self._names:
            self._names[made] = name = f"@f{len(self._names)}"
            self._functions[name] = made
            if self._hand_on and "noinline" in attributes:
                self._waiting.append(name)
                self._lines += made.body.count("\n")
                if self._lines >= PART_LINES:
                    self._hand_on(self._text(self._waiting, set(self._waiting)))
                    self._handed.update(self._waiting)
                    self._waiting, self._lines = [], 0
        return self._names[made]

    def shared(self, key: Any, make: Callable[[], T]) -> T:
        """What `make` gives, which is called once for each key."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def text(self) -> str:
        """All that has not been handed on."""
        return self._text([name for name in self._functions if name not in self._handed], set())

    def _text(self, roots: Iterable[str], shown: set[str]) -> str:
        names = list(roots)
        known = set(names)
        for name in names if shown else ():  # those that may be inlined are in each part
            if name not in self._handed:
                called = dict.fromkeys(_NAME.findall(self._functions[name].body))
                names += [other for other in called if other not in known]
                known.update(called)
        lines = list(self.declarations)
        for name, (result, head, body) in self._functions.items():
            if name in self._handed:
                lines.append(f"declare {result} {name}{head}")
            elif name in known:
                linkage = "" if name in shown else "internal "
                lines.append(f"define {linkage}{result} {name}{head} {body}")
        return "\n".join(lines)
