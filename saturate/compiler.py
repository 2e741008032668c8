"""The stages from a Program to machine code. Each imports what it needs when it runs, so that a
call that the cache answers loads none of them."""

from __future__ import annotations

import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from saturate.ir.program import Program, walk
from saturate.ir.types import Tensor
from saturate.lower.compiled import Compiled
from saturate.options import Options
from saturate.process.forking import COMPILING
from saturate.process.startup import seldom_collected
from saturate.target.host import host_machine
from saturate.target.machine import Machine

if TYPE_CHECKING:
    from saturate.lower.program.entry import Lowered
    from saturate.lower.runtime.python.executable import Executable
    from saturate.plan.plan import Plan
    from saturate.search.algebra import Rewritten

DEFAULTS = Options()

_log = logging.getLogger("saturate")


def is_verifying() -> bool:
    return os.environ.get("SATURATE_VERIFY") == "1"


def _verify(stage: str, programs: Iterable[Program], plan: Plan | None = None) -> None:
    """With SATURATE_VERIFY=1, blame a malformed result on the stage that made it."""
    if not is_verifying():
        return
    from saturate.ir.passes.verifier import VerificationError, check_well_formed
    from saturate.plan.verifier import verify_plan

    try:
        for program in programs:
            check_well_formed(program, derived=True)
        if plan:
            verify_plan(plan)
    except VerificationError as error:
        raise AssertionError(f"{stage} made a malformed program: {error}") from error


@dataclasses.dataclass(frozen=True)
class Search:
    """What the search found for a program."""

    rewritten: Rewritten
    plan: Plan
    machine: Machine
    options: Options
    seconds: float

    def lowered(
        self, hand_on: Callable[[str, bool], object] | None = None, thread_limit: str | None = None
    ) -> Lowered:
        with COMPILING:
            from saturate.lower.program.entry import lower_plan

            start = time.perf_counter()
            fuses, written = self.options.numerics != "strict", self.rewritten.candidates[-1]
            undoable = self.options.undoable
            lowered = lower_plan(
                self.plan, self.machine, fuses, written, hand_on, undoable, thread_limit
            )
        _log.debug(
            "%s: lowering: %d lines of LLVM, an arena of %d bytes, in %.3f s",
            self.plan.program.name,
            lowered.text.count("\n"),
            lowered.arena_bytes,
            time.perf_counter() - start,
        )
        return lowered

    def compiled(self) -> Compiled:
        with COMPILING:
            from saturate.lower.jit import Background, object_code

            with Background(self.machine) as parts:
                lowered = self.lowered(parts.add)
                start = time.perf_counter()
                others = parts.code()
            code = [object_code(lowered.text, self.machine, lowered.has_loops), *others]
        _log.debug(
            "%s: LLVM: %d bytes for %s, in %.3f s",
            self.plan.program.name,
            sum(map(len, code)),
            self.machine.cpu,
            time.perf_counter() - start,
        )
        return lowered.compiled.with_code(*code)


def search(program: Program, options: Options = DEFAULTS, machine: Machine | None = None) -> Search:
    with COMPILING:
        from saturate.search.algebra import rewrite
        from saturate.search.fusion.planner import best_plan

        _verify("the front end", [program])
        machine, start = machine or host_machine(options.threads), time.perf_counter()
        rewritten = rewrite(program, options, machine)
        candidates = rewritten.candidates
        _log.debug(
            "%s: algebra: %d ops, %d e-nodes, %d candidates (%s), in %.3f s",
            program.name,
            len(program.ops),
            rewritten.enodes,
            len(candidates),
            rewritten.stop_reason,
            rewritten.seconds,
        )
        _verify("the algebra", candidates)
        fusing = time.perf_counter()
        plan = best_plan(candidates, machine, options.disabled, rewritten.forms)
        end = time.perf_counter()
        _log.debug(
            "%s: fusion: %d steps, predicted to take %.3g s, in %.3f s",
            program.name,
            len(plan.steps),
            plan.seconds,
            end - fusing,
        )
        _verify("fusion", () if plan.program in candidates else [plan.program], plan)
    return Search(rewritten, plan, machine, options, end - start)


def compile_program(program: Program, options: Options = DEFAULTS) -> Compiled:
    with COMPILING, seldom_collected():
        return search(program, options).compiled()


def without_checked_rules(options: Options) -> Options:
    with COMPILING:
        from saturate.rewrites.algebra.registry import RULES
        from saturate.rewrites.loops.registry import LOOP_RULES

    checked = {rule.name for rule in (*RULES.values(), *options.rules) if rule.checked}
    checked |= {rule.name for rule in LOOP_RULES if rule.checked}
    return dataclasses.replace(options, disabled=options.disabled | checked)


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

    def as_written(region: Program) -> Executable:
        return executable(region, dataclasses.replace(options, numerics="strict"), cache)

    def without_reordering() -> Executable:
        return executable(program, without_checked_rules(options), cache, constants, gives_way)

    # A program that comes with checks of its own, as a rank's share does, cannot be rid of them.
    avoidable = compiled.host_ops and not any(op.definition.deferred for op in walk(program))
    written = without_reordering if avoidable else None
    return Executable(compiled, as_written, program.assumptions, written, gives_way)
