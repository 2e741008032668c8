"""Reports: what the search did to a program, why, and what it is expected to gain."""

from saturate.report.report import Report

__all__ = ["Report"]
