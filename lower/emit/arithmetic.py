"""Elementwise ops as LLVM instructions: primitives directly, and the rest by their expansions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate.ir.elementwise import expansion
from saturate.ir.program import DEFINITIONS, Attrs, Var
from saturate.ir.types import Tensor, Type
from saturate.lower.emit.builder import (
    UNLIKELY,
    LlvmFunction,
    LlvmValue,
    literal,
    memory_type,
    register_type,
)
from saturate.lower.emit.byte_products import add_byte_products
from saturate.lower.emit.module import LlvmModule
from saturate.plan.nests.op_costs import work

Element = Any  # an Operand, or for a complex number a list of two

# By dtype kind: float, signed, unsigned, bool. None where no one instruction does it.
_BINARY = {
    "add": ("fadd", "add", "add", "or"),
    "subtract": ("fsub", "sub", "sub", None),
    "multiply": ("fmul", "mul", "mul", "and"),
    "divide": ("fdiv", None, None, None),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule", "icmp ule"),
    "bitwise_and": (None, "and", "and", "and"),
    "bitwise_or": (None, "or", "or", "or"),
    "bitwise_xor": (None, "xor", "xor", "xor"),
    "maximum": (None, None, None, "or"),
    "minimum": (None, None, None, "and"),
    "fmod": ("frem", None, None, None),
}
_FLOAT_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fma")}
_FLOAT_INTRINSICS["absolute"] = "fabs"


def constant(value: np.ndarray | np.generic) -> Element:
    if value.dtype.kind == "c":
        return [constant(value.real), constant(value.imag)]
    number = value.view(np.uint16) if value.dtype == np.float16 else value
    return literal(number.item(), register_type(value.dtype))


def parts(x: Element) -> list[LlvmValue]:
    return x if isinstance(x, list) else [x]


def apply(
    fn: LlvmFunction,
    name: str,
    dtypes: tuple[np.dtype, ...],
    attrs: Attrs,
    calls: Sequence[Sequence[Element]],
    mask: LlvmValue | None = None,
) -> list[Element]:
    """An op on several sets of operands, interleaved so that their latencies overlap.

    `mask` has the lanes that are in use, if not all are.
    """
    if name == "cast" and {dtypes[0], attrs["dtype"]} == _HALVES and _converts_halves(fn):
        return [_half_cast(fn, dtypes[0], *args) for args in calls]
    program = expansion(name, dtypes, attrs)
    if program is None:
        if name == "rarely":
            return _rarely(fn, dtypes, attrs["op"], mask, calls)
        return [primitive(fn, name, dtypes[0], attrs, *args) for args in calls]
    values: dict[Var, Sequence[Element]] = dict(
        zip(program.inputs, zip(*calls, strict=True), strict=True)
    )
    for op in program.ops:
        if op.name == "constant":
            values[op.result] = [constant(op.attrs["value"].array)] * len(calls)
            continue
        inner = list(zip(*[values[var] for var in op.operands], strict=True))
        types = tuple([var.type.dtype for var in op.operands])
        values[op.result] = apply(fn, op.name, types, op.attrs, inner, mask)
    return list(values[program.outputs[0]])


def primitive(fn: LlvmFunction, name: str, dtype: np.dtype, attrs: Any, *args: Element) -> Element:
    """`dtype` is that of the first operand."""
    if name == "multiply" and dtype.kind == "f":
        # LLVM would double by adding, and sums keep the adders busier than the multipliers.
        args = tuple(
            fn.intrinsic("arithmetic.fence", x) if x.constant == 2 and x.lanes else x
            for x in fn.aligned(*args)
        )
    if name in _BINARY and (op := _BINARY[name]["fiub".index(dtype.kind)]):
        return fn.binary(op, *args)
    if name in _FLOAT_INTRINSICS and dtype.kind == "f":
        return fn.intrinsic(_FLOAT_INTRINSICS[name], *args)
    return _OTHERS[name](fn, dtype, *args, **attrs)


def multiply_add(
    fn: LlvmFunction, dtype: np.dtype, a: LlvmValue, b: LlvmValue, c: LlvmValue
) -> LlvmValue:
    if dtype.kind == "f":
        return fn.intrinsic("fmuladd", a, b, c)
    return primitive(fn, "add", dtype, {}, primitive(fn, "multiply", dtype, {}, a, b), c)


def _like(value: Any, x: LlvmValue) -> LlvmValue:
    return literal(value, x.scalar)


def _negative(fn: LlvmFunction, dtype: np.dtype, x: LlvmValue) -> LlvmValue:
    if dtype.kind == "f":
        return fn.pure(f"fneg {x}", x.scalar, x.lanes, x)
    return fn.binary("sub", _like(0, x), x)


def _absolute(fn: LlvmFunction, dtype: np.dtype, x: LlvmValue) -> LlvmValue:
    return fn.intrinsic("abs", x, flags=[literal(False, "i1")]) if dtype.kind == "i" else x


def _extremum(
    which: str, fn: LlvmFunction, dtype: np.dtype, a: LlvmValue, b: LlvmValue
) -> LlvmValue:
    if dtype.kind != "f":
        return fn.intrinsic(f"{'s' if dtype.kind == 'i' else 'u'}{which}", a, b)
    beats = "fcmp ogt" if which == "max" else "fcmp olt"
    if b.constant is not None and b.constant == b.constant:
        return fn.select(fn.binary(beats.replace(" o", " u"), a, b), a, b)
    # One instruction on x86, which keeps a NaN in b. One in a is added as a word of ones.
    result = fn.select(fn.binary(beats, a, b), a, b)
    if a.constant is not None and a.constant == a.constant:
        return result
    if not result.lanes:
        return fn.select(fn.binary("fcmp uno", a, a), a, result)
    bits = f"i{8 * dtype.itemsize}"
    ones = fn.convert("sext", fn.binary("fcmp uno", a, a), bits)
    return fn.convert(
        "bitcast", fn.binary("or", fn.convert("bitcast", result, bits), ones), a.scalar
    )


def _divide(
    remainder: bool, fn: LlvmFunction, dtype: np.dtype, a: LlvmValue, b: LlvmValue
) -> LlvmValue:
    op = ("s" if dtype.kind == "i" else "u") + ("rem" if remainder else "div")
    if b.constant not in (None, 0, -1):
        return fn.binary(op, a, b)
    # The hardware traps on these divisors. With 1 in their place the remainder is already right.
    trapping = fn.binary("icmp eq", b, _like(0, b))
    if dtype.kind == "i":
        trapping = fn.binary("or", trapping, fn.binary("icmp eq", b, _like(-1, b)))
    result = fn.binary(op, a, fn.select(trapping, _like(1, b), b))
    return result if remainder else fn.select(trapping, fn.binary("mul", a, b), result)


def _shift(
    left: bool, fn: LlvmFunction, dtype: np.dtype, x: LlvmValue, count: LlvmValue
) -> LlvmValue:
    op, bits = "shl" if left else "ashr" if dtype.kind == "i" else "lshr", 8 * dtype.itemsize
    if count.constant is not None and 0 <= count.constant < bits:
        return fn.binary(op, x, count)
    if op == "ashr":
        return fn.binary(op, x, fn.intrinsic("umin", count, _like(bits - 1, x)))
    inside = fn.binary("icmp ult", count, _like(bits, x))
    return fn.select(inside, fn.binary(op, x, count), _like(0, x))


def _select(
    fn: LlvmFunction, dtype: np.dtype, condition: LlvmValue, a: Element, b: Element
) -> Element:
    if isinstance(a, list):
        return [fn.select(condition, p, q) for p, q in zip(a, b, strict=True)]
    return fn.select(condition, a, b)


def _cast(fn: LlvmFunction, source: np.dtype, x: LlvmValue, *, dtype: np.dtype) -> LlvmValue:
    to = register_type(dtype)
    if dtype.kind == "b":
        return fn.binary("fcmp une" if source.kind == "f" else "icmp ne", x, _like(0, x))
    if source.kind != "f":
        if dtype.kind == "f":
            return fn.convert("sitofp" if source.kind == "i" else "uitofp", x, to)
        grow = "sext" if source.kind == "i" else "zext"
        return fn.convert("trunc" if dtype.itemsize < source.itemsize else grow, x, to)
    if dtype.kind == "f":
        return fn.convert("fpext" if dtype.itemsize > source.itemsize else "fptrunc", x, to)

    def integer(op: str, scalar: str) -> LlvmValue:
        """Out of range, LLVM's result is poison; frozen, it is whatever the hardware gives."""
        y = fn.convert(op, x, scalar)
        return fn.pure(f"freeze {y}", scalar, y.lanes, y)

    # As C does it: through a signed integer that holds every value of the target.
    signed = integer("fptosi", "i64" if dtype.itemsize + (dtype.kind == "u") > 4 else "i32")
    if dtype == np.uint64:
        return fn.select(fn.binary("fcmp oge", x, _like(2.0**63, x)), integer("fptoui", to), signed)
    return fn.convert("trunc", signed, to)


