"""The ONNX operators, one module a topic. Importing registers them.

Those that the specification defines by a function body, such as Attention, need no entry.
"""

from saturate.onnx.operators import (  # noqa: F401
    attention,
    classical,
    control,
    elementwise,
    fused,
    indexing,
    normalization,
    quantization,
    quantized_layers,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signal,
    support_vectors,
    training,
    trees,
    windows,
)
