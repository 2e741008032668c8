"""Chooses which values are stored, and so which ops share a kernel."""