_HALVES = {np.dtype(np.float16), np.dtype(np.float32)}


def _converts_halves(fn: LlvmFunction) -> bool:
    """Without an instruction, LLVM would call a library that the process may lack."""
    return "+f16c" in fn.machine.features or not fn.machine.triple.startswith("x86_64")


def _half_cast(fn: LlvmFunction, source: np.dtype, x: LlvmValue) -> LlvmValue:
    if source == np.float16:
        return fn.convert("fpext", fn.convert("bitcast", x, "half"), "float")
    return fn.convert("bitcast", fn.convert("fptrunc", x, "half"), "i16")


def _lookup(fn: LlvmFunction, dtype: np.dtype, i: LlvmValue, *, table: Tensor) -> LlvmValue:
    scalar = memory_type(table.type.dtype)

    def declare() -> str:
        name, entries = f"@table{len(fn.module.declarations)}", table.array
        data = ", ".join(str(literal(constant(x).constant, scalar)) for x in entries)
        fn.module.declarations[
            f"{name} = private constant [{len(entries)} x {scalar}] [{data}]"
        ] = None
        return name

    base = LlvmValue(fn.module.shared(table, declare), "ptr")
    i = _cast(fn, dtype, i, dtype=np.dtype(np.int64))
    i = clamp(fn, i, fn.index(len(table.array) - 1))
    loaded = []
    for lane in range(i.lanes or 1):
        at = fn.extract(i, lane)
        pointer = fn.pure(f"getelementptr {scalar}, {base}, {at}", "ptr", 0, at)
        loaded.append(fn.pure(f"load {scalar}, {pointer}", scalar, 0, pointer))
    return assemble(fn, loaded, i.lanes) if i.lanes else loaded[0]


