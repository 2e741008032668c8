"""Stand-ins for the user's objects, classes and modules, which record what is read from them."""

from __future__ import annotations

import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from saturate.calls.guards import MISSING, Is, OfType, Read, class_member
from saturate.frontend.state import purity
from saturate.frontend.state.aliases import CHANGED
from saturate.frontend.state.recording import recording, refusal
from saturate.ir.errors import Obstacle, UnsupportedError

# Python looks these up on the type, so a proxy's type has those that its object's type has.
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_OTHERS = """call getitem setitem delitem iter next len contains int float complex index neg
    pos abs invert lt le gt ge eq ne hash enter exit reversed repr str format round floor ceil
    trunc divmod rdivmod array array_ufunc array_function"""
_SPECIAL = {
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHERS.split()),
}
CACHED = type(functools.cache(int))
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


def value_of(proxy: Proxy) -> Any:
    """The member of an enumeration that is only a name for a number or a string; else the proxy."""
    kind, target, *_ = subject(proxy)
    if not (issubclass(kind, enum.Enum) and issubclass(kind, int | float | str)):
        return proxy
    own = (vars(c) for c in kind.__mro__ if purity.origin(c) is purity.CodeOrigin.USER)
    written = (members.get(name) for members in own for name in _SPECIAL)
    functions = (f for f in written if type(f) is types.FunctionType)
    return proxy if any(purity.module_of(f) != "enum" for f in functions) else target


def _member(kind: type, name: str, above: type | None = None) -> tuple[int, Any]:
    """The read of an attribute as it stands in a class, and that attribute."""
    trace = recording()
    classes = kind.__mro__[kind.__mro__.index(above) + 1 :] if above else (kind,)
    for start in classes:
        read, raw = trace.read("member", trace.hold(start), name)
        if trace.reads[read].guard is None and (raw is MISSING or _is_descriptor(raw)):
            trace.guard(read, Is(raw))
        if not above or name in vars(start):
            break
    return read, raw


def _is_descriptor(raw: Any) -> bool:
    return hasattr(type(raw), "__get__")


def _controls_instance(raw: Any) -> bool:
    """Whether a descriptor comes before the instance's own attributes."""
    return hasattr(type(raw), "__set__") or hasattr(type(raw), "__delete__")


def _class_attribute(kind: type, name: str, instance: Any, above: type | None = None) -> Any:
    """An attribute that a class gives itself, or else gives to an instance."""
    environment = recording().environment
    read, raw = _member(kind, name, above)
    if raw is MISSING:
        return MISSING
    if not _is_descriptor(raw):
        return environment.adopt(read)
    if type(raw) in (types.WrapperDescriptorType, types.MethodDescriptorType):
        return _native(raw, instance)
    if type(raw) is staticmethod:
        return environment.held(raw.__func__)
    if type(raw) is classmethod:
        return types.MethodType(environment.held(raw.__func__), environment.held(kind))
    if type(raw) is property and instance is not None and raw.fget:
        return environment.held(raw.fget)(instance)
    if type(raw) in (types.FunctionType, CACHED) or hasattr(type(raw), "__saturate_inline__"):
        function = environment.held(raw)
        return function if instance is None else types.MethodType(function, instance)
    if type(class_member(type(raw), "__get__")) is types.FunctionType:
        descriptor = environment.held(raw)
        return _class_attribute(type(raw), "__get__", descriptor)(instance, environment.held(kind))
    raise refusal(f"reading {kind.__name__}.{name}, a {type(raw).__name__}, is not supported")


def _native(method: Any, instance: Any) -> Any:
    """A method that is written in C."""
    trace, owner, name = recording(), method.__objclass__, method.__name__
    original = trace.environment.original
    if instance is None:
        return lambda this, *args: _native(method, this)(*args)
    if not issubclass(type(instance), Proxy):
        raise refusal(f"{owner.__name__}.{name} is not supported on this object")
    _, target, read, *_ = subject(instance)
    if name == "__setattr__" and not isinstance(target, type):
        return functools.partial(_store, instance)
    if owner in (object, type) and name in ("__eq__", "__ne__"):
        return functools.partial(_compare, instance, name == "__eq__")
    if owner is object and name in ("__lt__", "__le__", "__gt__", "__ge__"):
        return lambda other: NotImplemented
    if owner is object and name == "__hash__":
        if read is not None:  # so that a key or a member is found on every call, or on none
            trace.guard(read, Is(target))
        elif trace.aliases.is_copy(fields(instance)):
            raise refusal("which object this key or member is, is known only at run time")
        return lambda: method(instance if read is None else target)
    if owner is object and name == "__init__":
        return method.__get__(object())
    if owner is tuple and read is not None:
        return method.__get__(trace.environment.items(read))
    fixed = owner in (int, float, str, type) and isinstance(target, enum.Enum | type)
    if fixed and name not in ("__call__", "__subclasses__", "__setattr__", "__delattr__", "mro"):
        return lambda *args: method(target, *map(original, args))
    raise side_effect(f"{owner.__name__}.{name}")


