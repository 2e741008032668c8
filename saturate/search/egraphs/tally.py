"""What became of a rule's matches, for a report."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Tally:
    matched: int = 0
    applied: int = 0
    cause: str | None = None  # why a guard failed, if the rule said
