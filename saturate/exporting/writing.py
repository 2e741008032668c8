"""`export`: checks its options, compiles for each processor and writes the file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from saturate.exporting import units
from saturate.exporting.capturing import Captured, capture
from saturate.exporting.compiling import generate
from saturate.exporting.container import PartWriter
from saturate.exporting.header import c_header, c_prefix
from saturate.exporting.objects import c_object
from saturate.exporting.processors import Processor, processor_named
from saturate.ir.errors import Error
from saturate.ir.types import Tensor
from saturate.lower.runtime.python.loader import runtime_code
from saturate.optimize import Optimized, optimize
from saturate.options import Options
from saturate.process.forking import COMPILING
from saturate.storage import replacing
from saturate.target.host import named_machine

_OPTIONS = "numerics", "threads", "rules", "budget", "disabled"


def export(
    program: Any,
    path: str | os.PathLike[str],
    *args: Any,
    cpu: str | Iterable[str] | None = None,
    typical: Mapping[str, int] | None = None,
    **options: Any,
) -> None:
    """Compile ahead of time: to a .satx file for `load_compiled`, or to a .o file and its .h.

    `program` is what `optimize` takes, and `args` are as for `trace`. A Program or a model states
    its own. `cpu` names one or more processors, by default this one. `typical` maps symbolic sizes
    to the values to plan for. The `options` are numerics, threads, rules, budget and disabled.
    """
    if unknown := options.keys() - set(_OPTIONS):
        known = ", ".join(("cpu", "typical", *_OPTIONS))
        raise TypeError(f"export() has no option {min(unknown)!r}; it has {known}")
    path = Path(path)
    if (suffix := path.suffix.lower()) not in (".satx", ".o"):
        raise ValueError(f"export() writes a .satx file or a .o file, not {str(path)!r}")
    for file in {path, path.with_suffix(".h") if suffix == ".o" else path}:
        if file.is_dir() or not file.parent.is_dir():
            fault = IsADirectoryError if file.is_dir() else FileNotFoundError
            raise fault(f"cannot export to {file}: it must be a file in a folder that exists")
    if program is None:
        raise TypeError("export() takes a function, a Program, an ONNX model or a path, not None")
    if isinstance(program, Optimized):
        options = {name: getattr(program.options, name) for name in _OPTIONS} | options
        function = program.__saturate_inline__()
        checked = optimize(function, **options).options
    else:
        program = optimize(program, **options)
        function, checked = program.__saturate_inline__(), program.options
    names = ["native"] if cpu is None else [cpu] if isinstance(cpu, str) else list(cpu)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"cpu must be a name or a list of names, not {cpu!r}")
    processors = [processor_named(name, checked.threads) for name in dict.fromkeys(names)]
    if suffix == ".o" and len(processors) > 1:
        raise Error("a .o file is for one cpu; export one for each")
    prefix = c_prefix(path) if suffix == ".o" else None
    with COMPILING:
        captured = capture(function, args, typical or {})
        if prefix:
            _write_object(path, prefix, captured, checked, processors[0])
        else:
            _write_satx(path, captured, checked, processors)


def _write_object(
    path: Path, prefix: str, captured: Captured, options: Options, processor: Processor
) -> None:
    generated = generate(captured.program, options, processor.machine)
    code = c_object(prefix, captured, generated, processor)
    header = c_header(prefix, captured, generated.lowered.compiled.binary, processor)
    with replacing(path.with_suffix(".h")) as text, replacing(path) as file:
        text.write(header.encode("ascii"))
        file.write(code)


def _write_satx(
    path: Path, captured: Captured, options: Options, processors: Sequence[Processor]
) -> None:
    packer, program = PartWriter(), captured.program

    def code(processor: Processor) -> dict[str, Any]:
        machine = processor.machine
        unit = generate(program, options, machine).unit(processor.generated_for)
        baseline = named_machine(machine.architecture.baseline_cpu, machine.triple)
        return {
            "cpu": processor.name,
            "needs": processor.needs(),
            "runtime": packer.part(runtime_code(baseline)),
            "assumed": list(map(units.packed_size, program.assumptions)),
            "unit": units.packed_unit(unit, packer),
        }

    manifest = {
        "name": program.name,
        "names": captured.names,
        "inputs": [var.name for var in program.inputs],
        "arguments": captured.arguments,
        "result": captured.result,
        "states": [packer.tensor(Tensor(state.array)) for state in captured.states],
        "program": units.packed_program(program, packer),
        "numerics": options.numerics,
        "threads": options.threads,
        "disabled": sorted(options.disabled),
        "build": units.build(),
        "code": list(map(code, processors)),
    }
    with replacing(path) as file:
        packer.write(file, manifest)
