"""Branches, loops and exceptions whose course depends on data."""
