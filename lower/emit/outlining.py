"""Math functions as calls, in nests where writing each one out would make compiling slow."""

from __future__ import annotations

from collections.abc import Sequence

from saturate.lower.emit.arithmetic import apply
from saturate.lower.emit.builder import LlvmFunction, LlvmValue, register_type, vector_type
from saturate.plan.nests.nest import Apply, Nest, NestValue, instructions

LONG = 16  # instructions, beside which a call and the registers that it saves are little
# LLVM takes about 0.1 ms for each copy of an instruction. The formulas that are written by hand
# have fewer than this in their math functions, and keep them inline.
MOST_INLINE = 280


def called_nodes(nest: Nest) -> frozenset[NestValue]:
    """The ops of a nest that are better called than written out."""
    long = [
        node
        for node in nest.nodes
        if isinstance(node, Apply)
        and instructions(node) >= LONG
        and all(x.dtype.kind == "f" for x in (node, *node.args))
    ]
    return frozenset(long if len(long) > 2 and sum(map(instructions, long)) > MOST_INLINE else ())


def call(
    fn: LlvmFunction, node: Apply, calls: Sequence[Sequence[LlvmValue]], mask: LlvmValue | None
) -> list[LlvmValue]:
    """What `apply` gives, from a function that the whole module shares."""
    dtypes, scalar = tuple(arg.dtype for arg in node.args), register_type(node.dtype)
    lanes = max(x.lanes for operands in calls for x in operands)
    masks = [mask] if mask and lanes else []
    args = [fn.splat(x, lanes) for operands in calls for x in operands] + masks
    result = f"{{{', '.join([vector_type(scalar, lanes)] * len(calls))}}}"

    def define() -> str:
        body = LlvmFunction(fn.module)
        given = [[body.parameter(x.scalar, lanes) for x in operands] for operands in calls]
        used = body.parameter(masks[0].scalar, masks[0].lanes) if masks else None
        record = LlvmValue("poison", result)
        for at, y in enumerate(apply(body, node.name, dtypes, node.attrs, given, used)):
            record = body.here(f"insertvalue {record}, {body.splat(y, lanes)}, {at}", result)
        body.emit(f"ret {record}")
        return fn.module.define(body, result, "noinline memory(none)")

    key = "outlined", node.name, node.attrs, dtypes, tuple(x.type for x in args)
    text = f"call {result} {fn.module.shared(key, define)}({', '.join(map(str, args))})"
    record = fn.pure(text, result, 0, *args)
    return [
        fn.pure(f"extractvalue {record}, {at}", scalar, lanes, record) for at in range(len(calls))
    ]
