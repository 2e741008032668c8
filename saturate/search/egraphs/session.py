"""A session with egglog: commands in as text, rows in and out as tables of integers."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

from saturate.ir.errors import Error
from saturate.search.egraphs.loader import bindings


class EGraph:
    """One egglog database, for use in a `with` block on one thread.

    Python sees Ctrl-C only between commands, so run one iteration at a time.
    """

    def __enter__(self) -> EGraph:
        self._graph = bindings().EGraph()
        self._folder = tempfile.TemporaryDirectory(prefix="saturate-")
        self._file = os.path.join(self._folder.name, "rows")
        self._quoted = '"' + self._file.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return self

    def __exit__(self, *exception: object) -> None:
        del self._graph  # it must be dropped by the thread that made it
        self._folder.cleanup()

    def run(self, *commands: str) -> list[Any]:
        """Run each command, and return their outputs. Parsing is quadratic in a command's size."""
        outputs = []
        for command in commands:
            try:
                outputs += self._graph.run_program(*self._graph.parse_program(command))
            except BaseException as error:
                if type(error).__name__ not in ("EggSmolError", "PanicException"):
                    raise
                raise Error(f"the search failed in egglog: {error}") from None
        return outputs

    def step(self, ruleset: str) -> bool:
        """Run one iteration of a ruleset. Whether it changed anything."""
        (output,) = self.run(f"(run {ruleset} 1)")
        return output.report.updated

    def load(self, relation: str, rows: Iterable[Sequence[int]]) -> None:
        """Add rows to a relation of i64 columns."""
        text = "\n".join(["\t".join(map(str, row)) for row in rows])
        if text:
            with open(self._file, "w", encoding="ascii") as file:
                file.write(text)
            self.run(f"(input {relation} {self._quoted})")

    def size(self, table: str) -> int:
        (output,) = self.run(f"(print-size {table})")
        return output.size

    def rows(self, relation: str) -> list[tuple[int, ...]]:
        """The rows of a relation of i64 columns. Cheaper than `tables` for one small table."""
        self.run(f"(print-function {relation} :file {self._quoted} :mode csv)")
        with open(self._file, encoding="ascii") as file:
            return [tuple(map(int, line.split(",")[1:-1])) for line in file]

    def tables(self, *names: str) -> dict[str, list[tuple[int, ...]]]:
        """The rows of these tables, each its inputs and then its output.

        An i64 is itself. An e-class is a number that is the same in all of them.
        """
        functions, classes = self._graph.freeze().functions, {}  # type: ignore[var-annotated]

        def number(value: Any) -> int:
            return classes.setdefault(value, len(classes))

        found = {}
        for name in names:
            table = functions[name]
            readers = [
                self._graph.value_to_i64 if sort == "i64" else number
                for sort in (*table.input_sorts, table.output_sort)
            ]
            found[name] = [
                tuple([read(x) for read, x in zip(readers, (*row.inputs, row.output), strict=True)])
                for row in table.rows
            ]
        return found
