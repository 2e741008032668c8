"""Loads a program into egglog and runs the rules until they saturate."""
