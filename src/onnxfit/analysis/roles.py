"""Whether a value is a weight, a shape tensor or an execution tensor. Parsers take another path for each."""

from collections.abc import Container, Iterable

from onnxfit.analysis.dependence import reads_data, sizing_inputs
from onnxfit.analysis.ranges import SELECTING
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.elementwise import BROADCASTING
from onnxfit.ops.reduction import REDUCTIONS
from onnxfit.ops.registry import MOST_SYMBOLIC_ELEMENTS
from onnxfit.targets.limits import EVERY_OPERATOR
from onnxfit.targets.releases import Target

_ON_THE_HOST = (SELECTING - {"MaxPool"}).union(
    BROADCASTING.split(),
    REDUCTIONS.split(),
    [
        "Abs",
        "Cast",
        "Ceil",
        "Clip",
        "Concat",
        "ConstantOfShape",
        "Cos",
        "Erf",
        "Exp",
        "Floor",
        "If",
        "Log",
        "MatMul",
        "Neg",
        "Not",
        "Pad",
        "Range",
        "Reciprocal",
    ],
    ["Relu", "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Tanh"],
)


def is_weight(value: Value, release: Target) -> bool:
    """Whether the parser holds the data. Most fold nothing, so a constant behind any node is computed."""
    if EVERY_OPERATOR in release.keeps_weights:
        return value.is_literal or value.is_constant
    while value.producer is not None and value.producer.op in release.keeps_weights:
        value = value.producer.inputs[0]
    return value.is_literal


def is_seen_as_static(value: Value) -> bool:
    """A Slice of a dynamic axis can have a fixed length, but to a parser it is dynamic, and so is what follows."""
    pending, seen = [value], {value}
    for current in pending:
        node = current.producer
        if node is None or current.is_constant or not current.is_static or node.op in ("Shape", "Size"):
            continue
        if node.op == "Slice" and not node.inputs[0].is_static:
            return False
        if not (node.op == "Reshape" and node.inputs[1].is_literal and (node.inputs[1].array > 0).all()):
            new = [x for x in node.inputs if x and x not in seen]
            seen.update(new)
            pending += new
    return value.is_static


def shape_tensors(
    nodes: Iterable[Node], fetches: bool, more: Iterable[Value] = (), known: Container[Value] = ()
) -> set[Value]:
    """What the shapes of these nodes' outputs are computed from, back to the Shape nodes, and likewise `more`.

    A builder that `fetches` results from the GPU goes back only through plain arithmetic, and not into the data.
    The search also stops at what is `known` already.
    """
    found: set[Value] = set()
    sizes = [value for node in nodes for value in sizing_inputs(node) if not value.is_literal]
    # Without fetching, a size that depends on the data is an obstacle by itself, and the data is no shape tensor.
    pending = [*more, *(value for value in sizes if fetches or not reads_data([value]))]
    while pending:
        value = pending.pop()
        if not value or value in found or value in known:
            continue
        if fetches and not (value.is_static and value.count <= MOST_SYMBOLIC_ELEMENTS) and reads_data([value]):
            continue
        found.add(value)
        node = value.producer
        if node is None or node.op in ("Shape", "Size") or (fetches and node.op not in _ON_THE_HOST):
            continue
        pending += node.inputs
        if node.op == "If":
            pending += (branch.outputs[node.outputs.index(value)] for branch in node.subgraphs)
    return found
