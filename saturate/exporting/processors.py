"""The processors that a program is exported for, and whether this one can run their code."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from saturate.ir.errors import Error
from saturate.target.host import host_machine, named_machine, thread_count
from saturate.target.machine import ARCHITECTURES, Machine
from saturate.target.system import MACOS, SYSTEMS


class Processor(NamedTuple):
    """A named CPU is planned for as itself, but gets only the instructions of its level. LLVM does
    not tell which others its name implies, so nothing could check for them."""

    name: str
    machine: Machine
    generated_for: Machine

    def needs(self) -> dict[str, Any]:
        machine = self.generated_for
        return {
            "system": machine.system.name,
            "architecture": machine.architecture.names[0],
            "cpu": machine.cpu if self.name == "native" else None,
            "features": sorted(_features(machine)),
        }


def processor_named(text: str, threads: int | None) -> Processor:
    """For "native", or "CPU" or "SYSTEM/CPU"."""
    name, host = text.strip().lower(), host_machine(threads)
    if name == "native":
        return Processor(name, host, host)
    system, _, cpu = name.rpartition("/")
    known = {cpu: a for a in ARCHITECTURES for names in a.cpus.values() for cpu in names.split()}
    if cpu not in known:
        raise Error(f"cpu must be native, or one of {', '.join(known)}; not {text!r}")
    system = system or (MACOS if cpu.startswith("apple-") else host.system).name
    if system not in SYSTEMS:
        raise Error(f"the system in {text!r} must be one of {', '.join(SYSTEMS)}")
    triple = SYSTEMS[system].triple.format(known[cpu].names[0])
    level, features = known[cpu].level(cpu)
    machine = named_machine(cpu, triple, thread_count(threads))
    machine = dataclasses.replace(machine, features=features)
    return Processor(name, machine, dataclasses.replace(machine, cpu=level))


def _features(machine: Machine) -> set[str]:
    return {feature[1:] for feature in machine.features.split(",") if feature.startswith("+")}


def runs_here(needs: dict[str, Any]) -> bool:
    host = host_machine()
    return (
        (needs["system"], needs["architecture"]) == (host.system.name, host.architecture.names[0])
        and needs["cpu"] in (None, host.cpu)
        and _features(host).issuperset(needs["features"])
    )
