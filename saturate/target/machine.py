"""The description of a machine that costs and schedules are derived from."""

from dataclasses import dataclass

LINE = 64  # bytes in a cache line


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
