"""Holds a plan against the clock, and its results against the plain function's."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saturate import compiler
from saturate.calls.traced_call import Build, Output
from saturate.calls.trees import leaves
from saturate.compiler import Search
from saturate.frontend.prebuilt import Ready
from saturate.ir.builder import as_list
from saturate.ir.interpreter import Sizes, bind_sizes, concrete, run_op
from saturate.ir.program import Attrs, Op, Program, Var
from saturate.ir.types import BOOL, F32, F64, Tensor, Type
from saturate.lower.runtime.python.executable import Executable
from saturate.plan.plan import Kernel, Plan, Step
from saturate.report.calls import Call
from saturate.report.timing import median_seconds

KERNEL_SECONDS, ALL_KERNELS_SECONDS = 0.1, 3.0
NUDGE = 32  # epsilons: about the error of a long sum that is added in another order
MOST_LEEWAY = 0.25  # of the largest result, beyond which no rounding is an excuse
Progress = Callable[[str], object]


def loaded(search: Search) -> Executable:
    strict = dataclasses.replace(search.options, numerics="strict")
    return Executable(
        search.compiled(),
        functools.partial(compiler.executable, options=strict),
        search.plan.program.assumptions,
    )


def difference(got: np.ndarray, want: np.ndarray) -> float:
    """The largest error, relative to the largest element; 1 if more than rounding differs."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return 1.0
    if want.dtype.kind not in "fc":
        return float(not np.array_equal(got, want))
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return 1.0
    got, want = (x[finite].astype(np.result_type(x, np.float64)) for x in (got, want))
    with np.errstate(all="ignore"):
        error, scale = np.abs(got - want).max(initial=0), np.abs(want).max(initial=0)
        return float(min(error / scale, 1.0)) if error else 0.0


def _tolerance(dtype: np.dtype) -> float:
    """Half of the digits."""
    return float(np.finfo(dtype).eps) ** 0.5 if dtype.kind in "fc" else 0.0


def _outcome(result: Any, call: Call) -> list[np.ndarray]:
    arrays = [np.array(x) for x in (*leaves(result), *call.written())]
    return [array for array in arrays if array.dtype.kind in "biufc"]


def _nudged(program: Program, share: int) -> Program:
    """The program with each number that it rounds to an integer moved by `share` epsilons."""
    ops = []
    for op in program.ops:
        if op.name == "rint" and (x := op.operands[0]).type.dtype in (F32, F64):
            dtype = x.type.dtype
            factor, moved = Var(Type(dtype, ())), Var(x.type)
            value = Tensor(np.array(1 + share * np.finfo(dtype).eps, dtype))
            ops.append(Op("constant", (), (factor,), Attrs({"value": value})))
            ops.append(Op("multiply", (x, factor), (moved,)))
            op = op.replace(operands=(moved,))
        ops.append(op)
    return program.replace(ops=tuple(ops))


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    """`difference`, with integers as the numbers that they stand for."""
    alike = a.dtype == b.dtype and a.dtype.kind in "iu"
    return difference(*(x.astype(F64) if alike else x for x in (a, b)))


def _interpreted(program: Program, call: Call) -> list[np.ndarray]:
    with call.undone(), np.errstate(all="ignore"):
        return _outcome(call.traced.run(lambda *xs: as_list(program.run(*xs)), call.seen), call)


def _leeway(search: Search, call: Call, want: Sequence[np.ndarray]) -> list[float]:
    """How far each result may move because a value near a half rounds to the other integer.

    In a quantized network one such step moves all that follows, so this is found by trial.
    """
    written = search.rewritten.candidates[-1]
    if all(op.name != "rint" for op in written.ops):
        return [0.0] * len(want)
    trials = [_interpreted(_nudged(written, share), call) for share in (NUDGE, -NUDGE)]
    moves = (max(_distance(trial[at], x) for trial in trials) for at, x in enumerate(want))
    return [min(2 * move, MOST_LEEWAY) for move in moves]


def time_call(search: Search, call: Call, progress: Progress) -> dict[str, Any]:
    progress("compiling")
    if isinstance(call.function, Ready):  # arrays, before a model's labels are attached to them
        arrays = Build(tuple, tuple(map(Output, range(len(call.traced.program.outputs)))))
        call = dataclasses.replace(call, traced=dataclasses.replace(call.traced, result=arrays))
    executable, inputs = loaded(search), call.inputs()
    with call.undone() as undo:
        reset = undo if call.written() else None
        progress("checking the results")
        got = _outcome(call.traced.run(executable, call.seen), call)
        undo()
        if isinstance(call.function, Ready):  # with the same key, if a model draws numbers
            want = _interpreted(call.traced.program, call)
        else:
            want = _outcome(call.plainly(), call)
        progress("timing")
        seconds = median_seconds(functools.partial(executable, *inputs), reset=reset)
        reference = median_seconds(call.plainly, reset=reset)
    # A step in float16 limits all that is computed from it.
    halves = any(x.type.dtype == np.float16 for op in search.plan.program.ops for x in op.results)
    dtypes = [np.dtype(np.float16) if halves and x.dtype.kind == "f" else x.dtype for x in want]
    errors = [(difference(a, b), _tolerance(t)) for a, b, t in zip(got, want, dtypes, strict=False)]
    agrees = len(got) == len(want) and all(error <= most for error, most in errors)
    if not agrees and len(got) == len(want):
        leeway = zip(got, want, errors, _leeway(search, call, want), strict=True)
        agrees = all(
            error <= most or _distance(a, b) < more for a, b, (error, most), more in leeway
        )
    return {
        "seconds": seconds,
        "reference": call.reference,
        "reference_seconds": reference,
        "error": max((error for error, _ in errors), default=0.0),
        "agrees": agrees,
    }


