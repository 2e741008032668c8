"""The op that hides a value from differentiation."""

from typing import Any

from saturate.ir.composite import composite
from saturate.ir.value import Value


@composite
def stop_gradient(x: Value) -> Value:
    """`x`, as a constant to `grad`."""
    return x


@stop_gradient.gradient
def _no_gradient(cotangent: Value, result: Value, x: Value) -> dict[str, Any]:
    return {}
