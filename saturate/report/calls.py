"""The call that a report explains: its program, and the means to run it again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from saturate.calls.traced_call import TracedCall
from saturate.frontend.prebuilt import Ready
from saturate.ir.types import as_dtype


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    traced: TracedCall
    seen: Sequence[Any]  # what the traced call's guards read

    @property
    def reference(self) -> str:
        return "the interpreter" if isinstance(self.function, Ready) else "NumPy"

    def plainly(self) -> Any:
        with np.errstate(all="ignore"):
            return self.function(*self.args, **self.kwargs)

    def inputs(self) -> list[np.ndarray]:
        """The program's inputs, dense. They may share the caller's memory."""
        arrays = [input.memory(self.seen[input.read]) for input in self.traced.inputs]
        return [np.require(array, as_dtype(array.dtype), ["C", "A"]) for array in arrays]

    def written(self) -> list[np.ndarray]:
        """The caller's memory that the call writes."""
        inputs = self.traced.inputs
        return [input.memory(self.seen[input.read]) for input in inputs if input.written]

    @contextlib.contextmanager
    def undone(self) -> Iterator[Callable[[], None]]:
        """Puts back what the call writes: at the end, and when the yielded function is called."""
        saved = [(memory, memory.copy()) for memory in self.written()]

        def undo() -> None:
            for memory, data in saved:
                memory[...] = data

        try:
            yield undo
        finally:
            undo()
