"""Stand-ins for the user's objects, classes and modules, which record what is read from them."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from saturate.frontend.guards import MISSING, Is, Read
from saturate.frontend.recording import recording, refusal

# Python looks these up on the type, so a proxy's type has those that its object's type has.
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_OTHERS = """call getitem setitem delitem iter next len contains bool int float complex index neg
    pos abs invert lt le gt ge eq ne hash enter exit reversed repr str format array
    array_ufunc array_function"""
_SPECIAL = [
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHERS.split()),
]
_FIELDS = (types.MemberDescriptorType, type(vars(Read)["kind"]))


class Subject(NamedTuple):
    """The object behind a proxy, and its read. One that the traced code made has neither."""

    kind: type
    target: Any = None
    read: int | None = None
    above: type | None = None  # for `super()`: look only at the classes after this one
    instance: Any = None  # for `super()`: the proxy that methods are bound to


def subject(proxy: Proxy) -> Subject:
    return object.__getattribute__(proxy, "_subject")


def fields(proxy: Proxy) -> dict[str, Any]:
    """The attributes that the traced code has set."""
    return object.__getattribute__(proxy, "__dict__")


def _on_class(kind: type, name: str, above: type | None = None) -> tuple[type, Any]:
    """The class that defines an attribute, and the attribute as it stands there."""
    classes = kind.__mro__[kind.__mro__.index(above) + 1 :] if above else kind.__mro__
    return next(((c, vars(c)[name]) for c in classes if name in vars(c)), (kind, MISSING))


def _class_attribute(kind: type, name: str, instance: Any, above: type | None = None) -> Any:
    """An attribute that a class gives itself, or else gives to an instance."""
    trace = recording()
    adopt, (owner, raw) = trace.environment.adopt, _on_class(kind, name, above)
    if raw is MISSING:
        trace.guard(trace.read("attribute", trace.hold(kind), name)[0], Is(MISSING))
        return MISSING
    if isinstance(raw, types.WrapperDescriptorType | types.MethodDescriptorType):
        return _native(owner, raw, instance)
    read, found = trace.read("attribute", trace.hold(owner if above else kind), name)
    if isinstance(raw, property) and instance is not None:
        trace.guard(read, Is(found))
        return adopt(trace.hold(raw.fget))(instance)
    if isinstance(raw, classmethod):
        function = adopt(trace.read("attribute", read, "__func__")[0])
        return types.MethodType(function, adopt(trace.hold(kind)))
    if instance is None or isinstance(raw, staticmethod) or not hasattr(type(raw), "__get__"):
        return adopt(read)
    if callable(raw):
        return types.MethodType(adopt(read), instance)
    raise refusal(f"reading {kind.__name__}.{name}, a {type(raw).__name__}, is not supported")


def _native(owner: type, method: Any, instance: Any) -> Any:
    """A method that is written in C."""
    name = method.__name__
    if instance is None:
        return method
    _, target, read, *_ = subject(instance)
    if name == "__setattr__":
        return functools.partial(_store, instance)
    if owner is object and (read is None or name in ("__eq__", "__ne__", "__hash__")):
        this = instance if read is None else target
        return lambda *args: method(this, *map(recording().environment.original, args))
    if owner is tuple and read is not None:
        return method.__get__(recording().environment.items(read))
    if owner is object and name in ("__lt__", "__le__", "__gt__", "__ge__"):
        return lambda other: NotImplemented
    raise refusal(
        f"{owner.__name__}.{name} may have side effects or give another result each time;"
        " call it outside the optimized function"
    )


def _store(proxy: Proxy, name: str, value: Any) -> None:
    kind, _, read, *_ = subject(proxy)
    raw = _on_class(kind, name)[1]
    if isinstance(raw, property) and raw.fset:
        recording().environment.adopt(recording().hold(raw.fset))(proxy, value)
    elif read is None:
        fields(proxy)[name] = value
    elif getattr(proxy, name, MISSING) is not value:  # as after `self.array += x`
        raise refusal(
            f"setting the attribute {name!r} is a side effect; return the value, or write into"
            " the array with [...] ="
        )


def class_of(proxy: Proxy) -> Any:
    trace = recording()
    return trace.environment.adopt(trace.hold(subject(proxy).kind))


def _attribute(proxy: Proxy, name: str) -> Any:
    kind, target, read, above, instance = subject(proxy)
    trace = recording()
    adopt = trace.environment.adopt
    if above:
        return _class_attribute(kind, name, instance, above)
    if name in fields(proxy):
        return fields(proxy)[name]
    if isinstance(target, types.ModuleType):
        return adopt(trace.read("attribute", read, name)[0])  # type: ignore[arg-type]
    if isinstance(target, type):
        found = _class_attribute(target, name, None)
        return getattr(target, name, MISSING) if found is MISSING else found
    raw = _on_class(kind, name)[1]
    if name == "__dict__" and read is None:
        return fields(proxy)
    if read is not None and (isinstance(raw, _FIELDS) or name == "__dict__"):
        return adopt(trace.read("attribute", read, name)[0])
    if read is not None and hasattr(target, "__dict__") and not isinstance(raw, property):
        own = adopt(trace.read("item", trace.read("attribute", read, "__dict__")[0], name)[0])
        if own is not MISSING:
            return own
    found = MISSING if isinstance(raw, _FIELDS) else _class_attribute(kind, name, proxy)
    if found is MISSING and hasattr(kind, "__getattr__"):
        return _class_attribute(kind, "__getattr__", proxy)(name)
    return found


class Proxy:
    __slots__ = ("__dict__", "__weakref__", "_subject")

    def __init__(self, subject: Subject) -> None:
        object.__setattr__(self, "_subject", subject)

    @staticmethod
    def of(kind: type, target: Any = None, read: int | None = None) -> Proxy:
        if isinstance(_on_class(kind, "__getattribute__")[1], types.FunctionType):
            raise refusal(f"{kind.__name__} defines __getattribute__, which is not supported")
        special = tuple(
            name for name in _SPECIAL if _on_class(kind, name)[1] not in (MISSING, None)
        )
        return _proxy_type(special)(Subject(kind, target, read))

    @staticmethod
    def above(instance: Proxy, start: type) -> Proxy:
        """What `super(start, instance)` gives."""
        kind, target, *_ = subject(instance)
        if isinstance(target, type):
            raise refusal("super() in a class method is not supported")
        return Proxy(Subject(kind, above=start, instance=instance))

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":  # the real one is for `isinstance` and for libraries
            traced = "__saturate__" in sys._getframe(1).f_builtins
            return class_of(self) if traced else subject(self).kind
        if name == "__mro_entries__" and isinstance(subject(self).target, type):
            raise refusal("deriving a class inside a traced function is not supported")
        found = MISSING if name.startswith("__saturate_") else _attribute(self, name)
        if found is MISSING:
            raise AttributeError(
                f"{subject(self).kind.__name__!r} object has no attribute {name!r}"
            )
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(_on_class(subject(self).kind, "__setattr__")[1], types.FunctionType):
            _class_attribute(subject(self).kind, "__setattr__", self)(name, value)
        else:
            _store(self, name, value)

    def __delattr__(self, name: str) -> None:
        raise refusal(f"deleting the attribute {name!r} is not supported")


def _special(name: str) -> Callable[..., Any]:
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        kind, target, *_ = subject(self)
        if not isinstance(target, type):
            return _class_attribute(kind, name, self)(*args, **kwargs)
        if name == "__call__":
            return _instance(target, args, kwargs)
        return getattr(kind, name)(target, *map(recording().environment.original, args))

    return method


@functools.cache
def _proxy_type(special: tuple[str, ...]) -> type[Proxy]:
    return type("Proxy", (Proxy,), {name: _special(name) for name in special})


def _instance(kind: type, args: Any, kwargs: Any) -> Any:
    """A new object of one of the user's classes."""
    if kind.__new__ is not object.__new__ or type(kind).__call__ is not type.__call__:
        raise refusal(f"making a {kind.__name__} inside a traced function is not supported")
    made = Proxy.of(kind)
    _class_attribute(kind, "__init__", made)(*args, **kwargs)
    return made


def rebuilt(kind: type, attributes: dict[str, Any]) -> Any:
    """The real object for one that the traced code made."""
    made: Any = object.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


def remade(kind: type, attributes: dict[str, Any]) -> Proxy:
    made = Proxy.of(kind)
    fields(made).update(attributes)
    return made
