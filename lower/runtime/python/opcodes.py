"""The operations of the dispatcher's tables. `dispatch.ll` has a block `op.<name>` for each."""

import enum

OPERANDS = 5  # of each step: x, y, z, v and w


class Opcode(enum.IntEnum):
    """A guard that fails makes the table miss. Those from LOAD on give a value."""

    RETURN = 0
    SAME = enum.auto()  # guard: x == y
    DIFFER = enum.auto()  # guard: x != y
    AT_LEAST = enum.auto()  # guard: x >= y
    HOLDS = enum.auto()  # guard: the word at x + y is z
    # Guard: the dict x has the object z under the key y, or nothing if z is 0. Unless v is 0, it
    # points to the dict's version when this last held, which spares the look-up.
    ENTRY = enum.auto()
    LOAD = enum.auto()  # the word at x + y
    FIELD = enum.auto()  # a new reference to the object at x + y, or to z if that is null
    # The data of x. Guard: x is an array of dtype y, with z's rank and flags, and with those of
    # the sizes at v that are not negative.
    ARRAY = enum.auto()
    COPY = enum.auto()
    ADDRESS = enum.auto()  # of the register x itself
    ADD = enum.auto()  # like MULTIPLY, it makes the table miss if it overflows
    MULTIPLY = enum.auto()
    FLOOR = enum.auto()
    MINIMUM = enum.auto()
    MASK = enum.auto()
    CALL = enum.auto()  # the C function x, on up to four words
    CALL_OR_MISS = enum.auto()  # and guard that it gives no 0
    CALL_OR_RAISE = enum.auto()  # and raise the pending exception if it gives 0


def switch_cases() -> str:
    return "\n".join(f"i32 {opcode.value}, label %op.{opcode.name.lower()}" for opcode in Opcode)