def clamp(fn: LlvmFunction, i: LlvmValue, last: LlvmValue) -> LlvmValue:
    return fn.intrinsic("smax", fn.intrinsic("smin", i, last), fn.index(0))


def assemble(fn: LlvmFunction, scalars: Sequence[LlvmValue], lanes: int) -> LlvmValue:
    vector = LlvmValue("zeroinitializer", scalars[0].scalar, lanes)
    for lane, x in enumerate(scalars):
        vector = fn.pure(f"insertelement {vector}, {x}, i32 {lane}", x.scalar, lanes, vector, x)
    return vector


# Instructions. A longer path for rare inputs is emitted for one lane, which compiles faster.
_SHORT_PATH = 60


def _rarely(
    fn: LlvmFunction,
    dtypes: tuple[np.dtype, ...],
    name: str,
    mask: LlvmValue | None,
    calls: Sequence[Sequence[LlvmValue]],
) -> list[LlvmValue]:
    """One branch serves all the calls, so that their usual paths stay interleaved."""
    lanes = max(x.lanes for call in calls for x in call)
    calls = [[fn.splat(x, lanes) for x in call] for call in calls]
    tests = [fn.binary("and", call[0], mask) if mask and lanes else call[0] for call in calls]
    function = _out_of_line(fn.module, name, dtypes[2:], lanes)

    def bits(test: LlvmValue) -> LlvmValue:
        packed = fn.here(f"bitcast {test} to i{lanes or 1}", f"i{lanes or 1}")
        return packed if lanes == 64 else fn.here(f"zext {packed} to i64", "i64")

    with fn.at(fn.deepest([*tests, *(x for call in calls for x in call)])):
        slots = [fn.alloca(call[1].type) for call in calls]
        for slot, call in zip(slots, calls, strict=True):
            fn.put(slot, call[1])
        needed = bits(functools.reduce(functools.partial(fn.binary, "or"), tests))
        with fn.when(fn.binary("icmp ne", needed, fn.index(0)), UNLIKELY):
            for slot, test, (_, usual, *args) in zip(slots, tests, calls, strict=True):
                text = ", ".join(map(str, [usual, *args, bits(test)]))
                fn.put(slot, fn.here(f"call {usual.type} {function}({text})", usual.scalar, lanes))
        return [fn.get(slot, calls[0][1].scalar, lanes) for slot in slots]


