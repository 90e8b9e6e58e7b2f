"""The precisions that a model's file asks of a builder."""

from onnxfit.analysis.roles import shape_tensors
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph, Node

_WITHOUT_ARITHMETIC = frozenset({"Cast", "Constant", "DequantizeLinear", "QuantizeLinear", "Shape", "Size"})


def computed_types(graph: Graph) -> set[int]:
    return {value.dtype for node in graph.walk() for value in node.outputs if value}


def quantised_types(graph: Graph) -> set[int]:
    """Those that Q/DQ nodes convert to or from."""
    made = {node.output.dtype for node in graph.walk() if node.op == "QuantizeLinear"}
    return made | {node.inputs[0].dtype for node in graph.walk() if node.op == "DequantizeLinear"}


def float32_nodes(graph: Graph) -> list[Node]:
    """Those that a model in half precision keeps in float32. A builder's FP16 switch would run them in half too.

    Arithmetic on shapes runs on the host, and a node that reads a DequantizeLinear is meant to run in 8 bits.
    """
    if dtypes.FLOAT16 not in computed_types(graph):
        return []
    nodes = list(graph.walk())
    on_the_host = shape_tensors(nodes, fetches=True)
    return [
        node
        for node in nodes
        if node.op not in _WITHOUT_ARITHMETIC
        and not node.subgraphs
        and _has_float32_data(node)
        and not any(value in on_the_host for value in node.outputs)
        and not any(value.made_by("DequantizeLinear") for value in node.inputs)
    ]


def can_be_listed(name: str) -> bool:
    """Whether trtexec finds a layer of this name in a list. It splits at commas, and a star is its wildcard."""
    return bool(name) and name.isprintable() and not set(name) & set(",'*")


def _has_float32_data(node: Node) -> bool:
    """A half Resize has float32 scales, which are no data."""
    if any(value.dtype == dtypes.FLOAT16 for value in node.outputs):
        return False
    return any(value.dtype == dtypes.FLOAT for value in (*node.inputs, *node.outputs))
