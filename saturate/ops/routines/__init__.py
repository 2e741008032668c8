"""The routines that compiled code calls without Python: NumPy's own, and ours."""