def _out_of_line(module: LlvmModule, name: str, dtypes: tuple[np.dtype, ...], lanes: int) -> str:
    """A function of the usual result, the operands and a bit for each lane to replace."""

    def define() -> str:
        fn = LlvmFunction(module)
        dtype = DEFINITIONS[name].infer(*(Type(d, ()) for d in dtypes)).dtype
        usual, *args = (fn.parameter(register_type(d), lanes) for d in (dtype, *dtypes))
        bits, slot = fn.parameter("i64"), fn.alloca(usual.type)
        fn.put(slot, usual)
        in_vectors = lanes and work(name, dtypes, Attrs()).instructions <= _SHORT_PATH
        if in_vectors:
            packed = bits if lanes == 64 else fn.here(f"trunc {bits} to i{lanes}", f"i{lanes}")
            chosen = fn.here(f"bitcast {packed} to <{lanes} x i1>", "i1", lanes)
            (y,) = apply(fn, name, dtypes, Attrs(), [args], chosen)
            fn.put(slot, fn.select(chosen, y, usual))
        for lane in map(fn.index, fn.loop(0 if in_vectors else lanes or 1)):
            with fn.when(fn.convert("trunc", fn.binary("lshr", bits, lane), "i1")):
                scalars = [
                    fn.here(f"extractelement {x}, {lane}", x.scalar) if lanes else x for x in args
                ]
                (y,) = apply(fn, name, dtypes, Attrs(), [scalars])
                if lanes:
                    old = fn.get(slot, usual.scalar, lanes)
                    y = fn.here(f"insertelement {old}, {y}, {lane}", usual.scalar, lanes)
                fn.put(slot, y)
        fn.emit(f"ret {fn.get(slot, usual.scalar, lanes)}")
        return module.define(fn, usual.type, "noinline cold memory(none)")

    return module.shared(("rarely", name, dtypes, lanes), define)


def horizontal(fn: LlvmFunction, combine: str, dtype: np.dtype, x: LlvmValue) -> LlvmValue:
    """The lanes of a vector, combined pairwise."""
    while x.lanes > 2:
        half = x.lanes // 2
        low, high = (fn.shuffle(x, None, range(start, start + half)) for start in (0, half))
        x = primitive(fn, combine, dtype, {}, low, high)
    last = fn.extract(x, 1)
    if combine == "add" and dtype.kind in "iu":
        # Hide the pattern. LLVM 22 for x86 aborts if it sees only late that the lanes fit a byte.
        last = fn.pure(
            f'call {last.type} asm "", "=r,0"({last}) memory(none)', last.scalar, 0, last
        )
    return primitive(fn, combine, dtype, {}, fn.extract(x, 0), last)


_OTHERS: dict[str, Callable[..., Element]] = {
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda fn, dtype, x: x),
    "negative": _negative,
    "absolute": _absolute,
    "maximum": functools.partial(_extremum, "max"),
    "minimum": functools.partial(_extremum, "min"),
    "quotient": functools.partial(_divide, False),
    "fmod": functools.partial(_divide, True),
    "left_shift": functools.partial(_shift, True),
    "right_shift": functools.partial(_shift, False),
    "invert": lambda fn, dtype, x: fn.binary("xor", x, _like(-1, x)),
    "select": _select,
    "cast": _cast,
    "bitcast": lambda fn, source, x, dtype: fn.convert("bitcast", x, register_type(dtype)),
    "complex": lambda fn, dtype, real, imag: [real, imag],
    "real": lambda fn, dtype, z: z[0],
    "imag": lambda fn, dtype, z: z[1],
    "lookup": _lookup,
    "dot_bytes": lambda fn, dtype, a, b: add_byte_products(fn, _like(0, a), a, b),
}
