"""A call of a `jit`, `vectorize` or `guvectorize` function.

Numba first compiles what it would for the plain call. That settles the signature, freezes the
globals, and shows whether Numba accepts the function at all.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.calls.guards import MISSING, Is
from saturate.calls.trees import leaves, map_leaves
from saturate.frontend.arrays import views
from saturate.frontend.arrays.dispatch import function_call
from saturate.frontend.control.cases import by_cases
from saturate.frontend.control.snapshot import Globals, traced_source
from saturate.frontend.python import higher_order, intrinsics, numbers
from saturate.frontend.python.jitted import inference, operations
from saturate.frontend.python.jitted.arithmetic import cast, element_type
from saturate.frontend.python.jitted.frozen import dispatcher_of, frozen
from saturate.frontend.python.jitted.inference import dtype_of, is_number, numba, type_of
from saturate.frontend.python.jitted.rewriting import JITTED_CALL, typed_code
from saturate.frontend.state.convert import Replacement
from saturate.frontend.state.recording import Retrace, recording, refusal
from saturate.frontend.state.traced import PYTHON_TYPES, Array, is_traced
from saturate.ir.errors import UnsupportedError, from_signal

_ACTIVE: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("jitted", default=())


def adopted(x: Any) -> Any:
    """What traced code sees for one of Numba's objects; None for any other."""
    if x is getattr(sys.modules.get("numba"), "prange", MISSING):
        return recording().environment.held(range)
    return Replacement(x, functools.partial(_from_python, x)) if inference.is_jitted(x) else None


