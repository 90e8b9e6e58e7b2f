"""A Resize on dynamic axes, as Gathers at positions that are computed at run time."""

from functools import reduce

from onnxfit.graph import dtypes
from onnxfit.graph.dim import INT32_MAX
from onnxfit.graph.node import Node
from onnxfit.graph.value import UnknownShape, Value
from onnxfit.ops import resize
from onnxfit.ops.resampling import NEARLY_HALF
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Effect, Results, lowering
from onnxfit.rules.lower.sampling import Tap, neighbours
from onnxfit.rules.lower.scale_factors import Element, numerator_over, resized_length, source_of

_COORDINATES = ("asymmetric", "align_corners", "tf_half_pixel_for_nn", *resize.HALF_PIXEL)


def resampled(op: Builder, node: Node) -> Value:
    x, by_sizes = node.inputs[0], resize.is_given(node.operand("sizes"))
    is_stretched = node.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
    is_plain = is_stretched and not node.attr("antialias") and not node.attr("exclude_outside")
    if not is_plain or resize.coordinate_mode(node) not in _COORDINATES:
        raise UnknownShape("an axis that it resizes is dynamic, and it antialiases, crops or keeps the aspect ratio")
    given = node.operand("sizes") if by_sizes else node.operand("scales") or op.constant(node.attr("scales"))
    result = x if x.dtype in dtypes.FLOATS or node.attr("mode") == "nearest" else op.cast(x, dtypes.FLOAT)
    for index, axis in enumerate(resize.resized_axes(node)):
        entry, old = op.Gather(given, index), op.number(op.length(x, axis), dtypes.FLOAT)
        if (x.dims[axis] == node.output.dims[axis]) if by_sizes else (entry.scalar == 1):
            continue
        wanted = None if by_sizes or given.is_constant else numerator_over(Element(given, index), x.dims[axis])
        if not by_sizes and (
            source_of(Element(given, index)).length == 1 or (wanted and wanted.length == x.dims[axis])
        ):
            continue
        if wanted and op.context.limit("float-shape"):
            count = resized_length(op, wanted, op.number(op.length(x, axis), dtypes.INT64))
        else:
            count = entry if by_sizes else _scaled_length(op, x, axis, entry)
        new = op.cast(count, dtypes.FLOAT)
        targets = op.cast(op.Range(0, count, 1), dtypes.FLOAT)
        scale = op.Div(new, old) if by_sizes else entry
        terms = []
        for position, weight in _taps(op, node, _source(op, node, targets, scale, old, new), scale):
            indices = op.cast(op.Min(op.Max(position, 0), op.Sub(old, 1)), dtypes.INT64)
            indices.span = 0, INT32_MAX
            term = op.Gather(result, indices, axis=axis)
            spread = weight and op.unsqueeze(op.cast(weight, result.dtype), range(1, x.rank - axis))
            terms.append(op.Mul(term, spread) if spread else term)
        result = reduce(op.Add, terms)
    return op.cast(result, x.dtype)


def _scaled_length(op: Builder, x: Value, axis: int, scale: Value) -> Value:
    """Where shapes cannot be computed in floats, a Resize that is only measured rounds the length down."""
    is_awkward = scale.scalar is not None and scale.scalar * 64 % 1 != 0  # Others are exact as ratios of integers.
    if is_awkward and op.context.limit("float-shape"):
        scales = [scale.scalar if k == axis else 1.0 for k in range(x.rank)]
        ruler = op.Resize(x, None, scales, nearest_mode="floor", coordinate_transformation_mode="asymmetric")
        if op.is_accepted(ruler):
            return op.number(op.length(ruler, axis), dtypes.INT64)
    return op.cast(op.Mul(op.number(op.length(x, axis), dtypes.FLOAT), scale), dtypes.INT64)


def _source(op: Builder, node: Node, targets: Value, scale: Value, old: Value, new: Value) -> Value:
    """In float32 and in this order, as runtimes compute it: a nearest pixel can hang on the last bit."""
    coordinates = resize.coordinate_mode(node)
    if coordinates == "asymmetric":
        return op.Div(targets, scale)
    if coordinates == "align_corners":
        return op.Div(op.Mul(targets, op.Sub(old, 1)), op.Max(op.Sub(new, 1), 1))
    centres = op.Div(op.Add(targets, 0.5), scale)
    if coordinates == "tf_half_pixel_for_nn":
        return op.Where(op.Equal(scale, 1), targets, centres)  # An axis that keeps its length is left alone.
    source = op.Sub(centres, 0.5)
    return source if coordinates == "half_pixel" else op.Where(op.Greater(new, 1), source, 0)


def _taps(op: Builder, node: Node, source: Value, scale: Value) -> list[Tap]:
    if node.attr("mode") != "nearest":
        taps = neighbours(op, source, node.attr("mode"), node.attr("cubic_coeff_a", -0.75))
        # Right on a pixel, all taps share it: a weight of 0 would turn an infinite neighbour into NaN.
        hits = op.Equal(op.Floor(source), source)
        return [(op.Where(hits, source, index), op.Where(hits, 1 / len(taps), weight)) for index, weight in taps]
    if node.op == "Resize" and node.since < 11:  # ONNX Runtime rounds up on each axis that shrinks.
        return [(op.Where(op.Less(scale, 1), op.Ceil(source), op.Floor(source)), None)]
    rounding = resize.nearest_mode(node)
    if rounding in ("ceil", "floor"):
        return [(op.Ceil(source) if rounding == "ceil" else op.Floor(source), None)]
    whole = op.Floor(source)
    rest = op.Sub(source, whole)  # Only beside the fraction does float32 hold the tolerance.
    step = (
        op.Ceil(op.Sub(rest, NEARLY_HALF)) if rounding == "round_prefer_floor" else op.Floor(op.Add(rest, NEARLY_HALF))
    )
    return [(op.Add(whole, step), None)]


@lowering("resize-cut-batch", "Resize Upsample", "resize-cut-batch", Effect.ROUNDING, rank=2)
def resize_cut_batch(node: Node, op: Builder) -> Results:
    """TensorRT-RTX may take a batch or channels that end at a computed place to be negative. Gathers resize."""
    return resampled(op, node)
