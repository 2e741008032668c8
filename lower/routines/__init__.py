"""The code of the routines: calls of NumPy's C functions, and our own algorithms."""
