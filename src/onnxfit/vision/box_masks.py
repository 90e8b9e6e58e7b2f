"""Mixes each detection's mask in the graph, and samples it within its box."""

import numpy as np

from onnxfit.data.preprocessing import Size
from onnxfit.graph import dtypes
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.geometry.upright import emit_without_nan
from onnxfit.vision.rows import emit_chosen


def emit_box_masks(op: Builder, boxes: Value, weights: Value, prototypes: Value, size: Size, grid: Size) -> Value:
    """The extra columns of `BoxMasks`. Old releases have no RoiAlign, so it samples whole columns and then rows."""
    count, (channels, height, width) = boxes.size(1), map(prototypes.size, (1, 2, 3))
    within = emit_without_nan(op, op.Clip(op.Div(boxes, [size.width, size.height] * 2), 0, 1))  # NaN is no index.
    left, top, right, bottom = op.several("Split", 4, within, [1] * 4, axis=2)
    logits = op.MatMul(weights, op.Reshape(op.transpose(prototypes, [0, 1, 3, 2]), [0, channels, width * height]))
    columns = _emit_interpolated(op, op.Reshape(logits, [0, count, width, height]), left, right, grid.width)
    sampled = _emit_interpolated(op, op.transpose(columns, [0, 1, 3, 2]), top, bottom, grid.height)
    return op.Reshape(op.Sigmoid(sampled), [0, count, grid.height * grid.width])


def _emit_interpolated(op: Builder, maps: Value, start: Value, end: Value, samples: int) -> Value:
    """[batch, box, samples, length]: evenly spaced lines of each box's map, between two shares of their number."""
    count, lines, length = map(maps.size, (1, 2, 3))
    steps = ((np.arange(samples) + 0.5) / samples).reshape(1, 1, -1)
    places = op.Clip(op.Sub(op.Mul(op.Add(start, op.Mul(op.Sub(end, start), steps)), lines), 0.5), 0, lines - 1)
    all_lines, first_lines = op.Reshape(maps, [0, count * lines, length]), np.arange(count).reshape(1, -1, 1) * lines

    def taken(line: Value) -> Value:
        numbers = op.Reshape(op.Add(op.cast(line, dtypes.INT64), first_lines), [0, count * samples])
        return emit_chosen(op, all_lines, numbers)

    floor = op.Floor(places)
    low, high = taken(floor), taken(op.Ceil(places))
    share = op.Reshape(op.Sub(places, floor), [0, count * samples, 1])
    return op.Reshape(op.Add(low, op.Mul(op.Sub(high, low), share)), [0, count, samples, length])
