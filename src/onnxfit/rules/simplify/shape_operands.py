"""Computed shapes that constants can stand for while the axes stay dynamic."""

from onnxfit.graph import dim
from onnxfit.graph.dim import INT32_MAX, Dim, Shape
from onnxfit.graph.node import Node
from onnxfit.ops import resize
from onnxfit.ops.indexing import cuts_of
from onnxfit.ops.registry import elements_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification


def constant_target(source: Shape | None, wanted: Shape) -> list[int] | None:
    """A shape operand made of lengths, 0 for "as before" and one -1 for "the rest", if there is one."""
    target = []
    for axis, size in enumerate(wanted):
        if size == 0:
            return None
        copied = source is not None and axis < len(source) and source[axis] == size
        target.append(size if isinstance(size, int) else 0 if copied else -1)
    if target.count(-1) > 1:
        return None
    # The rest cannot be worked out from an empty tensor.
    solvable = -1 not in target or all(entry or dim.at_least(size, 1) for entry, size in zip(target, wanted))
    return target if solvable else None


@simplification("constant-reshape", "Reshape", rank=-4)
def constant_reshape(node: Node, op: Builder) -> Results | None:
    """A computed Reshape target becomes a constant with 0 and -1 where that is provably the same."""
    x, shape = node.inputs[0], node.input(1)
    if not shape or shape.is_constant:
        return None
    target = constant_target(x.shape, node.output.dims)
    return None if target is None else op.Reshape(x, target)


@simplification("constant-expand", "Expand", rank=-4)
def constant_expand(node: Node, op: Builder) -> Results | None:
    """A computed Expand target becomes a constant if only axes of known length are stretched."""
    x, wanted = node.inputs[0], node.output.dims
    have = (1,) * (len(wanted) - x.rank) + x.dims
    if have == wanted:
        return op.unsqueeze(x, range(len(wanted) - x.rank))
    target = [1 if a == b else b for a, b in zip(have, wanted)]
    if node.inputs[1].is_constant or not all(isinstance(size, int) for size in target):
        inner = x.made_only_here_by("Expand")
        return (
            op.Expand(inner.inputs[0], node.inputs[1])
            if inner and elements_of(node.inputs[1]) == list(wanted)
            else None
        )
    return op.Expand(x, target)


@simplification("constant-slice", "Slice", rank=-4)
def constant_slice(node: Node, op: Builder) -> Results | None:
    """A computed Slice bound at a fixed distance from the end of its axis becomes a constant."""
    x, cuts = node.inputs[0], cuts_of(node)
    if any(cut.step != 1 for cut in cuts.values()):
        return None
    changes = {}
    for position, name in enumerate(("starts", "ends")):
        if node.operand(name) and not node.operand(name).is_constant:
            bounds = [_from_the_end(cut[position], x.dims[axis]) for axis, cut in cuts.items()]
            if None not in bounds:
                changes[name] = bounds
    return op.like(node, **changes) if changes else None


def _from_the_end(bound: Dim | None, size: Dim) -> int | None:
    if bound is None or isinstance(bound, int):
        return bound
    if dim.at_least(bound, size):
        return INT32_MAX
    distance = bound - size
    return distance if isinstance(distance, int) and (distance == -1 or dim.at_least(bound, 0)) else None


@simplification("constant-resize", "Resize", rank=-4)
def constant_resize(node: Node, op: Builder) -> Results | None:
    """Computed sizes become constant scales if each is a whole multiple of the input's."""
    sizes = node.operand("sizes")
    if not resize.is_given(sizes) or sizes.is_constant or node.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    scales = resize.scales_of(node)
    if not all(float(scale).is_integer() for scale in scales) or resize.coordinate_mode(node) == "tf_crop_and_resize":
        return None
    return op.like(node, scales=scales, sizes=None, axes=None)
