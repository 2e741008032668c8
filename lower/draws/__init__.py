"""Random draws as native code, with the streams of NumPy and of Python."""
