"""Reverse-mode differentiation of programs and functions."""
