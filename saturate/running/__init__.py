"""Which code runs a call: a compiled version, or Python around compiled pieces."""
