"""Calls of an ONNX model."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from saturate.calls.guards import Equal, Is, OfType, Read, Sized
from saturate.calls.traced_call import Build, Output, TracedCall
from saturate.frontend.prebuilt import Ready, call_of
from saturate.frontend.state.inputs import Declared
from saturate.frontend.state.recording import ObservedSizes, Path
from saturate.frontend.state.sizing import OpenSizing, Sizing
from saturate.frontend.tracer import declared
from saturate.ir.builder import building
from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Expr, Symbol, evaluate
from saturate.ir.program import Program
from saturate.ir.types import Type, as_dtype

if TYPE_CHECKING:
    from saturate.onnx.caches import Cache, Stored


def _sized(sizing: Sizing, at: int, x: np.ndarray) -> Type:
    shape = (n.expr if isinstance(n, Symbol) else n for n in sizing.shape(at, x.shape))
    return Type(as_dtype(x.dtype), tuple(shape))


class ReadyModel(Ready):
    def __init__(self, source: Any) -> None:
        from saturate.onnx.model import as_function

        self.model = as_function(source)
        self.name, self.names = self.model.name, self.model.names
        self.caches: dict[int, Cache] = {}  # those of the program that was last made

    def arguments(self, /, *args: Any, **kwargs: Any) -> Sequence[Any]:
        stored = self._stored(args)
        arrays = self.model.arguments(*self._fronts(args), **kwargs)
        return [stored.get(at, x) for at, x in enumerate(arrays)]

    def _stored(self, args: Sequence[Any]) -> dict[int, Stored]:
        from saturate.onnx.caches import Stored

        return {at: x for at, x in enumerate(args) if isinstance(x, Stored)}

    def _fronts(self, args: Sequence[Any]) -> list[Any]:
        stored = self._stored(args)
        return [x.front() if at in stored else x for at, x in enumerate(args)]

    def release(self) -> None:
        self.model.weights.release()

    def _program_for(self, types: Sequence[Type]) -> Program:
        if self.model.keys or self.model.labels.decoders or object in self.model.dtypes:
            raise UnsupportedError(
                f"{self.name} has strings, maps or random numbers, so it cannot be part of a trace"
            )
        return self.model.program(types)[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._stored(args):
            raise BufferError("only compiled code appends to a cache in place")
        return (super().__call__ if building() else self.model)(*args, **kwargs)

    def check_stand_ins(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Raise if a call would be specialized on the values of an input that is only a type."""
        found = map(declared, self._ordered(args, kwargs))
        given = [x.type if isinstance(x, Declared) else np.asarray(x) for x in found]
        self.model.program([Type(as_dtype(x.dtype), x.shape) for x in given], given)

    def _named(self, dynamic: Mapping[Any, Mapping[int, str]]) -> dict[Path, Mapping[int, str]]:
        for key in dynamic:
            if key not in self.names and key not in range(len(self.names)):
                raise ValueError(f"dynamic= names the input {key!r}, which {self.name} lacks")
        named = {self.names.index(k) if isinstance(k, str) else k: v for k, v in dynamic.items()}
        for at, axes in named.items():
            declared = self.model.dimensions[at] or ()
            if any(
                isinstance(d, int) and {i, i - len(declared)} & {*axes}
                for i, d in enumerate(declared)
            ):
                raise ValueError(f"dynamic= names an axis that {self.name} fixes")
        return dict(named.items())

    def call_for(
        self, arrays: Sequence[np.ndarray], history: ObservedSizes, dynamic: Any
    ) -> TracedCall:
        from saturate.onnx.caches import caches_of, in_place

        named = self._named(dynamic) if isinstance(dynamic, Mapping) else None
        given, arrays = arrays, self.model.numeric(self._fronts(arrays))
        attempts = [Sizing(named, None, True), Sizing(named)]
        if dynamic is None and history.serving:
            attempts = [OpenSizing(history=history, declared=self.model.dimensions)]
        for sizing in *attempts, Sizing():
            types = [None if x is None else _sized(sizing, at, x) for at, x in enumerate(arrays)]
            try:
                program, fixed = self.model.program(types, arrays)
            except Exception:
                if not sizing.sizes:
                    raise
                continue
            holds = all(evaluate(e, sizing.sizes.__getitem__) >= 0 for e in program.assumptions)
            if holds and sizing.suits(program):
                break
        if named and not sizing.sizes:
            message = f"{self.name} is specialized on sizes that dynamic= names"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        conditions, stored = sizing.conditions(program), self._stored(given)
        if stored.keys() & fixed.keys():
            raise BufferError("the model's shapes depend on what a cache holds")
        if stored:
            program = in_place(program, stored)
        elif all(x is not None for x in arrays):
            self.caches = caches_of(program)
        parts = (
            [x.room, x.filled] if (x := stored.get(at)) else [y] for at, y in enumerate(arrays)
        )
        arrays = list(itertools.chain.from_iterable(parts))
        return self._call(program, given, arrays, fixed, conditions)

    def _call(
        self,
        program: Program,
        given: Sequence[Any],
        arrays: Sequence[Any],
        fixed: Mapping[int, np.ndarray],
        conditions: Sequence[Expr],
    ) -> TracedCall:
        """`arrays` are the `given` arguments in numbers, and `fixed` the values relied on."""
        from saturate.onnx.labels import is_text
        from saturate.onnx.operators.random import KEY

        model, present = self.model, [x for x in arrays if x is not None]
        key = [np.zeros(2, KEY.dtype)] if model.keys else []
        plain = call_of(program, present + key, conditions)
        guards = (read.guard for read in plain.reads[2:])
        reads = [Read("args", 0, None, Sized(tuple, len(given))), plain.reads[1]]
        places: list[int] = []
        stored = self._stored(given)
        for at, x in enumerate(given):
            if x is None:
                reads.append(Read("item", 0, at, Is(None)))
                continue
            if at in stored:
                whole = len(reads)
                reads.append(Read("item", 0, at, Sized(type(x), len(x))))
                reads += (Read("item", whole, part, next(guards)) for part in (0, 1))
                reads.append(Read("item", whole, 2, Equal(x.axis)))
                places += whole + 1, whole + 2
                continue
            if is_text(x):
                reads.append(Read("item", 0, at, OfType(np.ndarray)))
                reads.append(Read("apply", 0, (model.labels.encoded, len(reads) - 1), next(guards)))
            else:
                reads.append(Read("item", 0, at, next(guards)))
            places.append(len(reads) - 1)
            if at in fixed:
                same = functools.partial(np.array_equal, fixed[at].copy())
                reads.append(Read("apply", 0, (same, places[-1]), Is(True)))
        if model.keys:
            places.append(len(reads))
            reads.append(Read("apply", 0, (model.keys,), next(guards)))
        inputs = (x._replace(read=at) for x, at in zip(plain.inputs, places, strict=True))
        results = tuple(
            Build(decode, (Output(at),))
            if (decode := model.labels.decoders.get(name))
            else Output(at)
            for at, name in enumerate(model.output_names)
        )
        result = results[0] if len(results) == 1 else Build(tuple, results)
        return TracedCall(program, tuple(reads), plain.conditions, tuple(inputs), result)
