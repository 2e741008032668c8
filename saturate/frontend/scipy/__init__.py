"""What traced code gets in place of SciPy's functions, and of the methods of its objects."""
