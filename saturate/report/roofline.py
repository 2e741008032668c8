"""Draws each kernel's rate against its arithmetic intensity, under the machine's limits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from saturate.report import summary, units
from saturate.report.html.markup import Markup, colour, tag
from saturate.report.summary import Data
from saturate.target.machine import Machine

WIDTH, HEIGHT = 560.0, 330.0
LEFT, RIGHT, TOP, BOTTOM = 58.0, 16.0, 14.0, 42.0
LEAST_LABELLED = 5.5  # the radius of a kernel that takes a twentieth of the slowest's time


class _Axis:
    """Logarithmic, over the whole decades that hold the values."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self.low = math.floor(math.log10(min(values)) - 0.1)
        self.high = math.ceil(math.log10(max(values)) + 0.1)
        self.start, self.end = start, end
        self.ticks = [10.0**k for k in range(self.low, self.high + 1)]

    def __call__(self, value: float) -> float:
        part = (math.log10(value) - self.low) / (self.high - self.low)
        return self.start + part * (self.end - self.start)


def _grid(x: _Axis, y: _Axis) -> list[Markup]:
    parts = []
    for tick in x.ticks:
        parts.append(tag("line", class_="grid", x1=x(tick), x2=x(tick), y1=y.start, y2=y.end))
        parts.append(tag("text", f"{tick:g}", class_="middle", x=x(tick), y=y.start + 15))
    for tick in y.ticks:
        parts.append(tag("line", class_="grid", x1=x.start, x2=x.end, y1=y(tick), y2=y(tick)))
        parts.append(tag("text", f"{tick:g}", class_="end", x=x.start - 6, y=y(tick) + 4))
    across, up = (x.start + x.end) / 2, f"translate(13 {(y.start + y.end) / 2}) rotate(-90)"
    parts.append(tag("text", "flops a byte", class_="middle", x=across, y=HEIGHT - 6))
    return [*parts, tag("text", "Gflop/s", class_="middle", transform=up)]


def _roof(x: _Axis, y: _Axis, name: str, bandwidth: float, peak: float) -> list[Markup]:
    start = max(x.ticks[0], y.ticks[0] / bandwidth)
    corners = (start, start * bandwidth), (peak / bandwidth, peak), (x.ticks[-1], peak)
    (a, b), (c, d), _ = points = [(x(u), y(v)) for u, v in corners]
    turn = f"translate({a:.1f} {b:.1f}) rotate({math.degrees(math.atan2(d - b, c - a)):.1f})"
    return [
        tag(
            "polyline",
            class_=f"roof {name}",
            points=" ".join(f"{u:.1f},{v:.1f}" for u, v in points),
        ),
        tag("text", f"{name} {bandwidth:.0f} GB/s", x=14, y=-5, transform=turn),
    ]


def roofline(kernels: Sequence[Data], machine: Machine) -> Markup:
    """A kernel that only moves data has no place in it. A dot's area grows with its time."""
    cycles = machine.hertz * machine.threads / 1e9
    peak = cycles * 2 * machine.vector_bytes / 4 * (1 + machine.has_fma)  # two float32 pipes
    roofs = {"memory": machine.memory_bandwidth * cycles, "cache": machine.l3_bandwidth * cycles}
    shown = sorted((k for k in kernels if k["flops"] and k["bytes"]), key=summary.spent)[::-1]
    dots = [
        (k["flops"] / k["bytes"], k["flops"] * k["runs"] / summary.spent(k) / 1e9) for k in shown
    ]
    x = _Axis(
        [0.2, *(peak / b for b in roofs.values()), *(u for u, _ in dots)], LEFT, WIDTH - RIGHT
    )
    y = _Axis([peak / 50, peak, *(v for _, v in dots)], HEIGHT - BOTTOM, TOP)
    parts = _grid(x, y)
    for name, bandwidth in roofs.items():
        parts += _roof(x, y, name, bandwidth, peak)
    parts.append(
        tag("text", f"float32 {peak:.0f} Gflop/s", class_="end", x=x.end - 4, y=y(peak) - 16)
    )
    labelled: list[tuple[float, float]] = []
    for kernel, (intensity, rate) in zip(shown, dots, strict=True):
        number, at = kernel["number"], (x(intensity), y(rate))
        radius = 4 + 7 * math.sqrt(summary.spent(kernel) / summary.spent(shown[0]))
        hint = f"#{number}: {rate:.3g} Gflop/s, {units.seconds(summary.spent(kernel))}"
        dot = [tag("title", hint), tag("circle", cx=at[0], cy=at[1], r=radius)]
        if radius > LEAST_LABELLED and all(math.dist(at, other) > 26 for other in labelled):
            labelled.append(at)
            dot.append(tag("text", f"#{number}", class_="middle", x=at[0], y=at[1] + radius + 12))
        parts.append(tag("g", *dot, class_=f"dot {colour(number)}", data_kernel=number))
    box = f"0 0 {WIDTH} {HEIGHT}"
    return tag("svg", *parts, id="roofline", viewBox=box, role="img", aria_label="Roofline plot")
