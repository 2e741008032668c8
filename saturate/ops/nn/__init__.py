"""Neural-network ops, with the names, argument order and defaults of PaddlePaddle's.

Each topic lists its own public names, so that a new op touches one file.
"""

# ruff: noqa: F403
from typing import TYPE_CHECKING

from saturate.ops.nn import (
    activation,
    arithmetic,
    indexing,
    logits,
    loss,
    masks,
    normalization,
    quantized,  # noqa: F401 (it registers its ops)
    shape,
)
from saturate.ops.nn.activation import *
from saturate.ops.nn.arithmetic import *
from saturate.ops.nn.indexing import *
from saturate.ops.nn.logits import *
from saturate.ops.nn.loss import *
from saturate.ops.nn.masks import *
from saturate.ops.nn.normalization import *
from saturate.ops.nn.shape import *

if not TYPE_CHECKING:  # mypy cannot read a computed list; without one it follows the imports
    __all__ = [
        name
        for topic in (activation, arithmetic, indexing, logits, loss, masks, normalization, shape)
        for name in topic.__all__
    ]
