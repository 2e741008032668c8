"""What a report adds for a program that is spread over a mesh."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from saturate.ir.distributed.mesh import Mesh
from saturate.ir.program import Program
from saturate.options import Options
from saturate.report.kernels import source_entry
from saturate.report.report import Report
from saturate.sharding.collectives import COLLECTIVES
from saturate.sharding.forecast import forecast


class ShardedReport(Report):
    """The costs and kernels are those of one rank. It needs neither MPI nor the other ranks."""

    def __init__(
        self, program: Program, options: Options, mesh: Mesh, placements: Sequence[Any] = ()
    ) -> None:
        self._mesh, self._forecast = mesh, forecast(program, mesh, placements, options)
        super().__init__(self._forecast.local.replace(name=program.name), options)
        self.program = self._forecast.placed.program

    def to_dict(self) -> dict[str, Any]:
        data, placed = super().to_dict(), self._forecast.placed
        data["mesh"] = list(self._mesh.shape)
        data["inputs"] = [
            {"name": var.name or str(at), "type": str(var.type), "placements": [*map(repr, each)]}
            for at, (var, each) in enumerate(zip(placed.program.inputs, placed.inputs, strict=True))
        ]
        data["library_calls"] = [c for c in data["library_calls"] if c["op"] not in COLLECTIVES]
        data["collectives"] = [
            {
                "kind": c.kind,
                "bytes": c.bytes,
                "ranks": c.ranks,
                "runs": c.repeats,
                "source": source_entry(c.source),
            }
            for c in self._forecast.collectives
        ]
        return data
