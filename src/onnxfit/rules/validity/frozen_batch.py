"""A batch size that an export traced into a Reshape."""

import math

from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Node
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Finding, Severity, Stage, rule


@rule("frozen-batch", "Reshape", stage=Stage.VALIDITY)
def frozen_batch(node: Node, context: Context) -> Finding | None:
    """Inputs and outputs declare a dynamic batch, but a Reshape holds the size that the export was traced with.

    Its first length is made to follow the input's. The model ran only at the traced size, and there nothing changes.
    """
    shape = _shape_for_each_sample(node, context)
    if shape is None or not _runs_only_as_traced(node, shape, context):
        return None
    message = f"it fixes the batch at {shape[0]}, while the model's inputs and outputs declare it dynamic"
    return Finding(message, lambda op: op.Reshape(node.inputs[0], [0, *shape[1:]]))


@rule("frozen-batch-ambiguous", "Reshape", Effect.GUESS, Stage.VALIDITY)
def frozen_batch_ambiguous(node: Node, context: Context) -> Finding | None:
    """A Reshape to (1, -1, …) merges the batch into one row, and an output that declares the batch has one row.

    The model runs at any batch size, so the file does not say whether the Reshape or the declaration is wrong.
    """
    shape = _shape_for_each_sample(node, context)
    if shape is None or shape[0] != 1 or _runs_only_as_traced(node, shape, context):
        return None
    if not _an_output_lost(node.inputs[0].dims[0], context):
        return None
    return Finding(
        "it merges the batch into one row, while an output declares a row for each sample",
        lambda op: op.Reshape(node.inputs[0], [0, *shape[1:]]),
        severity=Severity.WARNING,
        advice="if the export froze the batch, add --apply frozen-batch-ambiguous",
    )


def _shape_for_each_sample(node: Node, context: Context) -> list[int] | None:
    """The constant shape, if all but its first length would suit one sample of a dynamic batch."""
    x, shape = node.inputs[0], node.input(1)
    if not shape.is_constant or not x.shape or isinstance(x.shape[0], int) or not _is_batch(x.shape[0], context):
        return None
    first, *rest = shape.array.tolist() or [0]
    lengths = [size for size in x.dims[1:] if isinstance(size, int)]
    if first <= 0 or 0 in rest or len(lengths) < x.rank - 1:
        return None
    per_sample = math.prod(lengths)
    suits = per_sample % math.prod(rest) == 0 if -1 in rest else per_sample == math.prod(rest)
    return [first, *rest] if suits else None


def _runs_only_as_traced(node: Node, shape: list[int], context: Context) -> bool:
    """With a -1 the Reshape takes any batch, so another node has to hold the model to the traced one."""
    # Asked first in any case: the answer has to date from before a Reshape is freed.
    possible = context.lengths_that_ran(node.inputs[0].dims[0])
    return -1 not in shape or possible == range(shape[0], shape[0] + 1)


def _is_batch(size: Dim, context: Context) -> bool:
    graph = context.model.graph
    leading = [declared.type.tensor_type.shape.dim[:1] for declared in graph.declared_outputs]
    promised = any(entry.dim_value <= 0 for entries in leading for entry in entries)
    return promised and any(value.shape and value.shape[0] == size for value in graph.inputs)


def _an_output_lost(batch: Dim, context: Context) -> bool:
    graph = context.model.graph
    names = {
        entry.dim_param
        for value in graph.inputs
        if value.declared and value.shape and value.shape[0] == batch
        for entry in value.declared.type.tensor_type.shape.dim[:1]
    }
    return any(
        value.shape and value.shape[0] == 1 and entry.dim_param and entry.dim_param in names
        for value, declared in zip(graph.outputs, graph.declared_outputs)
        for entry in declared.type.tensor_type.shape.dim[:1]
    )
