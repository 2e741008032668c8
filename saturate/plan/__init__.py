"""Kernels, their costs and the machine they run on."""
