"""Modules: named programs that may share parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from saturate.ir.errors import Error
from saturate.ir.parameter import Parameter
from saturate.ir.passes.flatten import states_of
from saturate.ir.program import Program
from saturate.ir.text.printer import Printer


def parameters_of(programs: Iterable[Program]) -> dict[str, Parameter]:
    """The parameters that these programs use, by name."""
    found: dict[str, Parameter] = {}
    for state in (state for program in programs for state in states_of(program)):
        if found.setdefault(state.name, Parameter.of(state)).state is not state:
            raise Error(f"two different parameters are called {state.name!r}")
    return found


class Module(Mapping[str, Program]):
    """Programs by name, given as a mapping or as a list of programs with names of their own."""

    def __init__(
        self, programs: Mapping[str, Program] | Iterable[Program] = (), name: str = "main"
    ) -> None:
        self.name = name
        self._programs: dict[str, Program] = {}
        pairs = (
            programs.items()
            if isinstance(programs, Mapping)
            else ((getattr(program, "name", ""), program) for program in programs)
        )
        for key, program in pairs:
            if not isinstance(program, Program) or not isinstance(key, str):
                raise TypeError("a Module holds Programs by name; trace a function to get one")
            if key in self._programs:
                raise Error(f"there are two programs called {key!r}")
            self._programs[key] = program if program.name == key else program.replace(name=key)

    @property
    def parameters(self) -> dict[str, Parameter]:
        return parameters_of(self.values())

    def __getitem__(self, name: str) -> Program:
        if name not in self._programs:
            raise KeyError(f"module {self.name} has no program {name!r}, only {list(self)}")
        return self._programs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._programs)

    def __len__(self) -> int:
        return len(self._programs)

    def __repr__(self) -> str:
        return Printer().document(self.values(), self.name)
