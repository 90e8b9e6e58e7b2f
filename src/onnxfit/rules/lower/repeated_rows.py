"""A tensor of dynamic shape that repeats one row, on its way into a product."""

from functools import partial

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.control_flow import RECURRENT
from onnxfit.ops.elementwise import ARITHMETIC
from onnxfit.ops.generate import fill_value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Severity, rule

_PICKING = ("Gather", "GatherElements", "GatherND", "Slice", "Split")
_PRODUCTS = ("Einsum", "Gemm", "MatMul")


def _repeated_axes(node: Node) -> list[int]:
    dims = node.output.dims
    seed = node.inputs[0].dims if node.op == "Expand" else ()
    aligned = (*[1] * (len(dims) - len(seed)), *seed)
    return [axis for axis, size in enumerate(dims) if aligned[axis] == 1 and size != 1]


def _is_broadcast(x: Value, reader: Node) -> bool:
    return reader.op in (*ARITHMETIC, "Where") and (x.rank < reader.output.rank or 1 in x.dims)


def _is_picked_for_a_product(start: Value) -> bool:
    """Whether a part of it reaches a product with its rows still alike. A recurrent layer picks its steps."""
    pending, seen = [(start, False)], {(start, False)}
    for value, is_picked in pending:
        for reader in value.consumers:
            is_data = reader.inputs[0] is value
            if (reader.op in RECURRENT and is_data) or (reader.op in _PRODUCTS and is_picked):
                return True
            picks = reader.op in _PICKING and is_data
            is_alone = all(
                not x or x.is_constant or (x, is_picked) in seen or _is_broadcast(x, reader) for x in reader.inputs
            )
            is_moved = reader.op == "Reshape" and is_data
            if reader.op not in ("Shape", "Size", *_PRODUCTS) and (picks or is_alone or is_moved):
                new = {(y, is_picked or picks) for y in reader.outputs if y} - seen
                seen |= new
                pending += new
    return False


def _gathered(node: Node, op: Builder) -> Value:
    shape, rank = node.inputs[-1], node.output.rank
    seed = node.inputs[0] if node.op == "Expand" else op.constant(fill_value(node), node.output.dtype)
    x = op.unsqueeze(seed, range(rank - seed.rank))
    for axis in _repeated_axes(node):
        zeros = op.Min(op.Range(0, op.Gather(shape, axis - rank + shape.count), 1), 0)
        x = op.Gather(x, zeros, axis=axis)
    is_stretched = any(not isinstance(size, int) for size in seed.dims) and x.dims != node.output.dims
    return op.Expand(x, shape) if is_stretched else x


@rule("repeated-rows", "ConstantOfShape Expand", rank=3)
def repeated_rows(node: Node, context: Context) -> Finding | None:
    """TensorRT-RTX takes rows that are picked from a dynamic Expand for a constant, and fails in a product with them.

    The rows are repeated by a Gather instead.
    """
    limit = context.limit("repeated-rows")
    if limit is None or node.output.is_static or node.output in context.shape_tensors:
        return None
    if not _is_picked_for_a_product(node.output) or not _repeated_axes(node):
        return None
    return Finding(limit.summary, partial(_gathered, node), limit, Severity.WARNING)
