"""How a nest's loops are ordered, tiled and vectorized, and what that costs."""
