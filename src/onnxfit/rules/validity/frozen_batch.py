"""A batch size that an export traced into a Reshape."""

import math

from onnxfit.graph import dim
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Node
from onnxfit.rewrite.context import ORIGINAL_IS_WRONG, Context
from onnxfit.rewrite.rule import Finding, Stage, rule

_FROZEN = "the export froze the batch"


@rule("frozen-batch", "Reshape", stage=Stage.VALIDITY)
def frozen_batch(node: Node, context: Context) -> Finding | None:
    """Inputs and outputs declare a dynamic batch, but a Reshape holds the size that the export was traced with.

    Its first length is made to follow the input's. At the traced size nothing changes.
    """
    x, shape = node.inputs[0], node.input(1)
    if not shape.is_constant or not x.shape or isinstance(x.shape[0], int) or not _is_batch(x.shape[0], context):
        return None
    first, *rest = shape.array.tolist() or [0]
    per_sample = dim.product(x.dims[1:])
    if first <= 0 or 0 in rest or not isinstance(per_sample, int):
        return None
    if -1 in rest:
        # This form runs at any batch size, so it takes other evidence to call it a fault.
        frozen = first == 1 and per_sample % math.prod(rest) == 0 and _other_evidence(node, context)
    else:
        frozen = per_sample == math.prod(rest)
    if not frozen:
        return None
    context.learned.update([_FROZEN, ORIGINAL_IS_WRONG] if -1 in rest else [_FROZEN])
    message = f"it fixes the batch at {first}, while the model's inputs and outputs declare it dynamic"
    return Finding(message, lambda op: op.Reshape(x, [0, *rest]))


def _is_batch(size: Dim, context: Context) -> bool:
    graph = context.model.graph
    leading = [declared.type.tensor_type.shape.dim[:1] for declared in graph.declared_outputs]
    promised = any(entry.dim_value <= 0 for entries in leading for entry in entries)
    return promised and any(value.shape and value.shape[0] == size for value in graph.inputs)


def _other_evidence(node: Node, context: Context) -> bool:
    graph, batch = context.model.graph, node.inputs[0].dims[0]
    return _FROZEN in context.learned or any(
        value.shape and value.shape[0] == 1 and dim.symbol(entry.dim_param) == batch
        for value, declared in zip(graph.outputs, graph.declared_outputs)
        for entry in declared.type.tensor_type.shape.dim[:1]
    )
