"""Evens out the channels of an activation, which all share one scale, and moves the factors into the weights.

That is exact in float arithmetic. The factors fold into the layers before where only ReLUs, pools and Adds lie
between (Nagel and others, 2019). Elsewhere they cost a Mul, as in SmoothQuant (Xiao and others, 2022).
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from onnxfit.analysis.layers import channel_axis
from onnxfit.errors import UsageError
from onnxfit.graph import edit
from onnxfit.graph.dtypes import Array
from onnxfit.graph.model import Model
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.reduction import reduced_axes
from onnxfit.precision.int8.layers import as_matrices, as_weights, by_column, has_weights, set_constant
from onnxfit.precision.int8.statistics import Channels
from onnxfit.precision.nodes import after_a_selection

_STRENGTHS = (0.25, 0.5, 0.75, 1)  # At 1 all likely peaks are level.
_WEIGHT_NOISE = 0.5  # What learned rounding leaves of it.
# By how much the noise has to fall.
_WORTH_FOLDING = 1.15
_WORTH_A_MUL = 2  # Before a MatMul.
_WORTH_A_KERNEL = 4
_POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")


@dataclass
class Region:
    """Tensors that have to be multiplied by the same factors."""

    tensors: list[Value]
    axis: int
    readers: list[Node] = field(default_factory=list)  # Layers, whose weights divide by the factors again.
    makers: list[Node] = field(default_factory=list)  # Their constants take the factors in. With none, a Mul does.


def regions_of(graph: Graph) -> list[Region]:
    """Each layer with weights reads from one. They depend on the graph alone, so a plan need not store them."""
    frozen, regions, covered = set(after_a_selection(graph)[1]), [], set[Node]()
    for layer in graph.nodes:
        if layer not in covered and layer not in frozen and has_weights(layer):
            x, axis = layer.inputs[0], channel_axis(layer)
            readers = [node for node in x.consumers if _reads_channels(node, x, axis) and node not in frozen]
            regions.append(_foldable(x, axis, frozen) or Region([x], axis, readers))
            covered.update(regions[-1].readers)
    return regions


def best_gains(region: Region, seen: Mapping[Node, Channels], harm: float) -> Array | None:
    """The factors that leave the least noise in the outputs of the layers in `seen`, if they are worth their price.

    `harm` is that of clipping, which a channel risks when it is made louder.
    """
    if not seen or not all(channels.peaks.any() for channels in seen.values()):
        return None
    likely = {layer: channels.likely_peaks(caution=1 + 2 * harm) for layer, channels in seen.items()}
    peaks = np.max([each / each.max() for each in likely.values()], 0).clip(2.0**-10)
    choices = [(peaks / np.sqrt(peaks.min())) ** -strength for strength in (0, *_STRENGTHS)]
    noises = np.sum([_noises(as_matrices(x), seen[x].rows, likely[x], choices) for x in seen], 0)
    worth = _worth(region)
    return choices[int(np.argmin(noises))].astype(np.float32) if noises[0] > worth * noises.min() else None


def equalise(model: Model, gains: Mapping[str, Array], layers: Collection[Node]) -> None:
    """Apply the factors that concern these layers. They go by the name of a region's first tensor."""
    for region in regions_of(model.graph):
        factors = gains.get(region.tensors[0].name)
        if factors is None or not any(node in layers for node in (*region.readers, *region.makers)):
            continue
        readers = region.readers if region.makers else [layer for layer in region.readers if layer in layers]
        if len(factors) != _channels(region.readers[0]):
            raise UsageError(f"the plan's factors do not fit '{region.tensors[0].name}'")
        for layer in readers:
            matrices = as_matrices(layer)
            set_constant(model, layer, 1, as_weights(layer, matrices / by_column(matrices, factors)))
        for maker in region.makers:
            _take_in(model, maker, factors, region.axis)
        if not region.makers:
            _multiply(model, readers, factors)


def _worth(region: Region) -> float:
    if region.makers or region.tensors[0].made_by("HardSwish", "Mul"):  # A Mul joins a gated activation's kernel.
        return _WORTH_FOLDING
    return _WORTH_A_KERNEL if any("Conv" in layer.op for layer in region.readers) else _WORTH_A_MUL


