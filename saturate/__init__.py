"""An equality-saturation optimizer for array programs."""

from importlib import import_module
from typing import TYPE_CHECKING

from saturate import folders as folders  # importing it lets a checkout find lower/ and rewrites/
from saturate.process.startup import uncollected

with uncollected():
    from saturate import ops
    from saturate.frontend import trace
    from saturate.ir.composite import composite
    from saturate.ir.errors import Error, UnsupportedError
    from saturate.ir.parameter import Parameter
    from saturate.ir.program import Program
    from saturate.ir.structure import (
        group,
        named_constant,
        named_output,
        tuple_combine,
        tuple_slice,
        tuple_split,
    )
    from saturate.ops.placing import reshard
    from saturate.optimize import optimize
    from saturate.process.launcher import watch_if_launched

if TYPE_CHECKING:
    from saturate.autodiff import (
        custom_vjp,
        grad,
        hessian,
        jacobian,
        jvp,
        stop_gradient,
        value_and_grad,
        vjp,
    )
    from saturate.decomposition import decompose
    from saturate.exporting.loading import load_compiled
    from saturate.exporting.writing import export
    from saturate.ir.distributed.mesh import Mesh, Partial, Replicate, Shard
    from saturate.ir.text.module import Module
    from saturate.ir.text.parser import parse
    from saturate.report import Report
    from saturate.rewrites.check.checking import check_rule
    from saturate.rewrites.rule import rule
    from saturate.sharding.array import ShardedArray, distribute
    from saturate.storage import load, save

__all__ = [
    "Error",
    "Mesh",
    "Module",
    "Parameter",
    "Partial",
    "Program",
    "Replicate",
    "Report",
    "Shard",
    "ShardedArray",
    "UnsupportedError",
    "check_rule",
    "composite",
    "custom_vjp",
    "decompose",
    "distribute",
    "export",
    "grad",
    "group",
    "hessian",
    "jacobian",
    "jvp",
    "load",
    "load_compiled",
    "named_constant",
    "named_output",
    "ops",
    "optimize",
    "parse",
    "reshard",
    "rule",
    "save",
    "stop_gradient",
    "trace",
    "tuple_combine",
    "tuple_slice",
    "tuple_split",
    "value_and_grad",
    "vjp",
]

# These modules load on the first use of one of their names, which keeps `import saturate` short.
_LAZY = {
    "autodiff": (
        *("custom_vjp", "grad", "hessian", "jacobian", "jvp"),
        *("stop_gradient", "value_and_grad", "vjp"),
    ),
    "decomposition": ("decompose",),
    "exporting.loading": ("load_compiled",),
    "exporting.writing": ("export",),
    "ir.distributed.mesh": ("Mesh", "Partial", "Replicate", "Shard"),
    "ir.text.module": ("Module",),
    "ir.text.parser": ("parse",),
    "report": ("Report",),
    "rewrites.check.checking": ("check_rule",),
    "rewrites.rule": ("rule",),
    "sharding.array": ("ShardedArray", "distribute"),
    "storage": ("load", "save"),
}

watch_if_launched()


def __getattr__(name: str) -> object:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"saturate.{module}"), name)
    raise AttributeError(f"module 'saturate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
