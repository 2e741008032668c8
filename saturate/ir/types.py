"""The types of values, and constant data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from saturate.ir.errors import UnsupportedError
from saturate.ir.expr import Size, product
from saturate.ir.index import Shape

DTYPES: dict[str, np.dtype] = {
    "bool": np.dtype(bool),
    **{f"{kind}{8 * n}": np.dtype(f"{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
    **{f"f{8 * n}": np.dtype(f"f{n}") for n in (2, 4, 8)},
    **{f"c{8 * n}": np.dtype(f"c{n}") for n in (8, 16)},
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
BOOL, I64, F32, F64 = (DTYPES[name] for name in ("bool", "i64", "f32", "f64"))


def is_plain_real(dtype: np.dtype) -> bool:
    """Whether processors add and compare it as it is: an integer, float32 or float64."""
    return dtype.kind in "iuf" and dtype != np.float16


def as_dtype(dtype: Any) -> np.dtype:
    """One of `DTYPES`, in native byte order."""
    name = DTYPE_NAMES.get(np.dtype(dtype).newbyteorder("="))
    if name is None:
        raise UnsupportedError(f"arrays of dtype {np.dtype(dtype)} cannot be compiled")
    return DTYPES[name]


class Type(NamedTuple):
    dtype: np.dtype
    shape: Shape

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{DTYPE_NAMES[self.dtype]}[{','.join(map(str, self.shape))}]"


class TupleType(Type):
    """The type of several values held as one. It has no elements; `shape` holds the members."""

    __slots__ = ()

    @staticmethod
    def of(*members: Type) -> TupleType:
        return TupleType(np.dtype(object), members)  # type: ignore[arg-type]

    @property
    def members(self) -> tuple[Type, ...]:
        return self.shape  # type: ignore[return-value]

    def __str__(self) -> str:
        return f"tuple[{', '.join(map(str, self.members))}]"


class Tensor:
    """Constant data, compared by its bits. It shares the array's memory, which must not change."""

    __slots__ = ("array", "type")

    def __init__(self, array: Any) -> None:
        array = np.asarray(array)
        self.array: np.ndarray = np.require(array, as_dtype(array.dtype), ["C", "A"]).view()
        self.array.flags.writeable = False
        self.type = Type(as_dtype(array.dtype), array.shape)

    def _bytes(self) -> np.ndarray:
        return self.array.reshape(-1).view(np.uint8)

    def __hash__(self) -> int:
        return hash((self.type, self._bytes()[:64].tobytes(), self._bytes()[-64:].tobytes()))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Tensor)
            and self.type == other.type
            and np.array_equal(self._bytes(), other._bytes())
        )

    def __repr__(self) -> str:
        return f"{self.type}({self.array[()]})" if not self.type.shape else f"{self.type}(...)"


class State:
    """The memory of a parameter. Its contents change, so it is compared by name and type."""

    __slots__ = ("array", "frozen", "name", "sharded", "type")

    ever_sharded = False  # until one is, no program need be searched for such

    def __init__(self, name: str, array: Any, frozen: bool = False) -> None:
        self.frozen, self.sharded = frozen, hasattr(type(array), "__saturate_sharded__")
        State.ever_sharded |= self.sharded
        array = array if self.sharded else np.asarray(array)
        self.name, self.type = name, Type(as_dtype(array.dtype), array.shape)
        self.array: Any = (
            array.copy() if self.sharded else np.array(array, self.type.dtype, order="C")
        )

    def __hash__(self) -> int:
        return hash((self.name, self.type))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and (self.name, self.type) == (other.name, other.type)

    def __repr__(self) -> str:
        return f"@{self.name}"
