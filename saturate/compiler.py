"""The stages from a Program to machine code. Each imports what it needs when it runs, so that a
call that the cache answers loads none of them."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from saturate.ir.passes.flatten import walk
from saturate.ir.program import Program
from saturate.ir.types import Tensor
from saturate.lower.compiled import Compiled
from saturate.options import Options
from saturate.process.forking import COMPILING
from saturate.target.host import host_machine
from saturate.target.machine import Machine

if TYPE_CHECKING:
    from saturate.lower.program.entry import Lowered
    from saturate.lower.runtime.python.executable import Executable
    from saturate.plan.plan import Plan
    from saturate.search.algebra import Rewritten

DEFAULTS = Options()


@dataclasses.dataclass(frozen=True)
class Search:
    """What the search found for a program."""

    rewritten: Rewritten
    plan: Plan
    machine: Machine
    options: Options
    seconds: float

    def lowered(self) -> Lowered:
        with COMPILING:
            from saturate.lower.program.entry import lower_plan

            return lower_plan(self.plan, self.machine, self.options.numerics != "strict")

    def compiled(self) -> Compiled:
        with COMPILING:
            from saturate.lower.jit import object_code

            lowered = self.lowered()
            code = object_code(lowered.text, self.machine, lowered.has_loops)
        return lowered.compiled.with_code(code)


def search(program: Program, options: Options = DEFAULTS, machine: Machine | None = None) -> Search:
    with COMPILING:
        from saturate.search.algebra import rewrite
        from saturate.search.fusion.planner import best_plan

        machine, start = machine or host_machine(options.threads), time.perf_counter()
        rewritten = rewrite(program, options, machine)
        plan = best_plan(rewritten.candidates, machine, options.disabled)
    return Search(rewritten, plan, machine, options, time.perf_counter() - start)


def compile_program(program: Program, options: Options = DEFAULTS) -> Compiled:
    return search(program, options).compiled()


def executable(
    program: Program,
    options: Options = DEFAULTS,
    cache: bool = False,
    held: Iterable[Tensor] = (),
    gives_way: Callable[[BaseException], object] | None = None,
) -> Executable:
    """Constants that equal one of those already `held` are read from there."""
    with COMPILING:
        from saturate.lower.runtime.python.executable import Executable

        if cache:
            from saturate.cache.binaries import cached_binary

            compiled = cached_binary(program, options, compile_program)
        else:
            compiled = compile_program(program, options)
    shared = {tensor: tensor for tensor in held}
    constants = tuple(shared.get(tensor, tensor) for tensor in compiled.binary.constants)
    compiled = compiled.with_constants(constants)

    def as_written(region: Program) -> Any:
        return executable(region, dataclasses.replace(options, numerics="strict"), cache)

    def without_reordering() -> Executable:
        with COMPILING:
            from saturate.rewrites.algebra.registry import RULES

        checked = {rule.name for rule in (*RULES.values(), *options.rules) if rule.checked}
        plain = dataclasses.replace(options, disabled=options.disabled | checked)
        return executable(program, plain, cache, constants, gives_way)

    # A program that comes with checks of its own, as a rank's share does, cannot be rid of them.
    avoidable = compiled.host_ops and not any(op.name == "redo" for op in walk(program))
    written = without_reordering if avoidable else None
    return Executable(compiled, as_written, program.assumptions, written, gives_way)
