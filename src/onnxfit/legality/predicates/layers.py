"""Conditions on products and attention."""

from onnxfit.analysis.dependence import ancestors
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.legality.predicates import predicate

_FUSED_HEAD_SIZES = (16, 32, 64, 128)


@predicate
def has_two_vectors_or_none(node: Node) -> bool:
    """Either both operands are vectors, or neither is."""
    a, b = node.inputs
    return (a.rank == 1) == (b.rank == 1)


@predicate
def has_no_vector_before_a_stack(node: Node) -> bool:
    """A vector on the left meets one matrix at most."""
    a, b = node.inputs
    return a.rank != 1 or all(size == 1 for size in b.dims[:-2])


@predicate
def is_fully_connected(node: Node) -> bool:
    """It scales nothing, and has constant weights and a constant 1-D bias or none."""
    a, b, c = (node.input(index) for index in range(3))
    plain = node.attr("alpha") == node.attr("beta") == 1
    return plain and not a.is_literal and b.is_constant and (not c or (c.is_constant and c.rank == 1))


@predicate
def has_a_bias_for_each_output(node: Node) -> bool:
    """Its bias is as long as its result is wide."""
    return node.input(2).shape == (node.inputs[1].dims[0 if node.attr("transB") else 1],)


@predicate
def has_a_fixed_inner_length(node: Node) -> bool:
    """The length that it sums over is known from its first operand."""
    return isinstance(node.inputs[0].dims[0 if node.attr("transA") else 1], int)


@predicate
def sums_no_dynamic_axis_of_one(node: Node) -> bool:
    """If its second operand has one row, its first comes from static shapes alone."""
    a, b = node.inputs
    return not (b.rank > 1 and b.dims[-2] == 1) or all(x.is_static for x in ancestors(a))


@predicate
def normalises_several_elements(node: Node) -> bool:
    """Not every spatial length is fixed at 1, or a group has several channels."""
    _, channels, *sides = node.inputs[0].dims
    return any(size != 1 for size in sides) or node.attr("num_groups", channels) != channels


@predicate
def has_several_columns(node: Node) -> bool:
    """The last length of its first operand is not 1."""
    return node.inputs[0].dims[-1] != 1


@predicate
def has_labels_in_lower_case(node: Node) -> bool:
    """No label is a capital."""
    return bool(node.attr("equation") == node.attr("equation").lower())


@predicate
def is_a_plain_contraction(node: Node) -> bool:
    """It has two operands at most, and no ellipsis, diagonal or broadcasting."""
    equation = node.attr("equation").replace(" ", "")
    terms = equation.partition("->")[0].split(",")
    if "." in equation or len(terms) > 2 or any(len(set(t)) < len(t) for t in terms):
        return False
    lengths = {(label, size) for term, x in zip(terms, node.inputs) for label, size in zip(term, x.shape or ())}
    return not any(size != 1 and (label, 1) in lengths for label, size in lengths)


@predicate
def has_a_bias_like_its_scale(node: Node) -> bool:
    """It has a bias, in the shape of its scale."""
    return bool(node.input(2)) and node.inputs[2].dims == node.inputs[1].dims


@predicate
def has_an_attention_kernel(node: Node) -> bool:
    """It reads three different FLOAT16 tensors of one shape, with heads of 16, 32, 64 or 128."""
    query = node.inputs[0]
    are_distinct = len(node.inputs) == len(set(node.inputs))  # One tensor in two roles crashes the builder.
    are_alike = query.shape is not None and all(x.shape == query.shape for x in node.inputs)
    return are_distinct and are_alike and query.dtype == dtypes.FLOAT16 and query.dims[-1] in _FUSED_HEAD_SIZES