def _compare(proxy: Proxy, equal: bool, other: Any) -> Any:
    """`==` and `!=` as every object has them. The second goes by the first."""
    if not equal:
        found = _class_attribute(subject(proxy).kind, "__eq__", proxy)(other)
        return found if found is NotImplemented else not found
    return recording().environment.identical(proxy, other) or NotImplemented


def _store(proxy: Proxy, name: str, value: Any) -> None:
    kind, _, read, *_ = subject(proxy)
    environment, raw = recording().environment, _member(kind, name)[1]
    if type(raw) is property and raw.fset:
        environment.held(raw.fset)(proxy, value)
    elif type(class_member(type(raw), "__set__")) is types.FunctionType:
        _class_attribute(type(raw), "__set__", environment.held(raw))(proxy, value)
    elif type(raw) is not types.MemberDescriptorType and (
        _controls_instance(raw) or not kind.__dictoffset__
    ):
        raise refusal(f"the attribute {name!r} of a {kind.__name__} cannot be set")
    elif recording().aliases.is_fixed(fields(proxy)):
        raise refusal(CHANGED)
    elif read is None:
        fields(proxy)[name] = value
    elif purity.origin(kind) is not purity.CodeOrigin.USER and kind is not types.SimpleNamespace:
        if _own_attribute(proxy, name, raw) is not value:  # as it is after `module.array += x`
            raise side_effect(f"setting {name!r} of a {kind.__name__}")
    else:
        if name not in fields(proxy):
            fields(proxy)[name] = _own_attribute(proxy, name, raw)
            environment.will_set(proxy, name)
        fields(proxy)[name] = value


def side_effect(what: str) -> UnsupportedError:
    cause = f"{what} may have side effects or give another result each time"
    return refusal(cause, None, Obstacle.EFFECT, "move it out of the loops that should be fast")


def class_of(proxy: Proxy) -> Any:
    return recording().environment.held(subject(proxy).kind)


def _own_attribute(proxy: Proxy, name: str, raw: Any) -> Any:
    """What the object itself holds under a name, for which its class has `raw`."""
    kind, _, read, *_ = subject(proxy)
    trace = recording()
    if read is None:
        return fields(proxy) if name == "__dict__" else fields(proxy).get(name, MISSING)
    if name in fields(proxy):
        return trace.environment.bound(fields(proxy)[name])
    if isinstance(raw, _FIELDS) or name == "__dict__":
        return trace.environment.adopt(trace.read("attribute", read, name)[0])
    if not kind.__dictoffset__:
        return MISSING
    namespace = trace.read("attribute", read, "__dict__")[0]
    return trace.environment.adopt(trace.read("item", namespace, name)[0])


def _attribute_of_class(proxy: Proxy, name: str) -> Any:
    """The same order as for any object, with the metaclass for its class."""
    kind, target, read, *_ = subject(proxy)
    trace = recording()
    if name in ("__name__", "__qualname__", "__module__", "__doc__", "__mro__", "__bases__"):
        return trace.environment.adopt(trace.read("attribute", trace.hold(target), name)[0])
    controlled = _controls_instance(class_member(kind, name))
    found = MISSING if controlled else _class_attribute(target, name, None)
    return _class_attribute(kind, name, proxy) if found is MISSING else found


