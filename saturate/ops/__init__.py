"""Composite ops. They work on traced values and on plain arrays."""

from typing import TYPE_CHECKING

from saturate.ops import draws, nn, numpy, scipy, spatial  # noqa: F401 (they register their ops)
from saturate.ops.math import erf, erfc, expit
from saturate.ops.nn import *  # noqa: F403 (nn lists its names once)
from saturate.ops.routines import trees  # noqa: F401 (only models use it)
from saturate.ops.spatial import *  # noqa: F403

if not TYPE_CHECKING:  # as in nn
    __all__ = ["erf", "erfc", "expit", *nn.__all__, *spatial.__all__]
