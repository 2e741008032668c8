"""Makes a program's calls in a fresh module, and records all that a caller could notice."""

import contextlib
import copy
import io
import random
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np

from tests.campaign.exactness import vetted


class Observation(NamedTuple):
    error: Exception | None
    results: tuple | None
    arguments: list  # the arrays, afterwards
    output: str
    warnings: list
    objects: dict


def _epsilon(*values):
    return float(max(np.finfo(np.result_type(x)).eps for x in values))


class Session(contextlib.ExitStack):
    """One module of a case. On exit, what its statements did to libraries is undone."""

    def __init__(self, case, *last):
        super().__init__()
        self.case, self._last, self._output = case, last, io.StringIO()

    def __enter__(self):
        if "random" in self.case.things:
            self.callback(random.setstate, random.getstate())
            self.callback(np.random.set_state, np.random.get_state())
        with contextlib.redirect_stdout(self._output):
            self.module = self.case.module(*self._last)
        self.module.update(epsilon=_epsilon, enter=self.enter_context, patch=self._patch)
        self.function = self.module["program"]
        return self

    def _patch(self, owner, name, value):
        self.enter_context(mock.patch.object(owner, name, value))

    def change(self, call):
        for before, statement in self.case.changes:
            if before == call:
                exec(statement, self.module)

    def observe(self, call, function):
        arguments, results, error = self.case.arguments(call, self.module), None, None
        with (
            contextlib.redirect_stdout(self._output),
            warnings.catch_warnings(record=True, action="always") as caught,
        ):
            try:
                results = function(*arguments)
            except Exception as raised:
                error = raised
        if type(results) is tuple:  # a view of a global would show what later calls write to it
            results = tuple(x.copy("K") if type(x) is np.ndarray else x for x in results)
        own = [repr(w.message) for w in caught if w.category.__module__ == "generated"]
        objects = {name: eval(x.state, self.module) for name, x in self.case.things.items()}
        arrays, output = arguments[: len(self.case.inputs)], self._output.getvalue()
        return Observation(error, results, arrays, output, own, copy.deepcopy(objects))


def plainly(case, *last, repeats=1, vet=True):
    """Yields what the plain function does in each call. Raises Unusable."""
    with Session(case, *last) as session:

        def watched(*arguments):
            return vetted(session.function, arguments, case.numerics)

        for call in range(len(case.sizes)):
            session.change(call)
            for _ in range(repeats):
                watch = vet and not case.conditioning
                yield session.observe(call, watched if watch else session.function)
