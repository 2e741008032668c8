"""Removes the structural ops, so that the search and the back end see only arrays."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from saturate.ir.attributes import list_items, map_lists
from saturate.ir.errors import Error, UnsupportedError
from saturate.ir.program import USER_OPS, Attrs, Op, Program, Var, walk
from saturate.ir.types import State, TupleType, Type

_STRUCTURAL = {"group", "named_constant", "tuple_combine", "tuple_slice", "tuple_split"}
_STATEFUL = {"parameter", "set_parameter", "named_output"}


class Simplified(NamedTuple):
    """A program whose last inputs are the `states`, and whose last outputs have the `names`."""

    program: Program
    states: tuple[State, ...]
    names: tuple[str, ...]


def _inside(op: Op) -> Iterator[Op]:
    for region in op.inner:
        yield from walk(region)


def states_of(program: Program) -> list[State]:
    """The parameters that a program reads or writes, in order of first use."""
    return _states(list(walk(program)), "parameter", "set_parameter")


def _states(ops: Sequence[Op], *names: str) -> list[State]:
    return list(
        {id(op.attrs["state"]): op.attrs["state"] for op in ops if op.name in names}.values()
    )


def flatten(program: Program) -> Program:
    """Without groups, tuples and the names of constants. Parameters and named outputs stay."""
    if not any(op.name in _STRUCTURAL for op in walk(program)):
        return program
    block = _Block(None, None)
    return _rebuilt(program, program.inputs, block, block.inline(program, program.inputs))


def simplify(program: Program) -> Simplified:
    """Without any structural op: parameters become inputs that are written back."""
    if not any(op.name in _STRUCTURAL or op.name in _STATEFUL for op in walk(program)):
        return Simplified(program, (), ())
    states = states_of(program)
    named: dict[str, Var] = {}
    hidden = {id(state): Var(state.type, state.name) for state in states}
    block = _Block(dict(hidden), named)
    outputs = block.inline(program, program.inputs)
    for key, var in hidden.items():
        if (last := block.states[key]) is not var:
            block.ops.append(Op("write_back", (var, last), ()))
    inputs = (*program.inputs, *hidden.values())
    plain = _rebuilt(program, inputs, block, [*outputs, *named.values()])
    return Simplified(plain, tuple(states), tuple(named))


def _rebuilt(old: Program, inputs: Sequence[Any], block: _Block, outputs: Sequence[Any]) -> Program:
    flat_inputs, flat_outputs = tuple(list_items(list(inputs))), tuple(list_items(list(outputs)))
    return Program(flat_inputs, tuple(block.ops), flat_outputs, old.name, old.assumptions).pruned()


def _fresh(type: Type, name: str | None = None) -> Any:
    """A variable of this type; for a tuple type, a tuple of them."""
    return tuple(map(_fresh, type.members)) if isinstance(type, TupleType) else Var(type, name)


class _Block:
    """The plain ops of one region. A tuple's value is a Python tuple of variables.

    `states` has each parameter's current value, by identity, or is None if parameters are kept.
    `named` collects the named outputs, and is None in a region that may not run exactly once.
    """

    def __init__(self, states: Any, named: dict[str, Var] | None) -> None:
        self.ops: list[Op] = []
        self.states, self.named = states, named

    def inline(self, program: Program, args: Sequence[Any]) -> list[Any]:
        values = dict(zip(program.inputs, args, strict=True))
        for op in program.ops:
            results = self._add(op, [values[var] for var in op.operands])
            values.update(zip(op.results, results, strict=True))
        return [values[var] for var in program.outputs]

    def _add(self, op: Op, args: list[Any]) -> Sequence[Any]:
        if op.name in _STATEFUL and self.states is not None:
            return self._stateful(op, args)
        match op.name:
            case "group" if op.attrs.get("boundary"):
                given = map_lists(functools.partial(self._stored, op), args)
                results = self.inline(op.regions[0], given)
                return map_lists(functools.partial(self._stored, op), results)
            case "group":
                return self.inline(op.regions[0], args)
            case "tuple_combine":
                return [tuple(args)]
            case "tuple_slice":
                return [args[0][op.attrs["index"]]]
            case "tuple_split":
                return args[0]
            case "named_constant":
                op = op.replace(name="constant", attrs=Attrs({"value": op.attrs["value"]}))
            case "stop_gradient" if type(args[0]) is tuple:
                return [map_lists(lambda var: self._emit(op, [var], [Var(var.type)])[0], args[0])]
        if op.name in USER_OPS and any(o.name in _STRUCTURAL | _STATEFUL for o in _inside(op)):
            return self.inline(op.body, args)
        results = [_fresh(var.type, var.name) for var in op.results]
        return self._nested(op, args, results) if op.regions else self._emit(op, args, results)

    def _emit(self, op: Op, args: list[Any], results: list[Any]) -> list[Any]:
        self.ops.append(
            op.replace(operands=tuple(list_items(args)), results=tuple(list_items(results)))
        )
        return results

    def _stored(self, group: Op, var: Var) -> Var:
        """An array that crosses a fusion boundary. What no op computes is in memory already."""
        maker = next((op for op in reversed(self.ops) if var in op.results), None)
        if maker is None or maker.name in ("boundary", "constant"):
            return var
        self.ops.append(Op("boundary", (var,), (Var(var.type),), source=group.source))
        return self.ops[-1].result

    def _stateful(self, op: Op, args: list[Any]) -> list[Any]:
        if op.name == "parameter":
            return [self.states[id(op.attrs["state"])]]
        if op.name == "set_parameter":
            self.states[id(op.attrs["state"])] = args[0]
            return []
        name = op.attrs["name"]
        if self.named is None:
            raise UnsupportedError(f"the named output {name!r} is in a loop or a branch", op.source)
        if self.named.setdefault(name, args[0]) is not args[0]:
            raise Error(f"{op.source or 'program'}: two outputs are named {name!r}")
        return args

    def _nested(self, op: Op, args: list[Any], results: list[Any]) -> list[Any]:
        """A loop or a branch, which takes the parameters it uses and returns those it sets."""
        inside = [] if self.states is None else list(_inside(op))
        written = _states(inside, "set_parameter")
        read = [s for s in _states(inside, "parameter") if not any(s is w for w in written)]
        at = len(op.results) if op.name == "loop" else 0  # a loop carries its first operands

        def with_states(values: list[Any], state_values: Any) -> list[Any]:
            carried, constant = ([state_values[id(s)] for s in part] for part in (written, read))
            return [*values[:at], *carried, *values[at:], *constant]

        regions = []
        for region in op.regions:
            given = {id(state): Var(state.type, state.name) for state in (*written, *read)}
            block = _Block(None if self.states is None else dict(given), None)
            inputs = [_fresh(var.type, var.name) for var in region.inputs]
            outputs = [*block.inline(region, inputs), *(block.states[id(s)] for s in written)]
            regions.append(_rebuilt(region, with_states(inputs, given), block, outputs))
        own = len(args) - len(op.regions[0].inputs)  # operands, like a condition, of the op itself
        operands = [*args[:own], *with_states(args[own:], self.states)]
        updated = {id(state): Var(state.type) for state in written}
        self._emit(op.replace(regions=tuple(regions)), operands, [*results, *updated.values()])
        if updated:
            self.states.update(updated)
        return results
