"""Random generators as traced code sees them."""
