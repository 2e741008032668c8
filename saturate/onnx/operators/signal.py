"""Fourier transforms and filter banks. Complex numbers are a last axis of two."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from saturate.ir import scalar
from saturate.ir.value import Value, as_value
from saturate.onnx.folding import integer, numbers
from saturate.onnx.registry import operator
from saturate.onnx.tensors import dtype_of
from saturate.ops.nn.conventions import widened
from saturate.ops.spatial.windows import patches, sliding


@operator("DFT")
def dft(
    x: Value,
    length: Value | None = None,
    axis: Any = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    default = -2 if opset >= 20 else 1
    axis = normalize_axis_index(default if axis is None else integer(axis), x.ndim)
    if x.shape[-1] not in (1, 2) or axis == x.ndim - 1:
        raise ValueError(f"the last axis of {x.type} must hold a real and maybe an imaginary part")
    wide = widened(x)
    signal = wide[..., 0] if x.shape[-1] == 1 else scalar.make_complex(wide[..., 0], wide[..., 1])
    transforms: Any = (np.fft.rfft, np.fft.irfft) if onesided else (np.fft.fft, np.fft.ifft)
    y = transforms[bool(inverse)](signal, None if length is None else integer(length), axis)
    return np.stack([y.real, y.imag] if y.dtype.kind == "c" else [y], -1).astype(x.dtype)


@operator("STFT")
def stft(
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x = x[..., None] if x.ndim == 2 else x  # as PyTorch exports a real signal
    size = integer(length) if length is not None else x.shape[1] if window is None else window.size
    frames = patches(widened(x), sliding([size], integer(step), 0, 1))
    frames = frames if window is None else frames * window[:, None]
    return dft(frames, onesided=onesided, opset=20).astype(x.dtype)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    count, size = integer(bands), integer(length)
    low, high = (np.log1p(float(numbers(edge).item()) / 700) for edge in (lowest, highest))
    hertz = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False))
    corners = (size + 1) * hertz // integer(rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(size // 2 + 1)[:, None]
    rising, falling = (
        (bins - left) / np.maximum(peak - left, 1),
        (right - bins) / np.maximum(right - peak, 1),
    )
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return as_value(weights, dtype_of(output_datatype))
