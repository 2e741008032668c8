"""Sums of the products of signed and unsigned bytes, four to a word, that never saturate."""

from __future__ import annotations

from saturate.lower.emit.builder import LlvmFunction, LlvmValue, literal, vector_type

_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def _split(fn: LlvmFunction, x: LlvmValue, bits: int) -> LlvmValue:
    lanes = x.lanes * 32 // bits
    return fn.pure(f"bitcast {x} to {vector_type(f'i{bits}', lanes)}", f"i{bits}", lanes, x)


def _field(fn: LlvmFunction, x: LlvmValue, byte: int, signed: bool) -> LlvmValue:
    """One byte of each lane, extended to the whole lane."""
    top = int(x.scalar[1:]) - 8
    if not signed:
        low = fn.binary("lshr", x, literal(8 * byte, x.scalar)) if byte else x
        return low if 8 * byte == top else fn.binary("and", low, literal(255, x.scalar))
    high = x if 8 * byte == top else fn.binary("shl", x, literal(top - 8 * byte, x.scalar))
    return fn.binary("ashr", high, literal(top, x.scalar))


def widened(fn: LlvmFunction, words: LlvmValue, half: int, signed: bool) -> LlvmValue:
    """The even or the odd bytes of each word, as a pair of 16-bit numbers."""
    pairs = _field(fn, _split(fn, words, 16), half, signed)
    return fn.pure(f"bitcast {pairs} to {words.type}", "i32", words.lanes, pairs)


def add_pair_products(fn: LlvmFunction, total: LlvmValue, x: LlvmValue, y: LlvmValue) -> LlvmValue:
    args = [_split(fn, z, 16) for z in fn.aligned(x, y)]
    call = fn.declared(total.type, f"llvm.x86.{_PAIRS[total.lanes]}", args)
    total = fn.binary("add", total, fn.pure(call, "i32", total.lanes, *args))
    # LLVM would regroup a chain of integer additions, and run out of registers for the products.
    return fn.pure(f'call {total.type} asm "", "=v,0"({total})', "i32", total.lanes, total)


def add_byte_products(
    fn: LlvmFunction, total: LlvmValue, signed: LlvmValue, unsigned: LlvmValue
) -> LlvmValue:
    total, signed, unsigned = fn.aligned(total, signed, unsigned)
    lanes, features = total.lanes, fn.machine.features.split(",")

    def call(name: str, *args: LlvmValue) -> LlvmValue:
        return fn.pure(fn.declared(total.type, f"llvm.{name}", args), "i32", lanes, *args)

    if lanes in _PAIRS and fn.machine.triple.startswith("x86_64"):
        if {"+avx512vnni", "+avx512vl"} <= {*features} or (lanes < 16 and "+avxvnni" in features):
            return call(f"x86.avx512.vpdpbusd.{32 * lanes}", total, unsigned, signed)
        if fn.machine.widens_bytes(lanes):
            for half in 0, 1:
                pairs = widened(fn, signed, half, True), widened(fn, unsigned, half, False)
                total = add_pair_products(fn, total, *pairs)
            return total
    elif lanes == 4 and "+i8mm" in features:
        operands = _split(fn, unsigned, 8), _split(fn, signed, 8)
        return call("aarch64.neon.usdot.v4i32.v16i8", total, *operands)
    elif lanes == 4 and "+dotprod" in features:  # u * s = (u - 128) * s - (-128 * s)
        name, a = "aarch64.neon.sdot.v4i32.v16i8", _split(fn, signed, 8)
        least, zero = fn.splat(literal(-128, "i8"), 16), fn.splat(literal(0, "i32"), 4)
        total = call(name, total, fn.binary("xor", _split(fn, unsigned, 8), least), a)
        return fn.binary("sub", total, call(name, zero, least, a))
    for byte in range(4):
        factors = _field(fn, signed, byte, True), _field(fn, unsigned, byte, False)
        total = fn.binary("add", total, fn.binary("mul", *factors))
    return total
