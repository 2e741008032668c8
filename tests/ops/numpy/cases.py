"""The table of cases: for each function, how to draw its arguments."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    function: object
    draw: Callable
    exact: bool | None  # False allows for rounding; None means that the values are unspecified
    grows: bool  # whether the arguments stay valid when their elements are repeated

    @property
    def name(self):
        if isinstance(self.function, str):
            return f"ufunc.{self.function}"
        module = self.function.__module__.removeprefix("numpy").lstrip("._")
        return f"{module}.{self.function.__name__}".lstrip(".")


class Table(list):
    def __call__(self, *functions, exact=True, grows=True):
        def add(draw):
            self.extend(Case(function, draw, exact, grows) for function in functions)
            return draw

        return add
