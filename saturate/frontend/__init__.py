"""The NumPy front end: traces Python functions into programs."""
