"""How an ONNX operator is declared.

An operator is a function on Values. A node's inputs are its positional arguments, with None for
one that is left out, and the node's attributes are its keyword arguments. So an attribute that a
later opset turned into an input is one parameter. A graph arrives as a function from Values to a
list of Values, and a sequence as a list. Several results are a tuple. A function may also ask for
`opset`, the version that the model imports, and `outputs`, how many results the node names.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Operator(NamedTuple):
    convert: Callable[..., Any]
    parameters: frozenset[str]
    only: Mapping[str, Any]  # attributes of which one value is supported, and is not passed on


OPERATORS: dict[tuple[str, str], Operator] = {}
VENDORS: set[tuple[str, str]] = set()  # those that need no schema in the standard
MICROSOFT = "com.microsoft"


def operator(
    *names: str, domain: str = "", like: Any = None, only: Mapping[str, Any] | None = None
) -> Callable[[F], F]:
    """Declare operators. The attributes of the function `like` are passed on as well."""

    def register(convert: F) -> F:
        signatures = [inspect.signature(fn) for fn in (convert, like or convert)]
        parameters = frozenset(name for s in signatures for name in s.parameters)
        declared = Operator(convert, parameters, only or {})
        OPERATORS.update({(domain, name): declared for name in names})
        return convert

    return register


def vendor(*names: str, domain: str = MICROSOFT, **options: Any) -> Callable[[F], F]:
    """Declare operators of ONNX Runtime's own. The function's signature stands for the schema."""
    VENDORS.update((domain, name) for name in names)
    return operator(*names, domain=domain, **options)


def choose(options: dict[str, Any], name: str, what: str) -> Any:
    """The meaning of a string attribute."""
    if name not in options:
        raise ValueError(f"{what} must be one of {', '.join(options)}, not {name!r}")
    return options[name]