def _from_python(jitted: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Numba takes a memory map for a plain array."""
    maps = (x for x in leaves((args, kwargs)) if type(x) is Array and x.kind is not np.ndarray)
    plain = {id(x): views.asarray(x) for x in maps}
    args, kwargs = map_leaves(lambda x: plain.get(id(x), x), (args, kwargs))
    result = by_cases(functools.partial(call, jitted, True), *args, **kwargs)
    if any(x is view for x in leaves(result) for view in plain.values()):
        raise refusal("a Numba function returns the memory map that it was given")
    return result


def call(jitted: Any, from_python: bool, /, *args: Any, **kwargs: Any) -> Any:
    """Any error leaves the call to Numba, whose errors are not Python's."""
    if jitted in _ACTIVE.get():
        raise refusal("a recursive Numba function is not supported")
    token = _ACTIVE.set((*_ACTIVE.get(), jitted))
    try:
        frozen(dispatcher_of(jitted)).check_unchanged()
        if not hasattr(jitted, "py_func"):
            return _broadcast(jitted, from_python, args, kwargs)
        result = _dispatched(jitted, args, kwargs)
        return map_leaves(_boxed, result) if from_python else result
    except Exception as error:
        if isinstance(error, UnsupportedError) or from_signal(error):
            raise
        cause = f"{jitted.__name__} is left to Numba after {type(error).__name__}: {error}"
        raise refusal(cause, traced_source(error)) from error
    finally:
        _ACTIVE.reset(token)


def _boxed(x: Any) -> Any:
    """Numba gives numbers back as Python's."""
    if not is_number(x):
        return x
    if not is_traced(x):
        return np.asarray(x).item()
    return numbers.as_number(PYTHON_TYPES.get(x.type.dtype.kind, int), x)


def _apart(function: Callable[..., Any], *args: Any) -> Any:
    """Numba's compiler runs the user's code, which must not find itself inside our trace."""
    return contextvars.Context().run(function, *args)


def _dispatched(dispatcher: Any, args: Any, kwargs: Any) -> Any:
    bound = inspect.signature(dispatcher.py_func).bind(*args, **kwargs)
    bound.apply_defaults()
    if len(bound.args) != dispatcher.py_func.__code__.co_argcount or bound.kwargs:
        raise refusal("a Numba function with starred or keyword-only parameters is not supported")
    kinds = tuple(map(type_of, bound.args))
    if dispatcher._can_compile:
        _apart(dispatcher.compile, kinds)
        compiled = dispatcher.overloads[kinds]
    else:
        for x in leaves(bound.args):  # no signature that was written out takes a read-only array
            if type(x) is Array and not (x.writeable and _may_write(x)):
                raise refusal("a Numba function with a signature is given a read-only array")
        chosen = inference.context().resolve_overload(
            dispatcher, dispatcher.nopython_signatures, kinds, {}, allow_ambiguous=False
        )
        if chosen is None:
            raise refusal(f"no signature of {dispatcher.__name__} takes {kinds}")
        compiled = dispatcher.overloads[tuple(chosen.args)]
    raises = dispatcher.targetoptions.get("error_model") != "numpy"
    return _body(dispatcher, compiled, raises)(*bound.args)


def _may_write(x: Array) -> bool:
    return x.origin is None or recording().inputs.may_write(x.origin)


def _first(overloads: dict[Any, Any]) -> Any:
    """`recompile()` replaces it."""
    return next(iter(overloads.values()), None)


def _body(dispatcher: Any, compiled: Any, raises: bool) -> Callable[..., Any]:
    """The function for one signature, on traced arguments."""
    trace, known, chosen = recording(), frozen(dispatcher), compiled.signature
    if compiled.objectmode:
        raise refusal("a Numba function in object mode is not supported")
    for other in dispatcher.overloads.values():
        known.check_compiled(other)
    read, first = trace.read("apply", 0, (_first, trace.hold(dispatcher.overloads)))
    trace.guard(read, Is(first))
    if chosen not in known.traced:
        inferred = _apart(inference.inferred, dispatcher, chosen)
        known.traced[chosen] = typed_code(known, inferred, raises)
    code, held = known.traced[chosen]
    trace.allow_for(len({line for *_, line in dispatcher.py_func.__code__.co_lines()}))

    def look_up(name: str) -> Any:
        if name == "__saturate__":
            return intrinsics
        if name == JITTED_CALL:
            return call
        if name in held:
            return held[name]
        x = known.values[name]
        if isinstance(x, numba().types.Type):
            return np.dtype(str(x)).type
        return trace.environment.held(x) if type(x) is np.ndarray else x

    namespace = Globals(dispatcher.py_func.__globals__, look_up)
    namespace["__builtins__"] = {"__saturate__": intrinsics}
    function = types.FunctionType(code, namespace)

    def body(*args: Any) -> Any:
        result = function(*map(operations.converted, args, chosen.args))
        return operations.converted(result, chosen.return_type)

    return body


def _loop_dtypes(jitted: Any, from_python: bool, args: Sequence[Any]) -> list[Any]:
    """The dtypes of the inputs, in the loop that a call chooses."""
    trace, dispatcher = recording(), dispatcher_of(jitted)
    if not from_python:
        kinds = tuple(map(element_type, args))
        if not jitted._frozen:
            _apart(jitted._compile_for_argtys, kinds)
            return list(map(dtype_of, kinds))
        return list(map(dtype_of, inference.ufunc_inputs(jitted, kinds)))
    weak = [x.__class__ in (int, float, complex) and jitted.nin > 1 for x in args]
    own = [dtype_of(element_type(x)) for x in args]
    given = [x.__class__ if python else d for x, python, d in zip(args, weak, own, strict=True)]
    wanted = (*given, *[None] * jitted.nout)
    try:
        found = jitted.ufunc.resolve_dtypes(wanted)
    except TypeError:
        if jitted._frozen:
            raise
        _apart(jitted._compile_for_argtys, tuple(map(element_type, args)))
        jitted.ufunc.resolve_dtypes(wanted)
        raise Retrace from None  # earlier calls in this trace have counted the loops
    if not jitted._frozen:  # a loop that is added later may fit better
        trace.assume(len, trace.hold(dispatcher.overloads))
    return list(found[: len(args)])


def _broadcast(jitted: Any, from_python: bool, args: Any, kwargs: Any) -> Any:
    """A ufunc that Numba made. Without core axes its function returns the element."""
    dispatcher, builder = dispatcher_of(jitted), getattr(jitted, "gufunc_builder", None)
    if builder and (jitted.is_dynamic or not from_python):
        raise refusal("a guvectorize function compiles only with signatures, called from Python")
    cores, results = (builder.sin, builder.sout) if builder else ([()] * jitted.nin, [()])
    args, outs = args[: len(cores)], list(args[len(cores) :])
    if kwargs or len(args) < len(cores) or len(outs) not in (0, len(results)):
        raise refusal(f"these arguments of {jitted.__name__} are not supported")
    dtypes = _loop_dtypes(jitted, from_python, args)

    def dtypes_in(kinds: Sequence[Any]) -> list[Any]:
        return [dtype_of(getattr(kind, "dtype", kind)) for kind in kinds]

    compiled = next(
        c
        for c in dispatcher.overloads.values()
        if dtypes_in(c.signature.args[: len(args)]) == dtypes
    )
    kinds = compiled.signature.args
    made = dtypes_in(kinds[len(args) :] if builder else [compiled.signature.return_type])
    convert = (
        views.asarray if from_python else lambda x, dtype: views.asarray(cast(x, dtype), dtype)
    )
    arrays = list(map(convert, args, dtypes))
    sizes: dict[str, Any] = {}
    for x, core in zip(arrays, cores, strict=True):
        for name, n in zip(core, x.shape[x.ndim - len(core) :], strict=True):
            if sizes.setdefault(name, n) != n:
                raise refusal(f"the size {name} differs between arguments")
    outer = [x[(..., *[0] * len(core))] for x, core in zip(arrays, cores, strict=True)]
    shape = function_call(np.broadcast_arrays, *outer)[0].shape
    if any(x.ndim > 1 and x.type.shape and not x.is_dense() for x in arrays) and not outs:
        raise refusal(f"{jitted.__name__} is given an array that is not in row-major order")
    shapes = [(*shape, *(sizes[name] for name in core)) for core in results]
    given = bool(outs)
    outs = outs or [function_call(np.empty, *pair) for pair in zip(shapes, made, strict=True)]
    for out, size, dtype in zip(outs, shapes, made, strict=True):
        shared = any(x.storage in out.storage.aliases() for x in arrays)
        if shared or out.dtype != dtype or out.shape != size:
            raise refusal("an output must have the result's type, and overlap no input")
    arrays = [
        x
        if x.shape[: x.ndim - len(core)] == shape
        else function_call(np.broadcast_to, x, (*shape, *x.shape[x.ndim - len(core) :]))
        for x, core in zip(arrays, cores, strict=True)
    ]
    body = _body(dispatcher, compiled, False)

    def part(x: Any, kind: Any, index: tuple[Any, ...]) -> Any:
        """A function that takes an array for a single element gets one of length 1."""
        single = x.ndim == len(index) and dtype_of(kind) is None
        return x[(*index, None)] if single else x[index]

    def along(index: tuple[Any, ...]) -> None:
        if len(index) < len(shape):
            higher_order.repeat(lambda trip: along(index + trip), along, shape[len(index)])
        elif builder:
            body(*(part(x, kind, index) for x, kind in zip(arrays + outs, kinds, strict=True)))
        else:
            outs[0][index] = body(*(x[index] for x in arrays))

    higher_order.reaching(along, body)(())
    found = [x if given or x.ndim else x[()] for x in outs]
    return found[0] if len(found) == 1 else tuple(found)
