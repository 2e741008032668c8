"""Neural-network ops, with the names, argument order and defaults of PaddlePaddle's.

Each topic lists its own public names, so that a new op touches one file.
"""

# ruff: noqa: F403
from saturate.ops.nn import (
    activation,
    arithmetic,
    indexing,
    logits,
    loss,
    masks,
    normalization,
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

__all__ = []
__all__ += activation.__all__
__all__ += arithmetic.__all__
__all__ += indexing.__all__
__all__ += logits.__all__
__all__ += loss.__all__
__all__ += masks.__all__
__all__ += normalization.__all__
__all__ += shape.__all__
