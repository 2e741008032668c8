"""Python's own numbers, builtins, functions and objects under a trace."""
