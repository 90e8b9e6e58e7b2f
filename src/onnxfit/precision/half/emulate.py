"""True half precision on a CPU.

ONNX Runtime's CPU provider computes a run of half nodes in float32 and rounds once at the end, which hides
overflow. Here every node's result is rounded. Sums inside one node stay in float32, as on tensor cores.
"""

from onnxfit.graph import edit
from onnxfit.graph.dtypes import FLOAT, FLOAT16
from onnxfit.graph.model import Model
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.generate import RANDOM

_LEFT_ALONE = RANDOM | {"Cast", "CastLike", "Constant", "ConstantOfShape", "EyeLike", "Shape", "Size"}
_TYPED_BY_SCALE = ("DequantizeLinear", "QuantizeLinear")


def has_half(model: Model) -> bool:
    return any(value.dtype == FLOAT16 for node in model.graph.walk() for value in node.outputs)


def emulate_half(model: Model) -> None:
    """Change an inferred model in place, so that each half node runs in float32 between explicit Casts."""

    def cast(source: Value, result: Value) -> Node:
        node = Node("Cast", [source], [result], {"to": result.dtype}, model.opset)
        edit.attach(node)
        return node

    def wide(value: Value) -> Value:
        twin = Value(f"{value.name}/wide", generated=True)
        twin.dtype = FLOAT
        return twin

    for graph in list(model.graph.graphs()):
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            is_plain = not any(value.container is not None for value in (*node.inputs, *node.outputs))
            if node.op in _LEFT_ALONE or node.op in _TYPED_BY_SCALE or node.subgraphs or not is_plain:
                graph.nodes.append(node)
                continue
            for position, value in enumerate(node.inputs):
                if value.dtype == FLOAT16:
                    edit.set_input(node, position, wide(value))
                    graph.nodes.append(cast(value, node.inputs[position]))
            graph.nodes.append(node)
            for position, value in enumerate(node.outputs):
                if value and value.dtype == FLOAT16:
                    node.outputs[position] = wide(value)
                    node.outputs[position].producer = node
                    graph.nodes.append(cast(node.outputs[position], value))
