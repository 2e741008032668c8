"""The sentences and tables that both the text and the page of a report are made of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from saturate.report import units

Data = Mapping[str, Any]

STOP_REASONS = {
    "saturated": "no rule had anything to add",
    "node limit": "a larger budget may find more",
    "iteration limit": "a larger budget may find more",
    "time limit": "another run may find another plan",
}

LOOP_FORMS = {
    "arrays": "became array operations",
    "lanes": "runs its trips side by side in vector lanes",
    "threads": "shares its trips among the threads",
    "wavefront": "runs as a wavefront",
    "serial": "runs in order",
}


def signature(data: Data) -> str:
    inputs = ", ".join(f"{x['name']}: {x['type']}" for x in data["inputs"])
    return f"{data['name']}({inputs})"


def setting(data: Data) -> str:
    machine = data["machine"]
    parts = [machine["cpu"], units.plural(machine["threads"], "thread")]
    parts.append(f"{data['numerics']} numerics")
    if data["mesh"]:
        parts.append(f"for one rank of a mesh of {'x'.join(map(str, data['mesh']))}")
    if data["symbols"]:
        parts.append("costed at " + ", ".join(f"{k} = {n}" for k, n in data["symbols"].items()))
    return ", ".join(parts)


def placements(data: Data) -> str:
    return "; ".join(f"{x['name']}: {', '.join(x['placements'])}" for x in data["inputs"])


def totals_table(data: Data) -> list[list[str]]:
    rows = [["", "flops", "bytes", "kernels", "peak memory", "predicted"]]
    for label, side in ("as written", data["before"]), ("optimized", data["after"]):
        sizes = units.size(side["bytes"]), f"{side['kernels']:,}", units.size(side["peak_memory"])
        rows.append([label, units.count(side["flops"]), *sizes, units.seconds(side["seconds"])])
    return rows


def gain(data: Data) -> str:
    return units.ratio(data["before"]["seconds"], data["after"]["seconds"])


def measurement(measured: Data) -> str:
    verdict = "the results agree" if measured["agrees"] else "THE RESULTS DIFFER"
    error = f"{measured['error']:.1e}" if measured["error"] else "0"
    ours, theirs = measured["seconds"], measured["reference_seconds"]
    return (
        f"Measured {units.seconds(ours)}, {measured['reference']} {units.seconds(theirs)}:"
        f" {units.ratio(theirs, ours)}; {verdict} (relative error {error})"
    )


def search(data: Data) -> str:
    found, reason = data["search"], data["search"]["stop_reason"]
    return (
        f"{reason} ({STOP_REASONS.get(reason, 'stopped')}) after"
        f" {units.plural(found['iterations'], 'iteration')},"
        f" {units.plural(found['enodes'], 'e-node')}, {units.seconds(found['seconds'])}"
    )


def spent(kernel: Data) -> float:
    """The time of all its runs in one call: measured, if it was."""
    return kernel["runs"] * (kernel.get("measured_seconds") or kernel["seconds"])


def share(kernels: Sequence[Data], total: float) -> float:
    return sum(map(spent, kernels)) / (total or 1.0)


def total_spent(data: Data) -> float:
    """With the predicted time of library calls and collectives."""
    kernels = data["kernels"]
    return data["after"]["seconds"] + sum(spent(k) - k["runs"] * k["seconds"] for k in kernels)


def bound(kernel: Data) -> str:
    """What limits a kernel, and how near it comes to that limit."""
    if kernel["bound"] == "overhead":
        return "overhead"
    nearness = kernel["limit_seconds"] / (kernel.get("measured_seconds") or kernel["seconds"])
    return f"{kernel['bound']}, {nearness:.0%}"


def ops(kernel: Data) -> str:
    counted: Counter[str] = Counter(kernel["ops"])
    return ", ".join(f"{n} {name}" if n > 1 else name for name, n in counted.items())


def alike(kernels: Sequence[Data]) -> list[list[Data]]:
    """The kernels that do the same work, as those of a model's layers do; the slowest first."""
    groups: dict[tuple[Any, ...], list[Data]] = {}
    for kernel in kernels:
        types = tuple(store["type"] for store in kernel["stores"])
        key = tuple(kernel["ops"]), types, kernel["flops"], kernel["bytes"]
        groups.setdefault(key, []).append(kernel)
    return sorted(groups.values(), key=lambda group: -sum(map(spent, group)))
