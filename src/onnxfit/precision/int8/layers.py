"""Which nodes can be quantised, and their weights as matrices."""

from collections.abc import Callable, Iterable

import numpy as np

from onnxfit.analysis.layers import LAYERS, weight_axis
from onnxfit.graph import edit
from onnxfit.graph.dtypes import FLOAT, Array
from onnxfit.graph.model import Model
from onnxfit.graph.node import Node
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import Value
from onnxfit.precision.nodes import MOVING, readers, walk

_INSIDE_ATTENTION = MOVING | {"Add", "Cast", "Div", "Mul", "Sub", "Where"}


def has_weights(node: Node) -> bool:
    """Whether it is a layer that multiplies a float32 activation by a constant."""
    if node.op not in LAYERS:
        return False
    x, weights = node.inputs[:2]
    if x.dtype != FLOAT or x.is_constant or not weights.is_constant or not weights.count:
        return False
    if node.op == "MatMul":
        return weights.rank == 2 and len(x.shape or ()) > 1
    # A grouped ConvTranspose has no axis with one entry for each output channel.
    return not node.attr("transA") and (node.op != "ConvTranspose" or node.attr("group") == 1)


def attention_partner(node: Node) -> Node | None:
    """For either MatMul of an attention, the other: one makes the scores, and the other reads their Softmax."""
    if not _multiplies_activations(node):
        return None
    for step in (readers, _makers_of_scores):
        softmaxes = [other for other in _passing(node, step) if other.op == "Softmax"]
        for other in (other for softmax in softmaxes for other in _passing(softmax, step)):
            if _multiplies_activations(other):
                return other
    return None


def decodes(layer: Node) -> bool:
    """A layer on a Softmax's probabilities takes an expectation, as for a box's edge over its bins."""
    makers = walk([layer], lambda node: [node.inputs[0].producer] if node is layer or node.op in MOVING else ())
    return has_weights(layer) and makers[-1].op == "Softmax"


def as_matrices(layer: Node) -> Array:
    """Its weights as [groups, outputs of a group, inputs of a group and their taps]."""
    weights = np.moveaxis(layer.inputs[1].array, weight_axis(layer), 0)
    groups = layer.attr("group", 1)
    return weights.reshape(groups, len(weights) // groups, -1)


def as_weights(layer: Node, matrices: Array) -> Array:
    sizes, axis = list(layer.inputs[1].sizes), weight_axis(layer)
    outputs = sizes.pop(axis)
    return np.moveaxis(matrices.reshape(outputs, *sizes), 0, axis)


def by_column(matrices: Array, by_channel: Array) -> Array:
    """A number for each input channel, shaped to broadcast against a layer's matrices."""
    groups, _, columns = matrices.shape
    return by_channel.repeat(groups * columns // len(by_channel)).reshape(groups, 1, columns)


def bias_site(layer: Node) -> tuple[Node, int] | None:
    """The input that holds its bias, or could. None if a bias would cost a node."""
    if layer.op == "MatMul":
        if len(layer.output.uses) != 1:
            return None
        ((reader, position),) = layer.output.uses
        return (reader, 1 - position) if reader.op == "Add" and reader.inputs[1 - position].is_constant else None
    is_plain = layer.attr("alpha", 1) == layer.attr("beta", 1) == 1
    return (layer, 2) if is_plain and (not layer.input(2) or layer.inputs[2].is_constant) else None


def set_constant(model: Model, node: Node, position: int, array: Array) -> None:
    """Give one node a constant of its own. Other nodes may go on reading the old one."""
    name = node.input(position).name or f"{node.output.name}/bias"
    value = Value(name, Tensor.of(array.astype(np.float32, copy=False), model.store), generated=True)
    if position == len(node.inputs):
        node.inputs.append(value)
    edit.set_input(node, position, value)


def _multiplies_activations(node: Node) -> bool:
    return node.op == "MatMul" and all(x.dtype == FLOAT and not x.is_constant for x in node.inputs)


def _makers_of_scores(node: Node) -> list[Node | None]:
    return [value.producer for value in (node.inputs[:1] if node.op == "MatMul" else node.inputs)]


def _passing(start: Node, step: Callable[[Node], Iterable[Node | None]]) -> list[Node]:
    return walk([start], lambda node: step(node) if node is start or node.op in _INSIDE_ATTENTION else ())[1:]
