"""Conditions on a node's neighbours, which TensorRT-RTX's builder fuses it with."""

from collections import Counter

from onnxfit.graph import dtypes
from onnxfit.graph.node import OUTPUTS, Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates import predicate
from onnxfit.legality.predicates.control_flow import RECURRENT
from onnxfit.ops.elementwise import ARITHMETIC
from onnxfit.ops.layout import RESHAPING

_FUSED = ARITHMETIC | {"Cast", "Clip", "DequantizeLinear", "LayerNormalization", "LogSoftmax", "Softmax", "Where"}


def _readers(value: Value) -> list[Node]:
    """The nodes that read its elements, and the outputs. The builder drops an Identity."""
    found = []
    for node in value.consumers:
        if node.op == "Identity":
            found += _readers(node.output)
        elif node.op not in ("Shape", "Size"):
            found.append(node)
    return found


def _is_an_output(value: Value) -> bool:
    return any(node.op == OUTPUTS for node in _readers(value))


@predicate
def is_read_by_arithmetic_or_a_tile(node: Node) -> bool:
    """One node at most reads its result, and that works element by element or is a Tile."""
    readers = [reader for reader in node.output.consumers if reader.op != OUTPUTS]
    return len(readers) <= 1 and all(reader.op in ARITHMETIC or reader.op == "Tile" for reader in readers)


@predicate
def has_one_reader(node: Node) -> bool:
    """One node at most reads its result."""
    return len({reader for reader in _readers(node.output) if reader.op != OUTPUTS}) <= 1


@predicate
def is_shifted_by_no_single_number(node: Node) -> bool:
    """If one node reads its result, that does not add or subtract a constant of one element."""
    readers = _readers(node.output)
    if len(readers) != 1 or readers[0].op not in ("Add", "Mean", "Sub", "Sum"):
        return True
    return not any(x.is_constant and x.count == 1 for x in readers[0].inputs)


@predicate
def shares_no_fused_data(node: Node) -> bool:
    """No other node reads its data, or that does not come straight from an element-wise node or a normalisation."""
    x = node.inputs[0]
    return not x.made_by(*_FUSED) or len(_readers(x)) == 1


@predicate
def shares_no_result_with_a_shuffle(node: Node) -> bool:
    """If several nodes read its result, none is a Transpose that leads through a Reshape into arithmetic."""
    readers = _readers(node.output)
    transposed = [reader.output for reader in readers if reader.op == "Transpose"]
    reshaped = [reader.output for x in transposed for reader in _readers(x) if reader.op in RESHAPING]
    return len(readers) == 1 or not any(reader.op in ARITHMETIC for x in reshaped for reader in _readers(x))


@predicate
def is_no_transposed_output(node: Node) -> bool:
    """Its result is not both an output and the input of a Transpose."""
    return not _is_an_output(node.output) or all(reader.op != "Transpose" for reader in _readers(node.output))


@predicate
def has_two_operands(node: Node) -> bool:
    """Its operands are not one and the same tensor."""
    return node.inputs[0] is not node.inputs[1]


@predicate
def shares_no_constant_sequence(node: Node) -> bool:
    """Its data is computed, or only recurrent layers read it."""
    x = node.inputs[0]
    return not x.is_literal or all(reader.op in (*RECURRENT, "Identity") for reader in x.consumers)


@predicate
def reads_no_widened_halves(node: Node) -> bool:
    """No Cast from 16 bits to FLOAT reaches its data through only nodes that reshape, transpose or slice."""
    x = node.inputs[0]
    while view := x.made_by(*RESHAPING, "Identity", "Slice", "Split", "Transpose"):
        x = view.inputs[0]
    cast = x.made_by("Cast")
    return cast is None or x.dtype != dtypes.FLOAT or cast.inputs[0].dtype not in (dtypes.FLOAT16, dtypes.BFLOAT16)


@predicate
def reads_no_result_of_a_loop(node: Node) -> bool:
    """Its data does not come straight from a Loop."""
    return node.inputs[0].made_by("Loop") is None


def _terms(x: Value, op_type: str, depth: int = 4) -> Counter[Value]:
    maker = x.made_by(op_type) if depth else None
    return sum((_terms(y, op_type, depth - 1) for y in maker.inputs), Counter()) if maker else Counter([x])


@predicate
def chooses_between_other_terms(node: Node) -> bool:
    """Its choices are not one sum or product, written in two orders."""
    _, a, b = node.inputs
    return a is b or all(_terms(a, op_type) != _terms(b, op_type) for op_type in ("Add", "Mul"))


def stacked_products(node: Node) -> list[Value]:
    """The parts of a Concat that are reshaped products, with the same weights as another part."""
    weights = {}
    for part in node.inputs:
        if (view := part.made_by(*RESHAPING)) and (product := view.inputs[0].made_by("MatMul")):
            weights[part] = product.inputs[1]
    counts = Counter(weights.values())
    return [part for part, shared in weights.items() if counts[shared] > 1]


@predicate
def stacks_no_products_of_one_matrix(node: Node) -> bool:
    """No two of its parts are reshaped results of MatMuls that share their weights."""
    return not stacked_products(node)
