"""Convolution, pooling and resizing of (batch, channels, *spatial) arrays."""

from saturate.ops.spatial.convolution import conv, conv_transpose
from saturate.ops.spatial.pooling import avg_pool, max_pool
from saturate.ops.spatial.resampling import resize

__all__ = ["avg_pool", "conv", "conv_transpose", "max_pool", "resize"]
