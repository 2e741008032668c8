"""What a function does beside computing: writes to objects, and messages."""
