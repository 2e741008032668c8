"""Tests a rule on random instances that are derived from the rule itself."""
