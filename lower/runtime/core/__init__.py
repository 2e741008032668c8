"""The part of the runtime that knows nothing of Python: the thread pool, memory and scratch."""

from pathlib import Path
from string import Template

from saturate.target.machine import MAX_THREADS, Machine
from saturate.target.system import system_functions

SERVICES = ("saturate_parallel", "saturate_scratch")  # see `binary.py`
AFTER_FORK = ("forget_workers", "recover_blocks")  # a forked child calls these


def core_text(machine: Machine) -> str:
    """An LLVM module that needs only the C library."""
    files = (Path(__file__).with_name(f"{name}.ll") for name in ("memory", "scratch", "threads"))
    text = Template("\n".join(file.read_text("utf-8") for file in files))
    own = text.substitute(MAX_THREADS=MAX_THREADS, PAUSE=machine.architecture.pause)
    return f"{system_functions(machine.system)}\n{own}"
