"""What the runtime and the linker need of a POSIX system."""

import contextlib
import ctypes
import mmap
import time
from pathlib import Path
from string import Template


def system_functions() -> str:
    """LLVM text that defines the `os.*` functions, which are all that the runtime's core calls."""
    text = Path(__file__).with_suffix(".ll").read_text("utf-8")
    return Template(text).substitute(
        CLOCK_MONOTONIC=time.CLOCK_MONOTONIC,
        MADV_HUGEPAGE=getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL),  # only Linux has it
    )


def load_compiler_support() -> None:
    """Generated code may call the C compiler's support routines, as for float16 conversions."""
    with contextlib.suppress(OSError):
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
