"""Meshes and placements, and how a sharded program marks its ops with them."""
