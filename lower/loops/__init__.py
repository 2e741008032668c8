"""A kernel as a tree of loops, before any LLVM is written."""
