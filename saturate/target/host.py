"""Describes the machine that this process runs on."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import math
import operator
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from saturate.ir.errors import Error
from saturate.target.calibration import measured
from saturate.target.machine import MAX_THREADS, Machine, architecture_of

_USUAL_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}  # where the system does not tell


def host_machine(threads: int | None = None) -> Machine:
    """This machine, as `SATURATE_CPU` and `SATURATE_NUM_THREADS` or `threads` narrow it."""
    cpu = os.environ.get("SATURATE_CPU", "").strip().lower()
    return dataclasses.replace(_host(cpu), threads=thread_count(threads))


def named_machine(cpu: str, triple: str = "x86_64-unknown-linux-gnu", threads: int = 1) -> Machine:
    """A processor that need not be this one, to plan and to generate code for."""
    table = architecture_of(triple).cpus
    known = {name: features for features, names in table.items() for name in names.split()}
    if cpu not in known:
        raise Error(f"SATURATE_CPU must be one of {', '.join(known)}; not {cpu!r}")
    return _machine(triple, cpu, known[cpu], threads)


def baseline_machine() -> Machine:
    """Any processor of this one's architecture."""
    from llvmlite import binding as llvm

    triple = llvm.get_process_triple()
    return named_machine(architecture_of(triple).baseline_cpu, triple)


def thread_count(threads: int | None = None) -> int:
    """`threads`, or else `SATURATE_NUM_THREADS`, or else as many as the process may keep busy."""
    if threads is not None:
        return _checked_count("threads", threads, operator.index(threads))
    if text := os.environ.get("SATURATE_NUM_THREADS", "").strip():
        count = int(text) if text.isdecimal() and len(text) < 10 else 0
        return _checked_count("SATURATE_NUM_THREADS", text, count)
    return math.ceil(min(_cores(), cpu_quota(), MAX_THREADS))


def _cores() -> int:
    if sys.platform == "darwin":  # an efficiency core would hold up the others' last tasks
        return _sysctl("hw.perflevel0.logicalcpu") or os.cpu_count() or 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _sysctl(name: str) -> int:
    """A number that macOS reports, or 0 if it has none by this name."""
    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    places = ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    return 0 if ctypes.CDLL(None).sysctlbyname(name.encode(), *places) else value.value


def _checked_count(name: str, given: object, count: int) -> int:
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"{name} must be a whole number from 1 to {MAX_THREADS}, not {given!r}")
    return count


@functools.cache
def cpu_quota(root: Path = Path("/")) -> float:
    """How many cores' worth of time the process's control groups, and those above, allow it."""
    quotas = [math.inf]
    for folder in _control_groups(root):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                if quota > 0:
                    quotas.append(quota / period)
    return min(quotas)


def _control_groups(root: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                # Version 1 mounts a hierarchy under its controllers' names, and may link "cpu".
                for name in {controllers, "cpu"} if controllers else {""}:
                    mount = root / "sys/fs/cgroup" / name
                    yield from (mount / level for level in (group, *group.parents))


def cache_sizes(root: Path = Path("/")) -> dict[int, int]:
    """The bytes of data cache at each level that one core sees."""
    if sys.platform == "darwin":
        return _USUAL_CACHES | {level: size for level, size in _apple_caches().items() if size}
    sizes = {}
    for folder in (root / "sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            kind, level, size = ((folder / n).read_text() for n in ("type", "level", "size"))
            if kind.strip() != "Instruction" and (kibibytes := int(size.strip("K\n"))):
                sizes[int(level)] = kibibytes << 10
    return _USUAL_CACHES | sizes


def _apple_caches() -> dict[int, int]:
    """Of a performance core. Its cluster shares the second level, which is also the last."""
    if shared := _sysctl("hw.perflevel0.l2cachesize"):
        cores = _sysctl("hw.perflevel0.cpusperl2") or 1
        last = _sysctl("hw.perflevel0.l3cachesize") or shared
        return {1: _sysctl("hw.perflevel0.l1dcachesize"), 2: shared // cores, 3: last}
    return {level: _sysctl(f"hw.l{name}cachesize") for level, name in enumerate(("1d", 2, 3), 1)}


@functools.cache
def _host(cpu: str) -> Machine:
    from llvmlite import binding as llvm

    triple, name = llvm.get_process_triple(), llvm.get_host_cpu_name()
    present: dict[str, bool] = {}
    with contextlib.suppress(RuntimeError):  # not every system lists them; the name implies them
        present = llvm.get_host_cpu_features()
    features = ["-+"[on] + feature for feature, on in sorted(present.items())]
    if cpu not in ("", "native", name):
        needed = named_machine(cpu, triple).features.split(",")
        if missing := [feature[1:] for feature in needed if feature and feature not in features]:
            raise Error(f"SATURATE_CPU={cpu} needs {', '.join(missing)}, which this {name} lacks")
        name, features = cpu, [f for f in features if f in needed or f.startswith("-")]
    rates: dict[str, Any] = measured(name)
    return dataclasses.replace(_machine(triple, name, ",".join(features), 1), **rates)


def _machine(triple: str, cpu: str, features: str, threads: int) -> Machine:
    vectors = architecture_of(triple).vector_unit(features.split(","))
    l1, l2, l3 = map(cache_sizes().__getitem__, (1, 2, 3))
    return Machine(triple, cpu, features, *vectors, threads, l1, l2, l3)
