"""Compiling ahead of time: `.satx` files for Python, and object files for C."""
