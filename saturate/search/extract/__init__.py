"""Picks the cheapest term of a saturated e-graph, and writes it as a program."""
