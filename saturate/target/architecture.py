"""What code generation and the cost model ask of an instruction set."""

import abc
from collections.abc import Collection, Mapping
from typing import NamedTuple

Features = Collection[str]  # in LLVM's spelling, such as "+avx2"


class VectorUnit(NamedTuple):
    vector_bytes: int
    registers: int
    has_fma: bool


class Architecture(abc.ABC):
    names: tuple[str, ...]  # how a triple may start
    # LLVM's names of processors, by the features that decide their vectors. LLVM ends the process
    # on a name that it does not know, so names are checked against these.
    cpus: Mapping[str, str]
    baseline_cpu: str  # its code runs on all the others
    pause: str  # the LLVM instruction for one step of a busy wait
    store_fence: str  # the one that makes stores past the caches visible to other threads

    @abc.abstractmethod
    def level(self, cpu: str) -> tuple[str, str]:
        """A generic CPU with the vectors of this one, and all the features that its code needs."""

    @abc.abstractmethod
    def vector_unit(self, features: Features) -> VectorUnit: ...

    @abc.abstractmethod
    def shuffle_bytes(self, features: Features, vector_bytes: int) -> int:
        """The bytes of a register within which a shuffle of narrow integers is one instruction."""

    @abc.abstractmethod
    def has_masked_store(self, features: Features, item_bytes: int) -> bool:
        """Whether one instruction stores some lanes and leaves the others' memory untouched."""

    def widens_bytes(self, features: Features, lanes: int) -> bool:
        """Whether vectors of so many words of bytes are multiplied as pairs of 16-bit numbers."""
        return False

    @abc.abstractmethod
    def divider_pace(self, cpu: str, vector_bytes: int) -> float:
        """The time of a vector's division or square root, relative to the cost model's table."""
