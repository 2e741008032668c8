"""Writes LLVM text: functions, scalar arithmetic and vectors."""
