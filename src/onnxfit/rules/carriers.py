"""Computing in another element type than a node's own, for the rules of several stages."""

import math
from collections.abc import Container

from onnxfit.analysis.assumptions import Need
from onnxfit.analysis.element_types import operand_groups
from onnxfit.analysis.ranges import bounds_of, is_within
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder

# Their results can be too large for a float to hold exactly, although their operands are not.
_GROWING = frozenset(
    {"Add", "CumProd", "CumSum", "Einsum", "Gemm", "MatMul", "Mul", "PRelu", "Pow", "Sub", "Sum"}
    | {"ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare"}
)
_CARRIERS = {
    dtypes.BOOL: (dtypes.FLOAT, dtypes.INT32, dtypes.INT64),
    dtypes.INT32: (dtypes.INT64, dtypes.DOUBLE, dtypes.FLOAT),
    dtypes.INT64: (dtypes.DOUBLE, dtypes.FLOAT),
    dtypes.UINT32: (dtypes.INT64, dtypes.DOUBLE, dtypes.FLOAT),
    dtypes.UINT64: (dtypes.INT64, dtypes.DOUBLE, dtypes.FLOAT),
    **dict.fromkeys(
        (dtypes.INT8, dtypes.UINT8, dtypes.INT16, dtypes.UINT16), (dtypes.INT32, dtypes.FLOAT, dtypes.INT64)
    ),
    **dict.fromkeys((dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.DOUBLE), (dtypes.FLOAT,)),
}


def first_carrier(dtype: int, allowed: Container[int]) -> int | None:
    return next((carrier for carrier in _CARRIERS.get(dtype, ()) if carrier in allowed), None)


def carried(op: Builder, node: Node, carriers: dict[str, int]) -> list[Value]:
    """The node with the operands of some type parameters cast to a carrier, and its results cast back."""
    inputs = list(node.inputs)
    for param, positions in operand_groups(node).items():
        for position in positions if param in carriers else ():
            inputs[position] = widened(op, inputs[position], carriers[param])
    results = op.with_inputs(node, inputs)
    if node.op in _GROWING and node.output.dtype in dtypes.INTEGERS and results[0].dtype in dtypes.FLOATS:
        most = dtypes.integer_range(results[0].dtype)[1]
        op.assume(Need.WITHIN, node.output, most)
        if node.op == "MatMul":
            _assume_exact_terms(op, node, most)
    if node.op == "Pow" and node.inputs[0].dtype in dtypes.INTEGERS and node.inputs[1].dtype in dtypes.INTEGERS:
        results = [op.Mul(results[0], 1 + 2**-22)]  # A GPU may give 24.999998 for 5 ** 2, and the Cast truncates.
    return [narrowed(op, new, old.dtype) if old.dtype and old else new for old, new in zip(node.outputs, results)]


def _assume_exact_terms(op: Builder, node: Node, most: int) -> None:
    """Where terms of both signs cancel, a small result can hide a partial sum that a float cannot hold."""
    (a, b), terms = node.inputs, node.inputs[0].shape and node.inputs[0].dims[-1]
    if min(bounds_of(a)[0], bounds_of(b)[0]) >= 0:
        return
    room = most // max(terms, 1) if isinstance(terms, int) else most
    sizes = [max(map(abs, bounds_of(x))) for x in (a, b)]
    if sizes[0] * sizes[1] > room:
        smaller = int(min(*sizes, math.isqrt(room)))
        for x, size in zip((a, b), sizes):
            if size > smaller:
                op.assumptions = [one for one in op.assumptions if one.tensor != x.name]  # This bound is the tighter.
                op.assume(Need.WITHIN, x, room // max(smaller, 1))


def assume_32_bits(op: Builder, x: Value) -> None:
    """For a rewrite that covers only the 32 bits in which some releases compute INT64."""
    low, high = dtypes.integer_range(dtypes.INT32)
    if op.context.limit("int64-clamp") and not is_within(x, low, high):
        op.assume(Need.WITHIN, x, high)


def widened(op: Builder, x: Value, carrier: int) -> Value:
    if x.dtype in dtypes.INTEGERS and not is_within(x, *dtypes.integer_range(carrier)):
        op.assume(Need.WITHIN, x, dtypes.integer_range(carrier)[1])
    return op.cast(x, carrier)


def narrowed(op: Builder, x: Value, dtype: int) -> Value:
    if dtype == dtypes.BOOL and x.dtype != dtype:
        return op.Greater(x, 0)
    if x.dtype in dtypes.FLOATS and dtype in dtypes.INTEGERS and dtypes.to_numpy(dtype).itemsize < 4:
        x = op.cast(x, dtypes.INT32)  # An integer wraps around; a float out of range is undefined.
    return op.cast(x, dtype)
