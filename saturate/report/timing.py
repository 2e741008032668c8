"""The time of a call."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

BATCH_SECONDS = 2e-4  # calls are timed in batches this long, beside which the clock costs nothing
MOST_IN_A_BATCH = 1000


def samples(
    call: Callable[[], object], seconds: float, reset: Callable[[], None] | None = None
) -> list[float]:
    """Times of one call, taken for about so many seconds. `reset` runs untimed before each call."""

    def timed(count: int) -> float:
        if reset:
            reset()
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    first = timed(1)  # pays for page faults and for waking threads
    if first > 10 * seconds:
        return [timed(1)]
    deadline = time.perf_counter() + seconds
    count = 1 if reset else min(int(BATCH_SECONDS / max(timed(1), 1e-9)) + 1, MOST_IN_A_BATCH)
    found: list[float] = []
    while len(found) < 3 or time.perf_counter() < deadline:
        found.append(timed(count))
    return found


def median_seconds(
    call: Callable[[], object], seconds: float = 0.3, reset: Callable[[], None] | None = None
) -> float:
    return statistics.median(samples(call, seconds, reset))
