"""Text that holds values which are known only when the program runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from saturate.calls import trees
from saturate.frontend.state import purity
from saturate.frontend.state.convert import real
from saturate.frontend.state.recording import recording, refusal
from saturate.frontend.state.traced import Array, Mixed, Scalar, in_traced_code, is_traced, settled
from saturate.ir.errors import Obstacle, UnsupportedError
from saturate.ir.value import Value

Maker = Callable[[Iterator[np.ndarray]], Any]  # gives an object, from the next few operands


def formatted(value: Any, conversion: int, spec: str) -> str:
    """One field of an f-string."""
    converted = (
        {"s": str, "r": repr, "a": ascii}[chr(conversion)](value) if conversion > 0 else value
    )
    return format(converted, spec)


def joined(*parts: str) -> str:
    return "".join(parts)


def modulo(left: Any, right: Any) -> Any:
    return left % right


class Template:
    """An object that is made at run time, by `make`, from the `operands`."""

    def __init__(self, x: Any) -> None:
        self.operands: list[Value] = []
        self.make = self._maker(x)

    def _maker(self, x: Any) -> Maker:
        x = real(settled(x))
        if type(x) is Text:
            template = object.__getattribute__(x, "template")
            self.operands += template.operands
            return template.make
        if type(x) is Mixed:
            self.operands += x.flags
            count, cases = len(x.flags), [self._maker(x.case(kind)) for kind in x.kinds]

            def chosen(data: Iterator[np.ndarray]) -> Any:
                flags = [bool(next(data)) for _ in range(count)]
                return [case(data) for case in cases][[*flags, True].index(True)]

            return chosen
        if is_traced(x):
            self.operands.append(x.read())
            form = np.copy if type(x) is Array else np.ndarray.item if x.weak else lambda a: a[()]
            return lambda data: form(next(data))
        if (found := trees.parts(x)) and not (isinstance(x, dict) and _has_objects(tuple(x))):
            make, items = found.make, list(map(self._maker, found.items))
            return lambda data: make([item(data) for item in items])
        if not purity.is_data(x):
            cause = (
                f"the text of a {type(recording().environment.original(x)).__name__} is not known"
            )
            raise refusal(cause, None, Obstacle.OBJECT, "show its numbers instead")
        return lambda data: x

    def sample(self) -> Any:
        """The object, with ones for all its operands."""
        return self.make(np.ones((1,) * value.ndim, value.dtype) for value in self.operands)


def _has_objects(tree: Any) -> bool:
    return not all(map(purity.is_data, trees.leaves(tree)))


def _needed(*_: Any, **__: Any) -> NoReturn:
    raise refusal("Python needs text that depends on data", None, Obstacle.DATA)


class Text:
    """What `function(*args, **kwargs)` will give. It can only be joined to more, or be shown."""

    def __init__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        template = Template((args, kwargs))
        arguments = template.make

        def make(data: Iterator[np.ndarray]) -> Any:
            positional, named = arguments(data)
            return function(*positional, **named)

        template.make, self.template = make, template
        try:
            template.sample()
        except (TypeError, ValueError) as error:  # Python raises it, whether or not this is shown
            raise refusal(f"this cannot be formatted ({error})") from None

    def __add__(self, other: Any) -> Text:
        return Text(operator.add, self, other)

    def __radd__(self, other: Any) -> Text:
        return Text(operator.add, other, self)

    def __getattribute__(self, name: str) -> Any:
        return _needed() if in_traced_code(1) else object.__getattribute__(self, name)

    __bool__ = __len__ = __iter__ = __eq__ = __ne__ = __hash__ = __str__ = __repr__ = _needed
    __format__ = __array__ = __float__ = __int__ = _needed  # type: ignore[assignment]


def _waits(x: Any) -> bool:
    return any(type(leaf) in (Array, Scalar, Mixed, Text) for leaf in trees.leaves(x))


def text_later(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, which waits for the run if it only formats them."""
    plain = real(function)
    method = type(getattr(plain, "__self__", None)) is str and type(plain) is type("".format)
    formats = method or any(plain is f for f in (str, repr, format, round, formatted, joined))
    formats |= plain is modulo and type(args[0]) in (str, Text)
    if not (formats and _waits((args, kwargs))) or not recording().guarded:
        return function(*args, **kwargs)
    return Text(plain, *args, **kwargs)


def text_now(function: Any, /, *args: Any) -> Any:
    """The same, which waits only if it must."""
    trace = recording()
    before = trace.refusal
    try:
        return function(*args)
    except UnsupportedError:
        trace.refusal = before
    return text_later(function, *args)
