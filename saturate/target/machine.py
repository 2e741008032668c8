"""The description of a machine that costs and schedules are derived from."""

import functools
from dataclasses import dataclass

from saturate.ir.errors import Error
from saturate.target.aarch64 import AArch64
from saturate.target.architecture import Architecture
from saturate.target.system import WINDOWS, System, system_of
from saturate.target.x86 import X86

LINE = 64  # bytes in a cache line
MAX_THREADS = 1024  # the size of the thread pool's table

ARCHITECTURES = X86(), AArch64()


def architecture_of(triple: str) -> Architecture:
    for architecture in ARCHITECTURES:
        if triple.startswith(architecture.names):
            return architecture
    raise Error(f"saturate generates code for x86-64 and AArch64, not {triple}")


@dataclass(frozen=True)
class Machine:
    """Sizes are in bytes. Bandwidths are in bytes a cycle, for one core."""

    triple: str
    cpu: str
    features: str  # LLVM's feature string
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    threads: int
    l1: int
    l2: int
    l3: int
    hertz: float = 3.0e9
    l2_bandwidth: float = 32.0
    l3_bandwidth: float = 14.0
    memory_bandwidth: float = 4.5

    @property
    def architecture(self) -> Architecture:
        return architecture_of(self.triple)

    @property
    def system(self) -> System:
        return system_of(self.triple)

    @functools.cached_property
    def divider_pace(self) -> float:
        return self.architecture.divider_pace(self.cpu, self.vector_bytes)

    @property
    def shuffle_bytes(self) -> int:
        return self.architecture.shuffle_bytes(self.features.split(","), self.vector_bytes)

    @property
    def invalid_flag(self) -> int:
        """`FE_INVALID` of the C library."""
        return 16 if self.system is WINDOWS else 1

    def has_masked_store(self, item_bytes: int) -> bool:
        return self.architecture.has_masked_store(self.features.split(","), item_bytes)

    def widens_bytes(self, lanes: int) -> bool:
        return self.architecture.widens_bytes(self.features.split(","), lanes)
