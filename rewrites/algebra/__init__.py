"""The rules of algebra, one file a topic."""
