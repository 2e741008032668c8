"""Operators that read an image at places computed at run time, and that choose among boxes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from saturate.ir import checks, control, expr, primitives
from saturate.ir.expr import Size
from saturate.ir.index import IndexMap, axes
from saturate.ir.types import I64
from saturate.ir.value import Value, as_value
from saturate.onnx.folding import sizes
from saturate.onnx.operators.windows import Numbers, kernel_of, pairs_of
from saturate.onnx.registry import choose, operator
from saturate.ops.nn.conventions import narrowed, widened
from saturate.ops.numpy.indexing import checked
from saturate.ops.numpy.slicing import positions
from saturate.ops.spatial.convolution import mix_patches
from saturate.ops.spatial.resampling import cubic_weight
from saturate.ops.spatial.windows import channels_first, channels_last, sliding

Taps = list[tuple[Value, Value]]  # whole-numbered places along one axis, and their weights


def _nearest(place: Value) -> Taps:
    return [(np.rint(place), as_value(1, place.dtype))]


def _linear(place: Value) -> Taps:
    below = np.floor(place)
    return [(below, 1 - (place - below)), (below + 1, place - below)]


def _cubic(place: Value) -> Taps:
    below = np.floor(place)
    return [(below + k, cubic_weight(abs(place - below - k))) for k in (-1, 0, 1, 2)]


def _terms(image: Value, leading: Sequence[Value], taps: Sequence[Taps]) -> list[Value]:
    """The weighted corners of each sample of a channels-last image, which is zero outside."""
    terms = []
    for corner in itertools.product(*taps):
        places, weights = zip(*corner, strict=True)
        pairs = zip(places, image.shape[len(leading) :], strict=False)
        inside = functools.reduce(np.logical_and, ((p >= 0) & (p < n) for p, n in pairs))
        index = np.broadcast_arrays(*leading, *(p.astype(I64) for p in places))
        weight = functools.reduce(np.multiply, weights)
        terms.append(
            np.where(inside[..., None], primitives.gather(image, index) * weight[..., None], 0)
        )
    return terms


def _sampled(image: Value, leading: Sequence[Value], taps: Sequence[Taps]) -> Value:
    return functools.reduce(np.add, _terms(image, leading, taps))


@operator("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    filters = {"nearest": _nearest, "linear": _linear, "cubic": _cubic}
    around = choose(filters, mode.removeprefix("bi"), "mode")
    image, margin = channels_last(widened(x)), 0.0 if align_corners else 0.5

    def reflected(place: Value, n: Size) -> Value:
        span = as_value(n - 1, place.dtype) + 2 * margin
        return np.clip(
            np.where(span > 0, span - abs((place + margin) % (2 * span) - span), 0) - margin,
            0,
            n - 1,
        )

    paddings: dict[str, Callable[[Value, Size], Value]] = {
        "zeros": lambda place, n: place,
        "border": lambda place, n: np.clip(place, 0, n - 1),
        "reflection": reflected,
    }
    confined, taps = choose(paddings, padding_mode, "padding_mode"), []
    for axis, n in zip(reversed(range(grid.shape[-1])), x.shape[2:], strict=True):
        unit = grid[..., axis].astype(image.dtype) + 1
        place = unit / 2 * (n - 1) if align_corners else (unit * n - 1) / 2
        if around is _cubic:
            taps.append([(confined(at, n), weight) for at, weight in around(place)])
        else:
            taps.append(around(confined(place, n)))
    return narrowed(channels_first(_sampled(image, positions(grid.shape[:-1])[:1], taps)), x)


@operator("DeformConv")
def deform_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Numbers = 1,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Numbers = 1,
) -> Value:
    kernel, (batch, channels, *lengths) = kernel_of(weight, kernel_shape), x.shape
    rank = len(kernel)
    windows = sliding(kernel, strides, pairs_of(pads, rank), dilations)
    counts = [w.positions(n) for w, n in zip(windows, lengths, strict=True)]
    image = np.moveaxis(x.reshape((batch, offset_group, channels // offset_group, *lengths)), 2, -1)

    def by_tap(values: Value, last: int) -> Value:
        """As (batch, *positions, *window, offset group, last)."""
        values = channels_last(values).reshape((batch, *counts, offset_group, *kernel, last))
        return np.moveaxis(values, 1 + rank, -2)

    shifts = by_tap(offset, rank)
    n, *at, g = positions(shifts.shape[:-1])
    taps = [
        _linear(
            (at[i] * w.stride + at[rank + i] * w.dilation - w.before).astype(x.dtype)
            + shifts[..., i]
        )
        for i, w in enumerate(windows)
    ]
    samples = _sampled(image, [n, g], taps)
    samples = samples if mask is None else samples * by_tap(mask, 1)
    y = mix_patches(samples.reshape((*samples.shape[:-2], channels)), weight, group)
    return channels_first(y if bias is None else y + bias)


@operator("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    transforms = {"half_pixel": opset >= 16, "output_half_pixel": False}
    centred = choose(transforms, coordinate_transformation_mode, "coordinate_transformation_mode")
    image, boxes = channels_last(widened(x)), widened(rois) * spatial_scale - 0.5 * centred
    taps, used, samples = [], [], []
    # The samples are laid out as (box, bin down, bin across, sample down, sample across).
    for axis, (bins, length) in enumerate(
        zip((output_height, output_width), x.shape[2:], strict=True)
    ):
        start, end = (boxes[:, i - axis, None, None, None, None] for i in (1, 3))
        step = (end - start if centred else np.maximum(end - start, 1)) / bins
        count = np.full_like(step, sampling_ratio) if sampling_ratio > 0 else np.ceil(step)
        (most,) = (
            [sampling_ratio]
            if sampling_ratio > 0
            else sizes(np.max(count, initial=1).astype(I64), specialize=False)
        )
        within = primitives.arange(most).astype(step.dtype).reshape((most, *[1] * (1 - axis)))
        number = np.arange(bins, dtype=step.dtype).reshape(bins, *[1] * (3 - axis))
        place = start + number * step + (within + 0.5) * step / count
        near = (place >= -1) & (place <= length)
        taps.append(_linear(np.where(near, np.clip(place, 0, length - 1), -2)))
        used.append(within < count)
        samples.append(np.maximum(count, 1)[..., 0])
    terms = _terms(image, [checked(batch_indices, x.shape[0])[:, None, None, None, None]], taps)
    counted = (used[0] & used[1])[..., None]
    if choose({"avg": True, "max": False}, mode, "mode"):
        y = np.where(counted, functools.reduce(np.add, terms), 0).sum((3, 4)) / (
            samples[0] * samples[1]
        )
    else:
        y = np.where(counted, functools.reduce(np.maximum, terms), -np.inf).max((3, 4))
        y = np.where(counted.any((3, 4)), y, 0)
    return narrowed(channels_first(y), x)


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Goes through each class's boxes above the threshold by falling score, until it has enough."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    images, classes, count = scores.shape
    if not all(map(expr.equal, boxes.shape, (images, count, 4))) or boxes.ndim != 3:
        raise ValueError(f"the boxes {boxes.type} do not fit the scores {scores.type}")
    if 0 in scores.shape:
        return primitives.empty((0, 3), I64)
    wanted = as_value(0, I64) if limit is None else np.clip(limit.reshape(()), 0, count)
    (most,) = sizes(wanted, specialize=False)
    sides = np.concatenate([np.minimum(first, second), np.maximum(first, second)], 2)

    def area(sides: Value) -> Value:
        return (sides[2] - sides[0]) * (sides[3] - sides[1])

    def overlaps(own: Value, others: Value) -> Value:
        height, width = (
            np.maximum(np.minimum(own[i + 2], others[i + 2]) - np.maximum(own[i], others[i]), 0)
            for i in (0, 1)
        )
        share = height * width / (area(own) + area(others) - height * width)
        return (share > (0 if overlap is None else overlap.reshape(()))).any()

    def consider(
        group: Size, image: Value, best: Value, at: Size, held: Value, taken: Value, kept: Value
    ) -> tuple[Value, list[Value]]:
        """`held` has the sides of the boxes that have been `taken`."""
        own, slot = (
            primitives.gather(sides, [image, best[at]]),
            checks.bind(taken, 0, most, 32, None),
        )
        keeps = ~overlaps(own, held[:, :slot])
        held = primitives.update(held, own, IndexMap((4,), (*axes((4,)), slot)))
        kept = primitives.update(kept, np.where(keeps, best[at], -1), IndexMap((), (group, slot)))
        return taken + keeps < wanted, [held, taken + keeps, kept]

    def one_class(group: Size, kept: Value) -> tuple[bool, list[Value]]:
        image, row = (
            as_value(group // classes, I64),
            scores.reshape((images * classes, count))[group],
        )
        found = np.flatnonzero(row == row if threshold is None else row > threshold.reshape(()))

        def among(order: Value, kept: Value) -> list[Value]:
            step = functools.partial(consider, group, image, primitives.gather(found, [order]))
            start = primitives.empty((4, most + 1), boxes.dtype), as_value(0, I64), kept
            return control.loop(step, start, order.shape[0], wanted > 0)[1:]

        def among_best() -> list[Value]:
            many = checks.bind(total, few, count, expr.hint(count), None)
            keys = -primitives.gather(row, [primitives.gather(found, [primitives.arange(many)])])
            return among(np.argsort(keys, kind="stable")[:few], kept)

        def among_all() -> list[Value]:
            return among(np.argsort(-primitives.gather(row, [found]), kind="stable"), kept)[1:]

        # Of many boxes, the best few are nearly always enough, and need no sort of the rest.
        total, few, taken = as_value(found.shape[0], I64), 4 * most + 64, as_value(0, I64)
        if expr.hint(4 * few) < expr.hint(count):
            many = total > as_value(4 * few, I64)
            taken, kept = control.branch(many, among_best, lambda: [taken, kept])
        return True, control.branch(taken < wanted, among_all, lambda: [kept])

    nothing = primitives.full((images * classes, most + 1), -1, I64)
    (kept,) = control.loop(one_class, [nothing], images * classes)
    group, slot = np.nonzero(kept >= 0)
    return np.stack([group // classes, group % classes, primitives.gather(kept, [group, slot])], 1)