def _noises(matrices: Array, rows: Array, peaks: Array, choices: list[Array]) -> list[float]:
    """In a layer's output and relative to its power, for each choice of factors."""
    power = by_column(matrices, np.square(rows, dtype=float).mean(0))
    squares = np.square(matrices).sum(1, keepdims=True, dtype=float)
    signal, noises = max(float((squares * power).sum()), 1e-60), []
    for factors in choices:
        spread = by_column(matrices, factors.astype(np.float32))
        of_inputs = float((peaks * factors).max()) ** 2 * (squares / spread**2).sum()
        largest = np.abs(matrices / spread).max(2, keepdims=True)
        of_weights = (np.square(largest, dtype=float) * (power * spread**2).sum(2, keepdims=True)).sum()
        noises.append((of_inputs + _WEIGHT_NOISE * of_weights) / signal)
    return noises


def _foldable(start: Value, axis: int, frozen: set[Node]) -> Region | None:
    region, passed = Region([start], axis), set[Node]()
    for tensor in region.tensors:
        maker, neighbours = tensor.producer, []
        if maker is None or maker in frozen or tensor is not maker.output:
            return None
        if _takes_factors(maker, axis):
            region.makers.append(maker)
        else:
            neighbours.append(maker)
        for reader in tensor.consumers:
            if _reads_channels(reader, tensor, axis) and reader not in frozen:
                region.readers.append(reader)
            else:
                neighbours.append(reader)
        for node in (node for node in neighbours if node not in passed):
            if node in frozen or not _passes_factors(node, axis):
                return None
            passed.add(node)
            ends = (*(x for x in node.inputs if x and not x.is_constant), node.output)
            region.tensors += [value for value in dict.fromkeys(ends) if value not in region.tensors]
            if node.op == "Add" and any(x.is_constant for x in node.inputs):
                region.makers.append(node)
    return region


def _reads_channels(node: Node, tensor: Value, axis: int) -> bool:
    return (
        has_weights(node) and node.inputs[0] is tensor and tensor not in node.inputs[1:] and channel_axis(node) == axis
    )


def _takes_factors(node: Node, axis: int) -> bool:
    """Whether changing its constants multiplies each channel of its result."""
    if node.op == "Mul":
        return sum(x.is_constant for x in node.inputs) == 1 and node.output.shape is not None
    if not all(x.is_constant for x in node.inputs[1:] if x) or node.output.shape is None:
        return False
    if node.op in ("LayerNormalization", "RMSNormalization"):
        return node.output.axis(node.attr("axis")) == axis == node.output.rank - 1
    return has_weights(node) and channel_axis(node) == axis


def _passes_factors(node: Node, axis: int) -> bool:
    """Whether multiplying each channel of its inputs multiplies its result alike."""
    data = [x for x in node.inputs if x and not x.is_constant]
    try:
        if len(node.outputs) != 1 or any(x.size(axis) != node.output.size(axis) for x in data):
            return False
        if node.op == "Add":
            return all(x.rank == node.output.rank for x in data)
        if data != node.inputs[:1]:
            return False
        if node.op == "ReduceMean":
            return min(reduced_axes(node), default=0) > axis
        keeps_channels = axis == 1 and (node.op in _POOLS or (node.op == "Flatten" and node.attr("axis") == 1))
        return keeps_channels or node.op in ("LeakyRelu", "PRelu", "Relu")
    except (Unknown, IndexError):
        return False


def _channels(layer: Node) -> int:
    sizes = layer.inputs[1].sizes
    return sizes[1] * layer.attr("group", 1) if layer.op == "Conv" or layer.attr("transB") else sizes[0]


def _take_in(model: Model, maker: Node, factors: Array, axis: int) -> None:
    is_layer = has_weights(maker)
    spread = factors if is_layer else factors.reshape(-1, *[1] * (maker.output.rank - axis - 1))
    for position, value in enumerate(maker.inputs):
        if is_layer and position == 1:
            matrices = as_matrices(maker)
            set_constant(model, maker, 1, as_weights(maker, matrices * factors.reshape(len(matrices), -1, 1)))
        elif value.is_constant:
            set_constant(model, maker, position, value.array * spread)


def _multiply(model: Model, readers: list[Node], factors: Array) -> None:
    x = readers[0].inputs[0]
    result = Value(f"{x.name}/equalised", generated=True)
    result.dtype, result.shape = x.dtype, x.shape
    node = Node("Mul", [x, Value(f"{x.name}/gains")], [result], {}, model.opset)
    node.name = result.name
    edit.attach(node)
    trailing = readers[0].inputs[1].rank - 2 if "Conv" in readers[0].op else 0
    set_constant(model, node, 1, factors.reshape(-1, *[1] * trailing))
    model.graph.nodes.insert(min(map(model.graph.nodes.index, readers)), node)
    for layer in readers:
        edit.set_input(layer, 0, result)
