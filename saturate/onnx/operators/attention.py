"""ONNX Runtime's attention operators. Heads are (batch, heads, length, size) throughout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from saturate import ops
from saturate.ir import checks, expr, primitives
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value
from saturate.onnx.folding import sizes
from saturate.onnx.operators.fused import plus
from saturate.onnx.operators.indexing import gather
from saturate.onnx.operators.shapes import pieces
from saturate.onnx.registry import vendor
from saturate.ops.nn.conventions import narrowed, widened
from saturate.ops.nn.indexing import append_to_cache
from saturate.ops.numpy.slicing import positions


def _heads(x: Value, count: int) -> Value:
    if x.ndim != 3 or count < 1 or x.shape[2] % count:
        raise ValueError(f"cannot split {x.type} into {count} heads")
    return x.reshape((*x.shape[:2], count, x.shape[2] // count)).transpose(0, 2, 1, 3)


def _joined(x: Value) -> Value:
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape((batch, length, heads * size))


def _scores(q: Value, k: Value, scale: float) -> Value:
    return widened(q) @ widened(k).mT * (scale or int(q.shape[-1]) ** -0.5)


def _unmasked(mask: Value, batch: Any, total: Any) -> Value:
    """Which keys count, by lengths, by ends and starts, or by a flag for each key or pair."""
    if mask.ndim == 1:
        key, limits = primitives.arange(total), mask[:, None, None, None]
        if expr.equal(mask.size, batch):
            return key < limits
        if expr.equal(mask.size, 2 * batch):
            return (key < limits[:batch]) & (key >= limits[batch:])
    elif mask.ndim in (2, 3) and expr.equal(mask.shape[-1], total):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    raise ValueError(f"the mask {mask.type} does not fit {batch} rows of {total} keys")


def _attended(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Value:
    scores, total = plus(_scores(q, k, scale), bias), k.shape[2]
    if mask is not None:
        hidden = scores.dtype.type(mask_filter_value)
        scores = scores + np.where(_unmasked(mask, q.shape[0], total), 0, hidden)
    if unidirectional:
        query, key = positions(scores.shape[2:])
        scores = np.where(key <= query + (total - q.shape[2]), scores, -np.inf)
    return narrowed(_joined(ops.softmax(scores) @ widened(v)), q)


def self_attention(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    outputs: int,
    **options: Any,
) -> tuple[Value, ...]:
    widths: list[Any] = [*qkv_hidden_sizes] or [projected.shape[-1] // 3] * 3
    q, k, v = (_heads(x, num_heads) for x in pieces(projected, widths, -1))
    if past is not None:
        k, v = np.concatenate([past[0], k], 2), np.concatenate([past[1], v], 2)
    y = _attended(q, k, v, mask, bias, **options)
    return (y, np.stack([k, v])) if outputs > 1 else (y,)


PLAIN_ATTENTION = {"do_rotary": 0, "past_present_share_buffer": 0, "rotary_embedding_dim": 0}


@vendor("Attention", like=_attended, only=PLAIN_ATTENTION)
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    outputs: int,
    **options: Any,
) -> tuple[Value, ...]:
    options |= {"num_heads": num_heads, "qkv_hidden_sizes": qkv_hidden_sizes, "outputs": outputs}
    return self_attention(plus(x @ weights, bias), mask, past, attention_bias, **options)


@vendor("MultiHeadAttention", like=_attended)
def multi_head_attention(
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> tuple[Value, Value, Value]:
    """Keys and values that come in heads are a cache, to which the bias has been added."""
    width = q.shape[-1]
    biases = (
        [None] * 3 if bias is None else [bias[:width], bias[width : 2 * width], bias[2 * width :]]
    )
    q = _heads(plus(q, biases[0]), num_heads)
    if k.ndim != 4:
        k, v = _heads(plus(k, biases[1]), num_heads), _heads(plus(v, biases[2]), num_heads)
    if past_key is not None and past_value is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    return _attended(q, k, v, mask, attention_bias, **options), k, v


def _rotated(x: Value, places: Value, cosines: Value, sines: Value, interleaved: int) -> Value:
    """Turns pairs of each head's first features by the angles of `places`, (batch, length)."""
    half = cosines.shape[1]
    if 2 * half > x.shape[3]:
        raise ValueError(f"the angles {cosines.type} are too many for heads of {x.shape[3]}")
    side = -1 if interleaved else -2
    cos, sin = (np.expand_dims(gather(t, places)[:, None], side) for t in (cosines, sines))
    pairs = x[..., : 2 * half].reshape((*x.shape[:3], *((half, 2) if interleaved else (2, half))))
    signs = np.array([-1, 1] if interleaved else [[-1], [1]], x.dtype)
    turned = (pairs * cos + np.flip(pairs, side) * signs * sin).reshape((*x.shape[:3], 2 * half))
    return turned if 2 * half == x.shape[3] else np.concatenate([turned, x[..., 2 * half :]], 3)


