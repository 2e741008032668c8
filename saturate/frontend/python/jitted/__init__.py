"""Functions that are decorated for Numba, traced with the meaning that Numba gives them."""
