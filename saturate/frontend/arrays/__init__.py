"""NumPy's functions, indexing and views on traced arrays."""
