"""All the rules on loops."""

from saturate.rewrites.loops.independent import (
    checked_sum_of_trips,
    independent_trips,
    sum_of_trips,
)
from saturate.rewrites.loops.serial import (
    hoist_calls,
    running_total,
    split_loop,
    unroll_products,
    wavefront,
)
from saturate.rewrites.loops.tiling import steps_by_bands
from saturate.rewrites.loops.together import trips_as_arrays, trips_in_lanes
from saturate.rewrites.loops.versioning import check_shifts_once

LOOP_RULES = (
    *(independent_trips, sum_of_trips, checked_sum_of_trips, trips_as_arrays, trips_in_lanes),
    *(
        split_loop,
        running_total,
        hoist_calls,
        unroll_products,
        wavefront,
        check_shifts_once,
        steps_by_bands,
    ),
)
