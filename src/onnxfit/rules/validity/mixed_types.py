"""Operands that have to share an element type and do not."""

import numpy as np

from onnxfit.analysis.element_types import operand_groups
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, Finding, Results, Stage, rule
from onnxfit.rules.carriers import carried, first_carrier

_WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN"})
_WIDENING = (dtypes.FLOAT16, dtypes.INT32, dtypes.FLOAT, dtypes.INT64, dtypes.DOUBLE)


@rule("mixed-types", ANY, Effect.ROUNDING, Stage.VALIDITY, rank=-2)
def mixed_types(node: Node, context: Context) -> Finding | None:
    """Operands that must share a type differ: FLOAT16 beside FLOAT, DOUBLE constants, or INT32 beside INT64.

    They get the type that the file declares for the result. Failing that, a layer follows its weights, a float
    constant follows the data if it fits, and otherwise the narrower operand is widened, which loses nothing.
    """
    if len(node.inputs) < 2 or len({value.dtype for value in node.inputs}) < 2:
        return None
    for param, positions in operand_groups(node).items():
        operands = [node.inputs[position] for position in positions]
        types = sorted({value.dtype for value in operands})
        if len(types) > 1:
            message = f"its operands mix {' and '.join(map(dtypes.name_of, types))}"
            common = _common_type(node, param, operands)
            if common is None:
                return Finding(message, advice="add a Cast in the model's source and export it again")

            def fix(op: Builder, positions: list[int] = positions, dtype: int = common) -> Results:
                inputs = [op.cast(x, dtype) if index in positions else x for index, x in enumerate(node.inputs)]
                return op.with_inputs(node, inputs)

            return Finding(message, fix, context.limit("mixed-types"))
    return None


def _common_type(node: Node, param: str, operands: list[Value]) -> int | None:
    assert node.schema
    types = {value.dtype for value in operands}
    if not types <= dtypes.NATIVE | dtypes.FLOATS:
        return None
    if types <= dtypes.FLOATS:
        preferred = []
        if node.output.declared is not None and node.schema.output_param(0) == param:
            preferred.append(node.output.declared.type.tensor_type.elem_type)
        if (
            node.op in _WEIGHTED
            and node.inputs[1].is_constant
            and node.inputs[0].dtype != dtypes.DOUBLE != node.inputs[1].dtype
        ):
            preferred.append(node.inputs[1].dtype)
        if len(flowing := {value.dtype for value in operands if not value.is_constant}) == 1:
            preferred += flowing
        for dtype in preferred:
            if dtype in types and all(_survives(value, dtype) for value in operands if value.is_constant):
                return dtype
    floats = types & dtypes.FLOATS
    holds = (
        dtype for dtype in (*sorted(types), *_WIDENING) if all(dtypes.holds_all_of(dtype, t) for t in floats or types)
    )
    return next(holds, None)


def _survives(constant: Value, dtype: int) -> bool:
    """Whether narrowing turns no element into infinity, and no small constant such as an epsilon into zero."""
    if dtypes.holds_all_of(dtype, constant.dtype):
        return True
    with np.errstate(over="ignore"):
        before = constant.array
        after = before.astype(dtypes.to_numpy(dtype))
    return bool((np.isinf(after) == np.isinf(before)).all() and after.any() == before.any())


@rule("wrong-operand-type", ANY, Effect.ROUNDING, Stage.VALIDITY, rank=-1)
def wrong_operand_type(node: Node, context: Context) -> Finding | None:
    """An operand has a type that the operator does not allow: FLOAT16 scales or Range bounds, an INT32 shape.

    It is cast to one that is allowed, and the result is cast back.
    """
    for param, positions in operand_groups(node).items():
        assert node.schema
        dtype, allowed = node.inputs[positions[0]].dtype, node.schema.allowed[param]
        if allowed and dtype not in allowed:
            message = f"at opset {node.opset} it does not take {dtypes.name_of(dtype)} for input {positions[0]}"
            carrier = first_carrier(dtype, allowed)
            if carrier is None:
                return Finding(message, advice="add a Cast in the model's source and export it again")
            return Finding(message, lambda op: carried(op, node, {param: carrier}))  # noqa: B023
    return None