class _KernelTimer:
    """Runs a plan a step at a time, so that each kernel is timed on the values that it really gets.

    A loop's body is timed on its first trip, and of a branch the arm that is taken.
    """

    def __init__(self, search: Search, progress: Progress) -> None:
        self.search, self.progress = search, progress
        self.count = sum(1 for _ in search.plan.kernels())
        self.seconds: dict[Kernel, float] = {}

    def alone(
        self, step: Kernel | Step, plan: Plan, values: dict[Var, np.ndarray], sizes: Sizes
    ) -> Callable[[], list[np.ndarray]] | None:
        """The step as a plan of its own, ready to run. It gives the step's results."""
        ops = step.pattern.ops if isinstance(step, Kernel) else (step.op,)
        symbols = sorted(frozenset().union(*(op.symbols for op in ops)))
        if any(sizes[symbol] < 0 for symbol in symbols):
            return None
        bases = {op.operands[0]: op.result for op in ops if op.name in ("update", "put")}
        operands = dict.fromkeys(step.operands)
        data = [op for op in plan.program.ops if op.name == "constant" and op.result in operands]
        data = [op for op in data if op.result not in bases]
        inputs = [var for var in operands if all(op.result is not var for op in data)]
        arrays = [np.array(values[v], order="C", copy=v in bases or None) for v in inputs]
        # An update is written back, so that it is made in place, as it is in the whole plan.
        backs = [Op("write_back", pair, ()) for pair in bases.items()]
        outputs = tuple(var for var in step.results if var not in bases.values())
        # Each symbol gets its value from an array without elements.
        carriers = [Var(Type(BOOL, (symbol.expr, 0))) for symbol in symbols]
        arrays += [np.empty((sizes[symbol], 0), bool) for symbol in symbols]
        program = Program((*inputs, *carriers), (*data, *ops, *backs), outputs)
        steps = (*map(Step, data), step, *map(Step, backs))
        own = dataclasses.replace(plan, program=program, steps=steps)
        run = functools.partial(loaded(dataclasses.replace(self.search, plan=own)), *arrays)
        results = dict(zip(outputs, run(), strict=True))
        values |= results | {new: arrays[inputs.index(old)].copy() for old, new in bases.items()}
        return run

    def kernel(self, kernel: Kernel, plan: Plan, values: dict[Var, Any], sizes: Sizes) -> None:
        self.progress(f"timing kernel {len(self.seconds) + 1} of {self.count}")
        if run := self.alone(kernel, plan, values, sizes):
            budget = min(KERNEL_SECONDS, ALL_KERNELS_SECONDS / self.count)
            self.seconds[kernel] = median_seconds(run, budget)
        else:
            self.interpret(kernel.pattern.ops, values, sizes)

    def interpret(self, ops: Sequence[Op], values: dict[Var, Any], sizes: Sizes) -> None:
        for op in ops:
            with np.errstate(all="ignore"):
                results = run_op(op, sizes, [values[var] for var in op.operands])
            values.update(zip(op.results, results, strict=True))

    def region(self, plan: Plan, inputs: Sequence[np.ndarray], sizes: Sizes) -> None:
        values, sizes = dict(zip(plan.program.inputs, inputs, strict=True)), dict(sizes)
        last_use = {var: step for step in plan.steps for var in step.operands}
        for step in plan.steps:
            if isinstance(step, Kernel):
                self.kernel(step, plan, values, sizes)
            elif step.regions:
                self.nested(step, plan, values, sizes)
            elif step.op.name != "write_back":
                self.interpret([step.op], values, sizes)
            for var in step.operands:
                if last_use[var] is step:
                    values.pop(var, None)

    def nested(self, step: Step, plan: Plan, values: dict[Var, Any], sizes: Sizes) -> None:
        condition, *inputs = (values[var] for var in step.operands)
        if step.op.name == "branch":
            self.region(step.regions[0 if condition else 1], inputs, sizes)
        elif condition and (
            (count := step.op.attrs["count"]) is None or concrete(count, sizes) > 0
        ):
            self.region(step.regions[0], inputs, sizes | {step.op.attrs["counter"]: 0})
        if not self.alone(step, plan, values, sizes):
            self.interpret([step.op], values, sizes)


def time_kernels(
    search: Search, inputs: Sequence[np.ndarray], progress: Progress
) -> dict[Kernel, float]:
    timer = _KernelTimer(search, progress)
    timer.region(search.plan, inputs, bind_sizes(search.plan.program, inputs))
    return timer.seconds
