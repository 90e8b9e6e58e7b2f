"""Writes a choice into the model as Q/DQ nodes. It uses only arithmetic that gives the same bits on every machine."""

from collections.abc import Collection

import numpy as np

from onnxfit.analysis.layers import weight_axis
from onnxfit.errors import UsageError
from onnxfit.graph import dtypes, edit
from onnxfit.graph.dtypes import Array
from onnxfit.graph.model import Model
from onnxfit.graph.node import Node
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import Value
from onnxfit.precision.half.convert import to_half
from onnxfit.precision.int8.equalise import equalise
from onnxfit.precision.int8.formats import NumberFormat
from onnxfit.precision.int8.layers import as_matrices, as_weights, bias_site, has_weights, set_constant
from onnxfit.precision.int8.placement import activation_sites
from onnxfit.precision.int8.rounding import weight_scales
from onnxfit.precision.nodes import key_of
from onnxfit.precision.scheme import Choice, Parameters
from onnxfit.targets.releases import Target


def to_qdq(
    model: Model, layers: Collection[Node], number_format: NumberFormat, choice: Choice, half_for: Target | None
) -> None:
    """With `half_for`, the rest of the model and the scales become half precision as far as that target allows."""
    graph, parameters = model.graph, choice.parameters
    scales: dict[tuple[Node, int], Array] = {}
    for node, position in activation_sites(graph, layers):
        if (name := node.inputs[position].name) in parameters.scales:
            scales[node, position] = np.array(parameters.scales[name], np.float32)
        elif node in layers:
            raise UsageError(f"the plan has no scale for '{name}'; calibrate again to quantise {key_of(node)}")
    equalise(model, parameters.gains, layers)
    scales |= {(layer, 1): _round(model, layer, number_format, parameters) for layer in layers if has_weights(layer)}
    if half_for:
        edit.prune(graph)
        to_half(model, half_for, choice.float32, choice.bindings)
    pairs: dict[Value, Value] = {}
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        for position, value in enumerate(node.inputs):
            if (scale := scales.get((node, position))) is not None:
                if value not in pairs:
                    axis = weight_axis(node) if scale.ndim else None
                    graph.nodes += (pair := pair_on(model, value, scale, number_format, axis))
                    pairs[value] = pair[-1].output
                edit.set_input(node, position, pairs[value])
        graph.nodes.append(node)
    edit.prune(graph)


def pair_on(model: Model, x: Value, scale: Array, number_format: NumberFormat, axis: int | None = None) -> list[Node]:
    """A QuantizeLinear and its DequantizeLinear, with every input that TensorRT 8 asks for."""
    limits = np.finfo(dtypes.to_numpy(x.dtype))
    scale = np.clip(scale, limits.smallest_subnormal, limits.max).astype(limits.dtype)
    zero = np.zeros(scale.shape, dtypes.to_numpy(number_format.dtype))
    constants = [
        Value(f"{x.name}/{role}", Tensor.of(np.asarray(array), model.store), generated=True)
        for role, array in (("scale", scale), ("zero_point", zero))
    ]
    nodes, source = [], x
    for op_type, role, dtype in (
        ("QuantizeLinear", "quantised", number_format.dtype),
        ("DequantizeLinear", "dequantised", x.dtype),
    ):
        result = Value(f"{x.name}/{role}", generated=True)
        result.dtype, result.shape = dtype, x.shape
        nodes.append(Node(op_type, [source, *constants], [result], {} if axis is None else {"axis": axis}, model.opset))
        nodes[-1].name, source = f"{x.name}/{op_type}", result
        edit.attach(nodes[-1])
    return nodes


def _round(model: Model, layer: Node, number_format: NumberFormat, parameters: Parameters) -> Array:
    """Puts a layer's weights on their grid and corrects its bias. Returns the scale of each output channel."""
    key, matrices = key_of(layer), as_matrices(layer)
    scales = weight_scales(matrices, number_format)
    codes = number_format.nearest(matrices / scales)
    steps, shift = parameters.roundings.get(key), parameters.shifts.get(key)
    if (steps is not None and steps.size != codes.size) or (shift is not None and shift.size != scales.size):
        raise UsageError(f"the plan's numbers do not fit the weights of {key}")
    if steps is not None:
        codes = number_format.stepped(codes, steps.reshape(codes.shape))
    set_constant(model, layer, 1, as_weights(layer, codes * scales))
    if shift is not None and (site := bias_site(layer)):
        node, position = site
        set_constant(model, node, position, node.inputs[position].array + shift if node.input(position) else shift)
    return scales.ravel() if scales.size > 1 else scales.reshape(())