def _attribute(proxy: Proxy, name: str) -> Any:
    kind, target, read, above, instance = subject(proxy)
    trace = recording()
    if above:
        return _class_attribute(kind, name, instance, above)
    if kind is types.ModuleType:
        lazy = name not in vars(target) and "__getattr__" in vars(target)
        if lazy and purity.origin(target) is purity.CodeOrigin.USER:
            raise refusal(f"{target.__name__}.{name} is made by the module's __getattr__")
        return trace.environment.adopt(trace.read("attribute", read, name)[0])  # type: ignore[arg-type]
    if isinstance(target, type):
        found = _attribute_of_class(proxy, name)
    else:
        member, raw = _member(kind, name)
        stored = isinstance(raw, _FIELDS) or name == "__dict__"
        found = MISSING
        if stored or not _controls_instance(raw):
            found = _own_attribute(proxy, name, raw)
        if found is MISSING and not stored:
            found = _class_attribute(kind, name, proxy)
        elif trace.reads[member].guard is None:  # any value will do, but no descriptor
            trace.guard(member, OfType(type(raw)))
    if (
        found is MISSING
        and (missing := _class_attribute(kind, "__getattr__", proxy)) is not MISSING
    ):
        return missing(name)
    return found


class Proxy:
    __slots__ = ("__dict__", "__weakref__", "_subject")

    def __init__(self, subject: Subject) -> None:
        object.__setattr__(self, "_subject", subject)

    @staticmethod
    def of(kind: type, target: Any = None, read: int | None = None) -> Proxy:
        if isinstance(class_member(kind, "__getattribute__"), types.FunctionType):
            raise refusal(f"{kind.__name__} defines __getattribute__, which is not supported")
        return _proxy_type(_special_names(kind))(Subject(kind, target, read))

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
            error = AttributeError(
                f"{subject(self).kind.__name__!r} object has no attribute {name!r}"
            )
            if not name.startswith("__saturate_"):
                recording().numpy_error = error
            raise error
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        _class_attribute(subject(self).kind, "__setattr__", self)(name, value)

    def __bool__(self) -> bool:
        for name in "__bool__", "__len__":
            if (method := _class_attribute(subject(self).kind, name, self)) is not MISSING:
                return bool(method())
        return True

    def __dir__(self) -> list[str]:
        raise refusal("dir() of an object is not supported")

    def __delattr__(self, name: str) -> None:
        raise refusal(f"deleting the attribute {name!r} is not supported")


def _special(name: str) -> Callable[..., Any]:
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        kind, target, *_ = subject(self)
        if name == "__call__" and _member(kind, name)[1] is vars(type)[name]:
            return _instance(target, args, kwargs)
        return _class_attribute(kind, name, self)(*args, **kwargs)

    return method


def _special_names(kind: type) -> frozenset[str]:
    return frozenset(name for c in kind.__mro__ for name in vars(c).keys() & _SPECIAL)


@functools.cache
def _proxy_type(special: frozenset[str]) -> type[Proxy]:
    return type("Proxy", (Proxy,), {name: _special(name) for name in special})


def _refuse(self: Opaque, /, *args: Any, **kwargs: Any) -> NoReturn:
    error = fields(self)["why"]
    raise refusal(error.cause, None, error.kind, error.instead)


class Opaque(Proxy):
    """An object that tracing cannot read. It may be passed on, and any use of it is refused."""

    def __init__(self, target: Any, read: int, why: UnsupportedError) -> None:
        super().__init__(Subject(type(target), target, read))
        fields(self)["why"] = why

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__saturate_"):
            raise AttributeError(name)
        ours = name == "__class__" and "__saturate__" not in sys._getframe(1).f_builtins
        return subject(self).kind if ours else _refuse(self)


for _name in (*_SPECIAL - {"__array_ufunc__", "__array_function__"}, "__bool__", "__setattr__"):
    setattr(Opaque, _name, _refuse)


def _instance(kind: type, args: Any, kwargs: Any) -> Any:
    """A new object of one of the user's classes."""
    new, init = (_member(kind, name)[1] for name in ("__new__", "__init__"))
    written = any(type(x) in (staticmethod, types.FunctionType) for x in (new, init))
    if issubclass(kind, BaseException) and not written:
        return kind(*args, **kwargs)
    unusual = inspect.isabstract(kind) or hasattr(kind, "__del__") or new is not object.__new__
    if unusual or purity.origin(kind) is not purity.CodeOrigin.USER:
        raise refusal(f"making a {kind.__name__} inside a traced function is not supported")
    made = Proxy.of(kind)
    if init is vars(object)["__init__"] and (args or kwargs):
        raise refusal(f"{kind.__name__}() takes no arguments")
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
