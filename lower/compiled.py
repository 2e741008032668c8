"""A Binary, with the ops that Python runs when its code asks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from saturate.ir.program import Op
from saturate.ir.types import Tensor
from saturate.lower.binary import Binary


@dataclasses.dataclass(frozen=True)
class Compiled:
    binary: Binary
    host_ops: tuple[Op, ...] = ()  # library calls and `redo` ops, by their number in the code

    def with_code(self, code: bytes, *parts: bytes) -> Compiled:
        return Compiled(dataclasses.replace(self.binary, code=code, parts=parts), self.host_ops)

    def with_constants(self, constants: Iterable[Tensor]) -> Compiled:
        return Compiled(dataclasses.replace(self.binary, constants=tuple(constants)), self.host_ops)
