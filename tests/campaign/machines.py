"""Compiles for a described machine, with guard pages. Only this part needs saturate's internals."""

import contextlib
import contextvars
from dataclasses import replace
from unittest import mock

from saturate.compiler import compile_program
from tests.compiling import CRAMPED, HOST, NARROW, WIDE
from tests.guarded import guard_pages, with_copied_constants

MACHINES = {"host": HOST, "cramped": CRAMPED, "wide": WIDE, "narrow": NARROW}


def _compile_program(*args, **kwargs):
    """Only the constants that are kept get guards: a search makes more than Linux can map."""
    context = contextvars.Context()  # with NumPy's own allocator
    return with_copied_constants(context.run(compile_program, *args, **kwargs))


@contextlib.contextmanager
def guarded_on(machine, at_end):
    with (
        mock.patch("saturate.compiler.compile_program", _compile_program),
        mock.patch(
            "saturate.compiler.host_machine", lambda n: replace(MACHINES[machine], threads=n)
        ),
        # Python must not cover for a crash of the compiler. Verifying each stage stays optional.
        mock.patch("saturate.running.versions.is_verifying", lambda: True),
        guard_pages(at_end),
    ):
        yield
