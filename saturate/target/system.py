"""What the runtime and the linker need of an operating system."""

import contextlib
import ctypes
from pathlib import Path
from string import Template
from typing import NamedTuple

from saturate.ir.errors import Error


class System(NamedTuple):
    name: str
    triple: str  # LLVM's, with `{}` for the architecture
    file: str  # it defines the `os.*` functions
    constants: dict[str, int]  # those of its C headers that the file names
    support: tuple[str, ...] = ()  # the compiler's support routines that the file defines too


LINUX = System(
    "linux", "{}-unknown-linux-gnu", "posix.ll", {"CLOCK_MONOTONIC": 1, "MADV_HUGEPAGE": 14}
)
# It has no huge pages, and 0 is MADV_NORMAL.
MACOS = System(
    "macos", "{}-apple-macosx11.0", "posix.ll", {"CLOCK_MONOTONIC": 6, "MADV_HUGEPAGE": 0}
)
WINDOWS = System(
    "windows",
    "{}-pc-windows-msvc",
    "windows.ll",
    {},
    ("__extendhfsf2", "__truncsfhf2", "__truncdfhf2"),
)
SYSTEMS = {system.name: system for system in (LINUX, MACOS, WINDOWS)}


def system_of(triple: str) -> System:
    for word, system in ("linux", LINUX), ("apple", MACOS), ("windows", WINDOWS):
        if word in triple.split("-"):
            return system
    raise Error(f"saturate generates code for Linux, macOS and Windows, not {triple}")


def system_functions(system: System) -> str:
    """LLVM text that defines the `os.*` functions, which are all that the runtime's core calls."""
    text = Path(__file__).with_name(system.file).read_text("utf-8")
    return Template(text).substitute(system.constants)


def load_compiler_support() -> None:
    """Generated code may call the C compiler's support routines, as for float16 conversions."""
    with contextlib.suppress(OSError):
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
