"""Fits a Machine's clock and bandwidths to the times of generated kernels.

Each field is given the value at which the cost model predicts the time that a kernel took, so
the fields are effective rates, and need not be those on the processor's data sheet.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable

import numpy as np

from saturate import compiler
from saturate.ir.builder import build
from saturate.ir.program import Program
from saturate.ir.types import F32, Type
from saturate.ir.value import Value
from saturate.plan.scheduling.bandwidth import last_level
from saturate.report.measure import loaded
from saturate.report.timing import samples
from saturate.search.fusion.planner import best_plan
from saturate.target.calibration import RANGES
from saturate.target.machine import Machine

SECONDS = 0.4  # for each kernel
MOST_BYTES = 768 << 20
BISECTIONS = 16


def _arithmetic(x: Value) -> Value:
    return np.tanh(np.exp(x) * x) + np.log(x)


def _timed(program: Program, machine: Machine) -> tuple[Program, float]:
    """The program in primitives, and its time at the lower quartile, which others' load spares."""
    search = compiler.search(program, machine=machine)
    arrays = [np.full(var.type.shape, 1.5, var.type.dtype) for var in program.inputs]
    times = sorted(samples(functools.partial(loaded(search), *arrays), SECONDS))
    return search.plan.program, times[len(times) // 4]


def _fitted(field: str, program: Program, machine: Machine) -> float:
    plain, seconds = _timed(program, machine)
    low, high = RANGES[field]
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        predicted = best_plan([plain], dataclasses.replace(machine, **{field: middle})).seconds  # type: ignore[arg-type]
        low, high = (middle, high) if predicted > seconds else (low, middle)
    return math.sqrt(low * high)


def _stream(nbytes: int) -> Program:
    """Reads two arrays and writes a third, of so many bytes in all."""
    array = Type(F32, (min(nbytes, MOST_BYTES) // (3 * F32.itemsize),))
    return build(np.add, array, array)


def calibrate(machine: Machine, progress: Callable[[str], object] = str) -> dict[str, float]:
    """The value of each field in `RANGES`."""
    progress("timing arithmetic")
    alone, square = dataclasses.replace(machine, threads=1), Type(F32, (192, 192))
    busy = build(_arithmetic, Type(F32, (8192,))), build(np.matmul, square, square)
    found = {"hertz": statistics.geometric_mean(_fitted("hertz", p, alone) for p in busy)}
    shared = min(last_level(machine) // 2, 8 * machine.l2 * machine.threads)
    for field, running, nbytes in (
        ("l2_bandwidth", alone, machine.l2 // 2),
        ("l3_bandwidth", machine, shared),
        ("memory_bandwidth", machine, 4 * machine.l3),
    ):
        progress(f"timing {field.replace('_', ' ')}")
        found[field] = _fitted(field, _stream(nbytes), dataclasses.replace(running, **found))  # type: ignore[arg-type]
    # A farther level is never faster, though a kernel that hardly depends on it may say so.
    found["l3_bandwidth"] = min(found["l3_bandwidth"], found["l2_bandwidth"])
    found["memory_bandwidth"] = min(found["memory_bandwidth"], found["l3_bandwidth"])
    return {field: float(f"{value:.3g}") for field, value in found.items()}
