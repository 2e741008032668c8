"""The code of one kernel: loop nests and matrix products."""