@vendor("RotaryEmbedding", only={"is_packed_batching": 0, "scale": 1.0})
def rotary_embedding(
    x: Value,
    places: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    if rotary_embedding_dim:
        cosines, sines = (t[:, : rotary_embedding_dim // 2] for t in (cosines, sines))
    count = num_heads or int(x.shape[-1] // (2 * cosines.shape[1]))
    heads = x if x.ndim == 4 else _heads(x, count)
    if places.ndim < 2:  # only where the sequence starts
        places = places.reshape((1, 1)) + primitives.arange(heads.shape[2])
    y = _rotated(heads, places, cosines, sines, interleaved)
    return y if x.ndim == 4 else _joined(y)


def _appended(past: Value | None, new: Value, starts: Value, length: Any) -> Value:
    if past is None:
        past = new[:, :, :0]
    if past.ndim != 4 or not all(expr.equal(past.shape[i], new.shape[i]) for i in (0, 1, 3)):
        raise ValueError(f"the cache {past.type} does not fit {new.type}")
    return append_to_cache(past, new, starts, length)


_PLAIN_GROUPS: dict[str, Any] = {"causal": 1, "qk_output": 0, "sliding_window_cache": 0}
_PLAIN_GROUPS |= {"k_quant_type": b"NONE", "v_quant_type": b"NONE"}


@vendor("GroupQueryAttention", only=_PLAIN_GROUPS)
def grouped_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    places: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Value, Value, Value]:
    if kv_num_heads < 1 or num_heads % kv_num_heads:
        raise ValueError(f"{num_heads} heads cannot share {kv_num_heads} heads of keys")
    if k is None or v is None:
        counts: list[Any] = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = pieces(_heads(q, sum(counts)), counts, 1)
    else:
        q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    (batch, _, new, size), (longest,) = q.shape, sizes(total, specialize=False)
    held = 0 if past_key is None else past_key.shape[2]
    length, ends = expr.maximum(longest, held), last_places.astype(I64).reshape((batch,)) + 1
    # A first prompt may be padded at its end. Later, the new tokens are the last ones.
    starts = np.where(as_value(longest, I64) == new, 0, ends - new)
    fits = (starts >= 0) & (starts <= held) & (ends > 0) & (ends <= longest)
    checks.check(fits.all(), ValueError, "seqlens_k does not fit the cache and the new tokens")
    own = starts[:, None] + primitives.arange(new)
    if do_rotary:
        if cosines is None or sines is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        at = own if places is None else places
        q, k = (_rotated(x, at, cosines, sines, rotary_interleaved) for x in (q, k))
    k, v = _appended(past_key, k, starts, length), _appended(past_value, v, starts, length)
    # The heads that share keys are rows of one product.
    rows = (batch, kv_num_heads, num_heads // kv_num_heads, new)
    scores = primitives.contract(widened(q.reshape((*rows, size))), widened(k), "bhgqd,bhkd->bhgqk")
    scores = scores * (scale or int(size) ** -0.5)
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    if bias is not None:
        bias = np.pad(bias, [(0, 0)] * 3 + [(0, length - bias.shape[3])])
        scores = scores + np.broadcast_to(bias, (batch, num_heads, new, length)).reshape(
            scores.shape
        )
    key, query = primitives.arange(length), own[:, None, None, :, None]
    seen = key <= query
    if local_window_size >= 0:
        seen = seen & (key > query - local_window_size)
    scores = np.where(seen, scores, -np.inf)
    if sinks is None and smooth_softmax != 1:
        weights = ops.softmax(scores)
    else:  # one more score, which has no value
        sink = 0 if sinks is None else widened(sinks).reshape((*rows[1:3], 1, 1))
        top = np.maximum(scores.max(-1, keepdims=True), sink)
        weights = np.exp(scores - top)
        weights = weights / (weights.sum(-1, keepdims=True) + np.exp(sink - top))
    y = primitives.contract(weights, widened(v), "bhgqk,bhkd->bhgqd")
    return narrowed(_joined(y.reshape((batch, num_heads, new, size))), q), k, v
