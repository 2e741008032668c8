"""Finds a function's source, and rewrites its control flow as calls."""
