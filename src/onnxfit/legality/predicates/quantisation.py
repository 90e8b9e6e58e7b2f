"""Conditions on Q/DQ nodes."""

from collections.abc import Callable

import numpy as np

from onnxfit.analysis.quantised_operands import quantised_data
from onnxfit.analysis.ranges import SELECTING
from onnxfit.graph import dtypes
from onnxfit.graph.node import OUTPUTS, Node
from onnxfit.legality.predicates import predicate
from onnxfit.targets.forms import TYPE_WORDS

QUANTISING = ("QuantizeLinear", "DequantizeLinear")
_COMMUTING = SELECTING | {"Concat", "Max", "Min", "Mul", "Neg", "Pad", "Relu", "Where"}


def quantised_type(node: Node) -> int:
    return node.output.dtype if node.op == "QuantizeLinear" else node.inputs[0].dtype


@predicate
def is_symmetric(node: Node) -> bool:
    """Its zero point is left out, or is a constant 0."""
    zero = node.input(2)
    return not zero or (zero.is_constant and not zero.array.astype(np.float32).any())


@predicate
def is_int8(node: Node) -> bool:
    """The quantised type is INT8."""
    return quantised_type(node) == dtypes.INT8


@predicate
def is_narrow(node: Node) -> bool:
    """The quantised type is INT8, UINT8, FP8 E4M3, INT4 or FP4."""
    return quantised_type(node) in TYPE_WORDS["quantised"]


@predicate
def is_signed_and_narrow(node: Node) -> bool:
    """The quantised type is INT8, FP8 E4M3, INT4 or FP4."""
    return is_narrow(node) and quantised_type(node) != dtypes.UINT8


@predicate
def is_paired(node: Node) -> bool:
    """Its quantised side is a Q/DQ node, a constant, an input or an output."""
    if node.op == "QuantizeLinear":
        return all(reader.op in ("DequantizeLinear", OUTPUTS) for reader in node.output.consumers)
    x = node.inputs[0]
    return x.producer is None or x.is_constant or x.made_by("QuantizeLinear") is not None


@predicate
def has_positive_scales(node: Node) -> bool:
    """Its scales are constants above 0."""
    scale = node.inputs[1]
    return scale.is_constant and bool((scale.array.astype(np.float32) > 0).all())


@predicate
def has_one_scale(node: Node) -> bool:
    """It has one scale for the whole tensor."""
    return node.inputs[1].shape in ((), (1,))


@predicate
def scales_a_scalar_by_a_scalar(node: Node) -> bool:
    """If one element of its result is picked as a scalar, its scale has no axis."""
    picks = [node.output] if node.inputs[1].shape == (1,) else []
    for x in picks:
        picks += [y for reader in x.consumers if reader.op in SELECTING for y in reader.outputs if y not in picks]
    return all(x.shape != () for x in picks)


@predicate
def scales_a_threshold_by_a_scalar(node: Node) -> bool:
    """If its data comes from a ThresholdedRelu, its scale is no vector of one element."""
    return node.inputs[1].shape != (1,) or node.inputs[0].made_by("ThresholdedRelu") is None


@predicate
def follows_a_quantize(node: Node) -> bool:
    """Its data comes from a QuantizeLinear."""
    return node.inputs[0].made_by("QuantizeLinear") is not None


@predicate
def scales_a_static_axis(node: Node) -> bool:
    """`axis` has a fixed length."""
    return isinstance(node.inputs[0].dims[node.attr("axis", 1)], int)


@predicate
def quantises_weights(node: Node) -> bool:
    """Its data is a constant, or a QuantizeLinear of one."""
    return (node.inputs[0] if node.op == "QuantizeLinear" else quantised_data(node)).is_constant


@predicate
def is_far_from_quantisation(node: Node) -> bool:
    """No Q/DQ node comes before it or after it."""
    return not _leads_to_quantisation(node, _producers) and not _leads_to_quantisation(node, _consumers)


@predicate
def reads_no_dequantised_data(node: Node) -> bool:
    """No DequantizeLinear reaches its data through only nodes that move, pick or scale."""

    def sources(reader: Node) -> list[Node]:
        if reader is node:
            return [maker] if (maker := node.inputs[0].producer) else []
        return _producers(reader) if reader.op in _COMMUTING else []

    return not _leads_to_quantisation(node, sources)


def _producers(node: Node) -> list[Node]:
    return [value.producer for value in node.inputs if value.producer]


def _consumers(node: Node) -> list[Node]:
    return [reader for value in node.outputs for reader in value.consumers]


def _leads_to_quantisation(node: Node, neighbours: Callable[[Node], list[Node]]) -> bool:
    pending, seen = [node], {node}
    while pending:
        new = set(neighbours(pending.pop())) - seen
        if any(other.op in QUANTISING for other in new):
            return True
        seen |= new
        pending += new
    return False
