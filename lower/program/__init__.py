"""The code of a whole plan: its memory, its loops and branches, and its entry point."""
