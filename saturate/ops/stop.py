"""The ops that hide a value from differentiation, or replace its rule. They compute nothing."""

from typing import Any

from saturate.ir.composite import composite
from saturate.ir.errors import expect
from saturate.ir.program import Definition, define
from saturate.ir.types import Type
from saturate.ir.value import Value


@composite
def stop_gradient(x: Value) -> Value:
    """`x`, as a constant to `grad`."""
    return x


@stop_gradient.gradient
def _no_gradient(cotangent: Value, result: Value, x: Value) -> dict[str, Any]:
    return {}


def _results(*operands: Any, closed: int, arguments: int, results: int, regions: Any = ()) -> Any:
    return list(operands[closed + arguments :][:results])


def _type(*operands: Type, closed: int, arguments: int, results: int, regions: Any) -> list[Type]:
    (rule,) = regions
    types = tuple(var.type for var in (*rule.outputs, *rule.inputs))
    fits = types == operands[closed:] and len(rule.outputs) == arguments
    expect(fits, "a custom gradient's region must match its operands")
    return _results(*operands, closed=closed, arguments=arguments, results=results)


# custom_gradient(*closed, *arguments, *results, *residuals) gives the results. Its region maps
# their cotangents and the residuals to the arguments' cotangents; only a backward pass runs it.
define(Definition("custom_gradient", _type, _results, _results))
