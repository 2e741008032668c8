"""From a plan to running machine code."""
