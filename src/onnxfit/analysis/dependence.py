"""What decides the shapes in a graph: constants, the inputs' shapes, or the data."""

from collections.abc import Iterator

from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.ops.generate import RANDOM
from onnxfit.ops.registry import MOST_SYMBOLIC_ELEMENTS

SIZED_BY_DATA = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
SIZED_BY_ALL_INPUTS = ("ConstantOfShape", "Range")
SIZED_BY_LATER_INPUTS = ("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK", "Upsample")


def sizing_inputs(node: Node) -> list[Value]:
    """The inputs whose elements decide the shape of the node's output."""
    if node.op in SIZED_BY_ALL_INPUTS:
        return node.inputs
    if node.op == "OneHot":
        return node.inputs[1:2]
    if node.op in ("Pad", "Resize") and node.since >= 11:
        return node.inputs[1:2] if node.op == "Pad" else node.inputs[2:]
    return node.inputs[1:] if node.op in SIZED_BY_LATER_INPUTS else []


def shape_inputs(graph: Graph) -> list[Value]:
    """The inputs whose elements decide a shape. A profile gives their values, and not their shapes."""
    pending = [value for node in graph.walk() for value in sizing_inputs(node) if value]
    seen = set(pending)
    for value in pending:
        if value.producer and not value.is_constant and not value.made_by("Shape", "Size"):
            new = [x for x in value.producer.inputs if x and x not in seen]
            seen.update(new)
            pending += new
    return [value for value in graph.inputs if value in seen and not reads_data([value])]


def ancestors(*values: Value) -> Iterator[Value]:
    """These values and all whose elements they are computed from, apart from constants. The nearest come first."""
    pending = [value for value in values if value and not value.is_constant]
    seen = set(pending)
    for current in pending:
        yield current
        if current.producer and not current.made_by("Shape", "Size"):
            read = (x for inner in current.producer.nested() for x in inner.inputs)
            new = dict.fromkeys(x for x in read if x and not x.is_constant and x not in seen)
            seen.update(new)
            pending += new


def reads_data(values: list[Value]) -> bool:
    """Whether these depend on the elements of an input. A few integers do not count: they are a shape input."""
    for value in ancestors(*values):
        if value.producer is None:
            is_few = value.shape is None or (value.is_static and value.count <= MOST_SYMBOLIC_ELEMENTS)
            if value.dtype in dtypes.FLOATS or not is_few:
                return True
        elif value.producer.op in RANDOM:
            return True
    return False
