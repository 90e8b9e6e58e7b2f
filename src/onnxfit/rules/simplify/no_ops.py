"""Nodes that provably do nothing. No constant counts as nearly zero or nearly one."""

import math

from onnxfit.analysis.ranges import is_whole, is_within
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops import resize
from onnxfit.ops.elementwise import BROADCASTING, broadcast_shapes, narrowest_clip
from onnxfit.ops.generate import fill_value, is_plain_range, is_random
from onnxfit.ops.indexing import cuts_of, resolve_cut
from onnxfit.ops.layout import pad_amounts, permutation
from onnxfit.ops.reduction import reduced_axes
from onnxfit.ops.windows import windows_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0, "Xor": 0}
_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor")
_MOST_SCANNED_BYTES = 1 << 22


def uniform(value: Value) -> float | None:
    """The one number that a value is filled with, if it is."""
    if node := value.made_by("ConstantOfShape"):
        return fill_value(node).item()
    if node := value.made_by("Expand"):
        return uniform(node.inputs[0])
    if not value.is_constant or value.dtype not in dtypes.NATIVE or not 0 < value.nbytes <= _MOST_SCANNED_BYTES:
        return None
    array = value.array
    return array.item(0) if array.size == 1 or (array == array.flat[0]).all() else None


def keeps_shape(x: Value, other: Value) -> bool:
    """Whether broadcasting against `other` leaves the shape of `x` alone."""
    if other.shape == ():
        return True
    return other.rank <= x.rank and all(b in (1, a) for a, b in zip(reversed(x.dims), reversed(other.dims)))


@simplification("identity", "Identity Dropout Concat Sum Max Min Mean Split", rank=-7)
def identity(node: Node, op: Builder) -> Results | None:
    """Identity, Dropout outside training, and a Concat, Sum or Split of one part pass their input on."""
    if node.op == "Dropout":
        return None if is_random(node) or any(mask.uses for mask in node.outputs[1:]) else node.inputs[0]
    if node.op == "Concat":
        filled = [x for x in node.inputs if x.shape != (0,) and (not x.shape or x.dims[node.attr("axis", 1)] != 0)]
        if 1 < len(filled) < len(node.inputs):
            return op.Concat(*filled, axis=node.attr("axis", 1))
        return filled[0] if len(filled) == 1 else None
    return node.inputs[0] if len(node.outputs) == 1 and (len(node.inputs) == 1 or node.op == "Split") else None


@simplification("same-shape", "Expand Flatten Reshape Squeeze Tile Unsqueeze", rank=-7)
def same_shape(node: Node, op: Builder) -> Results | None:
    """A Reshape, Expand or Tile to the shape that the tensor already has."""
    return node.inputs[0] if node.inputs[0].dims == node.output.dims else None


@simplification("same-elements", "Gather Pad Slice Transpose", rank=-7)
def same_elements(node: Node, op: Builder) -> Results | None:
    """A Slice or Gather of everything in order, a Pad of nothing, or a Transpose that moves no axis."""
    x = node.inputs[0]
    if node.op == "Slice":
        whole = all(cut.step == 1 and resolve_cut(cut, x.dims[a]) == (0, x.dims[a]) for a, cut in cuts_of(node).items())
    elif node.op == "Gather":
        indices = node.inputs[1]
        whole = indices.dims == (x.dims[node.attr("axis")],) and (
            is_plain_range(indices) or indices.array.tolist() == list(range(indices.count))
        )
    elif node.op == "Pad":
        whole = all(amounts == (0, 0) for amounts in pad_amounts(node))
    else:
        whole = permutation(node) == list(range(x.rank))
    return x if whole else None


@simplification("neutral-operand", _NEUTRAL, rank=-7)
def neutral_operand(node: Node, op: Builder) -> Results | None:
    """Adding exactly 0, multiplying by exactly 1, and their like."""
    for x, other in (node.inputs, node.inputs[::-1])[: 2 if node.op in _COMMUTATIVE else 1]:
        if uniform(other) == _NEUTRAL[node.op] and keeps_shape(x, other):
            return x
    return node.inputs[0] if node.op in ("And", "Or") and node.inputs[0] is node.inputs[1] else None


@simplification("decided-where", "Where", rank=-7)
def decided_where(node: Node, op: Builder) -> Results | None:
    """A Where whose condition is the same everywhere, or whose choices are the same. A Not before it swaps them."""
    condition, a, b = node.inputs
    if negation := condition.made_only_here_by("Not"):
        return op.Where(negation.inputs[0], b, a)
    verdict = uniform(condition)
    chosen = a if a is b or verdict else b if verdict is not None else None
    return chosen if chosen is not None and chosen.dims == node.output.dims else None


@simplification("idle-function", "Abs Ceil Clip Floor Neg Not Relu Round", rank=-7)
def idle_function(node: Node, op: Builder) -> Results | None:
    """Rounding of whole numbers, a Relu or Clip whose input is already in range, and double negation."""
    x = node.inputs[0]
    if node.op in ("Neg", "Not"):
        return inner.inputs[0] if (inner := x.made_by(node.op)) else None
    if node.op in ("Ceil", "Floor", "Round"):
        return x if is_whole(x) else None
    low, high = (node.argument("min"), node.argument("max")) if node.op == "Clip" else (0, math.inf)
    if isinstance(low, list) or isinstance(high, list):
        return None
    most = narrowest_clip(x.dtype)
    return x if is_within(x, -most if low is None else low, most if high is None else high) else None


@simplification("idle-window", "AveragePool MaxPool Resize Upsample ReduceMax ReduceMean ReduceMin ReduceSum", rank=-7)
def idle_window(node: Node, op: Builder) -> Results | None:
    """A pool of one pixel, a Resize by 1, or a reduction over axes of length 1."""
    x = node.inputs[0]
    if x.dims != node.output.dims or any(extra.uses for extra in node.outputs[1:]):
        return None
    if node.op.startswith("Reduce"):
        return x if all(x.dims[axis] == 1 for axis in reduced_axes(node)) else None
    if node.op.endswith("Pool"):
        return x if all(window == (1, 1, 1, 0, 0) for window in windows_of(node)) else None
    plain = not resize.coordinate_mode(node).startswith("tf_")
    return x if plain and set(resize.scales_of(node)) == {1} else None


@simplification("whole-triangle", "Trilu")
def whole_triangle(node: Node, op: Builder) -> Results | None:
    """A Trilu whose diagonal lies at or beyond the corner keeps every element."""
    x, (diagonal,) = node.inputs[0], node.ints("k") or [0]
    keeps_all = diagonal <= 1 - x.size(-2) if node.attr("upper") else diagonal >= x.size(-1) - 1
    return x if keeps_all else None


@simplification("needless-broadcast", BROADCASTING)
def needless_broadcast(node: Node, op: Builder) -> Results | None:
    """An operand is expanded or filled to a shape that broadcasting would give it anyway."""
    if node.opset < 8:
        return None
    for index, value in enumerate(node.inputs):
        maker = value.made_by("Expand", "ConstantOfShape")
        # A test for NaN compares a tensor with itself, and a runtime may round two tensors differently.
        if maker is None or node.inputs.count(value) > 1:
            continue
        seed_shape = maker.inputs[0].dims if maker.op == "Expand" else ()
        others = [x.dims for position, x in enumerate(node.inputs) if position != index]
        if broadcast_shapes(seed_shape, *others) == node.output.dims:
            seed = maker.inputs[0] if maker.op == "Expand" else op.constant(fill_value(maker))
            return op.like(node, *node.inputs[:index], seed)
    return None
