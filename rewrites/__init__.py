"""Rewrite rules, one file a topic."""
