"""Differentiates whole programs, with their parameters and their effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from saturate.autodiff import library, linalg, regions  # noqa: F401 (register their rules)
from saturate.autodiff.hazards import Hazard, flowing
from saturate.autodiff.node import TapeValue, is_inexact
from saturate.autodiff.tape import Tape
from saturate.ir.builder import Builder, current, emit
from saturate.ir.elementwise import may_match
from saturate.ir.errors import user_source
from saturate.ir.passes.dead_code import without_unused_results
from saturate.ir.passes.flatten import simplify
from saturate.ir.passes.renaming import renamed
from saturate.ir.program import Program, Var
from saturate.ir.types import State
from saturate.ir.value import Value, as_value
from saturate.ops.numpy.sizes import conform


def refusal(kind: type[Exception], message: str) -> Exception:
    source = user_source()
    return kind(f"{source}: {message}" if source else message)


def check_differentiable(x: Any, name: str) -> None:
    if not is_inexact(x):
        raise refusal(
            TypeError, f"no gradient is defined in {name}, which is {x.dtype}; pass it as floats"
        )


def fitted(cotangent: Value, x: Value, problem: str) -> Value:
    """`cotangent` with the shape of `x`. Sizes that depend on data are compared at run time."""
    if cotangent.ndim != x.ndim or not all(map(may_match, cotangent.shape, x.shape)):
        raise refusal(ValueError, problem)
    return conform(cotangent, x.shape, problem)


class Stateless:
    """A call of a program, with its parameters as further arguments and its effects as outputs.

    It is given what to differentiate in: positions of inputs, and parameters. `wanted` has their
    positions in `args`. The first `own` outputs are those that the program had.
    """

    def __init__(
        self, program: Program, args: Sequence[Value], wanted: Sequence[int | State]
    ) -> None:
        plain, states, self._names = simplify(program)
        state_of = dict(zip(plain.inputs[len(args) :], states, strict=True))
        stores = [op for op in plain.ops if op.name == "write_back" and op.operands[0] in state_of]
        self._stored = [state_of[op.operands[0]] for op in stores]
        self.own = len(plain.outputs) - len(self._names)
        self.args = [*args, *(emit("parameter", state=state) for state in states)]
        places = {id(state): at for at, state in enumerate(states, len(args))}
        self.wanted: list[int] = []
        for item in wanted:
            if isinstance(item, State) and (item.frozen or id(item) not in places):
                places[id(item)] = len(self.args)  # an input that nothing reads has no gradient
                self.args.append(emit("parameter", state=item))
            self.wanted.append(item if isinstance(item, int) else places[id(item)])
        self.program = plain.replace(
            inputs=(*plain.inputs, *(Var(x.type) for x in self.args[len(plain.inputs) :])),
            ops=tuple(op for op in plain.ops if op not in stores),
            outputs=(*plain.outputs, *(op.operands[1] for op in stores)),
        )

    def finish(self, outputs: Sequence[Value]) -> None:
        """Emit the effects, given all the outputs."""
        effects = outputs[self.own :]
        for name, value in zip(self._names, effects, strict=False):
            emit("named_output", value, name=name)
        for state, value in zip(self._stored, effects[len(self._names) :], strict=True):
            current().emit("set_parameter", [value], {"state": state})


class Linearized:
    """A call that has been emitted in the current builder, ready for backward passes."""

    def __init__(self, call: Stateless) -> None:
        self.tape = Tape()
        inputs = [TapeValue(x, at in call.wanted, given=True) for at, x in enumerate(call.args)]
        nodes = self.tape.run(call.program, inputs)
        call.finish([node.value for node in nodes])
        self._outputs, self._leaves = nodes[: call.own], [inputs[at] for at in call.wanted]

    @property
    def outputs(self) -> list[Value]:
        return [node.value for node in self._outputs]

    def pull(self, cotangents: Sequence[Value | None]) -> list[Value]:
        """The gradients, given a cotangent or None for each output."""
        arrays = any(g is not None and g.shape for g in cotangents)  # their zeros may be a mask
        with flowing(Hazard.MASKED if arrays else Hazard.NONE):
            self.tape.pull(self._outputs, cotangents)
        found = {leaf: leaf.take() for leaf in dict.fromkeys(self._leaves)}
        self.tape.gradients[:0] = [(gradient, leaf.value) for leaf, gradient in found.items()]
        return [found[leaf] for leaf in self._leaves]


def seed(result: Any, name: str) -> Value:
    """The cotangent that the gradient of `result` starts from."""
    if result.shape or result.dtype.kind != "f":
        raise refusal(
            TypeError,
            f"a gradient needs a real floating-point scalar, but {name} returns {result.type};"
            " reduce it to one, or use vjp",
        )
    return as_value(1, result.dtype)


def backward_program(
    program: Program, wanted: Sequence[int | State], kind: str, has_aux: bool = False
) -> Program:
    """The program that the transformation `kind` makes of another.

    kind              inputs                outputs
    "grad"            the same              gradients, other outputs
    "value_and_grad"  the same              outputs, gradients
    "vjp"             those, cotangents     outputs, gradients
    """
    builder = Builder()
    builder.assumptions = dict.fromkeys(program.assumptions)
    with builder.active():
        args = [builder.input(var.type, var.name) for var in program.inputs]
        for position in wanted:
            if isinstance(position, int):
                check_differentiable(args[position], f"input {position} of {program.name}")
        linear = Linearized(Stateless(renamed(program), args, wanted))
        values = linear.outputs
        if kind == "vjp":
            seeds = [builder.input(y.type) if is_inexact(y) else None for y in values]
        elif len(values) != 1 and not (has_aux and values):
            raise refusal(
                TypeError,
                f"a gradient needs one scalar, but {program.name} has {len(values)} outputs;"
                " pass has_aux=True to differentiate the first, or use vjp",
            )
        else:
            seeds = [seed(values[0], program.name), *[None] * (len(values) - 1)]
        gradients = linear.pull(seeds)
    outputs = [*gradients, *values[1:]] if kind == "grad" else [*values, *gradients]
    result = without_unused_results(builder.finish(outputs, f"{program.name}_{kind}"))
    kept = {*result.inputs, *(var for op in result.ops for var in op.results)}
    pairs = [(g.var, x.var) for g, x in linear.tape.gradients if g.type == x.type]
    return result.replace(gradients=tuple(pair for pair in pairs if kept.issuperset(pair)))
