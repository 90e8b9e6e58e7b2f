"""Conditions on the nodes that compute a shape, and on those that it sizes."""

from onnxfit.analysis.dependence import ancestors, reads_data, sizing_inputs
from onnxfit.analysis.roles import shape_tensors
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates import predicate
from onnxfit.ops.registry import elements_of

_MOVING = ("Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze")
_PLAIN = frozenset({"Add", "Div", "Mul", "Shape", "Size", "Sub", *_MOVING})


@predicate
def has_sizes_of_fixed_length(node: Node) -> bool:
    """Each input that decides a shape has a known number of elements."""
    return all(value.is_static or value.shape is None for value in sizing_inputs(node))


@predicate
def reads_no_bool_weight(node: Node) -> bool:
    """It reads no BOOL constant, and fills nothing with one."""
    if node.op == "ConstantOfShape":
        return node.output.dtype != dtypes.BOOL
    return not any(value.dtype == dtypes.BOOL and value.is_literal for value in node.inputs)


@predicate
def is_sized_without_data(node: Node) -> bool:
    """The shape of its output follows from the inputs' shapes, and not from their elements."""
    return not reads_data(sizing_inputs(node))


@predicate
def gives_64_elements_at_most(node: Node) -> bool:
    """Its results are static, and have 64 elements at most."""
    return all(value.is_static and value.count <= 64 for value in node.outputs if value.shape is not None)


@predicate
def gives_static_results(node: Node) -> bool:
    """Its results have no dynamic axis."""
    return all(value.is_static for value in node.outputs if value.shape is not None)


@predicate
def has_plain_fixed_sizes(node: Node) -> bool:
    """A size that is always the same is a constant, or comes of plain integer arithmetic on lengths."""
    return not any(map(obscures_a_fixed_size, sizing_inputs(node)))


def obscures_a_fixed_size(sizes: Value) -> bool:
    is_known = sizes.symbolic is not None and sizes.dtype in dtypes.INTEGERS and sizes.rank == 1
    if not is_known or not any(isinstance(size, int) for size in elements_of(sizes)):
        return False
    if joint := sizes.made_by("Concat"):
        return any(map(obscures_a_fixed_size, joint.inputs))
    steps = (x.producer for x in ancestors(sizes) if x.producer)
    return not all(step.op in _PLAIN and step.output.dtype in dtypes.INTEGERS for step in steps)


@predicate
def gives_16_elements_at_most(node: Node) -> bool:
    """Each result of a static shape has 16 elements at most."""
    return all(value.count <= 16 for value in node.outputs if value.is_static)


@predicate
def is_sized_by_no_float_input(node: Node) -> bool:
    """Plain arithmetic leads from no input of floats to the shape of its output."""
    return not any(value.dtype in dtypes.FLOATS for value in _sizing_sources(node))


@predicate
def is_sized_by_no_bool_input(node: Node) -> bool:
    """Plain arithmetic leads from no BOOL input to the shape of its output."""
    return not any(value.dtype == dtypes.BOOL for value in _sizing_sources(node))


def _sizing_sources(node: Node) -> list[Value]:
    return [value for value in shape_tensors([node], fetches=True) if value.producer is None and not value.is_constant]
