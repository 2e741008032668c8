"""Calls of the inner loops of NumPy's `linalg` and `fft`."""

from __future__ import annotations

from collections.abc import Sequence

from saturate.ir.expr import Size
from saturate.ir.index import row_major
from saturate.lower.emit.scalar_code import Word
from saturate.lower.routines.code import FAILED, ROUTINES, Items
from saturate.numpy_loops import inner_loop, item_axes, ufunc_named


def _call(items: Items, arrays: Sequence[Word], count: Word) -> None:
    """`loop(pointers, sizes, strides, data)`, as NumPy's C API has it for a generalized ufunc."""
    code, name = items.code, items.attrs["name"]
    ufunc = ufunc_named(name)
    types = items.types[: ufunc.nargs]
    sizes = {
        label: n
        for labels, type in zip(item_axes(ufunc), types, strict=True)
        for label, n in zip(labels, type.shape, strict=True)
    }
    strides = [type.nbytes for type in types]
    strides += [step * type.dtype.itemsize for type in types for step in row_major(type.shape)]
    tables = []
    for row in arrays[: ufunc.nargs], [count, *sizes.values()], strides:
        tables.append(code.room(len(row)))
        for at, x in enumerate(map(code.integer, row)):
            code.fn.put(tables[-1].at(at, "i64").place.value, x.value)
    symbol, _ = inner_loop(name, [type.dtype for type in types[: ufunc.nin]])
    data = "null"
    if name in ("fft", "ifft"):  # they share a loop, which reads its direction there
        data = "@" + symbol.replace(".loop.", ".data.")
        code.module.declarations[f"{data} = external global i8"] = None
    code.call(symbol, "void", *tables, code.named(data))


def _failed(items: Items, arrays: Sequence[Word], count: Word) -> Word:
    """The loops report a failure by the processor's flag for an invalid operation."""
    code = items.code
    flag = code.number(code.module.machine.invalid_flag, "i32")
    with code.when(code.call("fetestexcept", "i32", flag).differs(0)):
        code.call("feclearexcept", "i32", flag)
    _call(items, arrays, count)
    return code.call("fetestexcept", "i32", flag).differs(0)


@ROUTINES.register("lapack")
def _lapack(items: Items) -> Size:
    code, errors, arrays = items.code, items.attrs["errors"], list(items.arrays)
    if items.attrs["name"] == "qr_r_raw":  # it overwrites its operand
        nbytes = items.count * code.integer(items.types[0].nbytes)
        code.call(
            "llvm.memmove.p0.p0.i64", "void", arrays[2], arrays[0], nbytes, code.number(0, "i1")
        )
        items.arrays = arrays = [arrays[2], *arrays[1:]]
    if errors == "flag":
        for item in items.each():
            item[-1].at(0).set(_failed(items, item, code.number(1)).resized(8))
    elif errors == "raise":
        code.give_if(_failed(items, arrays, items.count), code.number(FAILED))
    else:
        _call(items, arrays, items.count)
    return 0


@ROUTINES.register("pocketfft")
def _transform(items: Items) -> Size:
    with items.code.when(items.size(2, 0) > (items.attrs["name"] == "rfft_n_even")):
        _call(items, items.arrays, items.count)
    return 0
