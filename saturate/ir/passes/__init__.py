"""Functions from a program to a simpler one, and the verifier."""
