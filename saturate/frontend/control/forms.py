"""What rewritten code calls for lists, comprehensions, tables and tests for None."""

from saturate.frontend.control.comprehensions import comprehension, gathered, listed
from saturate.frontend.control.lists import growable
from saturate.frontend.control.nullable import is_none, is_not_none, opened
from saturate.frontend.control.sequences import positions
from saturate.frontend.control.tables import contains, indexable

__all__ = ["comprehension", "contains", "gathered", "growable", "indexable", "is_none"]
__all__ += ["is_not_none", "listed", "opened", "positions"]
