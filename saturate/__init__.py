"""An equality-saturation optimizer for array programs."""

from saturate import ops
from saturate.frontend import trace
from saturate.ir.errors import Error, UnsupportedError
from saturate.launcher import watch_if_launched
from saturate.optimize import optimize

__all__ = ["Error", "UnsupportedError", "ops", "optimize", "trace"]

from saturate.ir.composite import composite  # noqa: E402
from saturate.ir.parameter import Parameter  # noqa: E402
from saturate.ir.program import Program  # noqa: E402
from saturate.ir.structure import group, named_output  # noqa: E402

__all__ += ["Parameter", "Program", "composite", "group", "named_output"]

# These names load their modules on first use, which keeps `import saturate` short.
_LAZY = {
    "Module": "saturate.ir.module",
    "Report": "saturate.report",
    "decompose": "saturate.decomposition",
    "load": "saturate.storage",
    "parse": "saturate.ir.parser",
    "rule": "saturate.rewrites.rule",
    "check_rule": "saturate.rewrites.checking",
    "save": "saturate.storage",
    **dict.fromkeys(
        ("custom_vjp", "grad", "stop_gradient", "value_and_grad", "vjp"), "saturate.autodiff"
    ),
    **dict.fromkeys(("Mesh", "Partial", "Replicate", "Shard"), "saturate.ir.mesh"),
    **dict.fromkeys(("ShardedArray", "distribute"), "saturate.sharding.array"),
}
__all__ += _LAZY

watch_if_launched()


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _LAZY:
        raise AttributeError(f"module 'saturate' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
