"""Computes ahead of time what does not depend on the model's data."""

from collections.abc import Iterator
from functools import partial

from onnxfit.files.encode import encode_model
from onnxfit.graph import edit
from onnxfit.graph.node import Node
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import Unknown, Value
from onnxfit.graph.weight_store import LARGE_BYTES
from onnxfit.legality.predicates.quantisation import QUANTISING
from onnxfit.ops.generate import is_random
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, ModelFinding, Results, Stage, model_rule, simplification

_NODE_BYTES = 96  # About what a node and its names take in the file.
_MOST_BYTES = 48 << 20  # Folding holds a few copies of a tensor in memory.
_GROWTH = 0.018


@simplification("fold-constants", ANY, Effect.ROUNDING, rank=-9)
def fold_constants(node: Node, op: Builder) -> Results | None:
    """A node whose result is known becomes that result, unless the file would grow."""
    if not node.outputs or not all(value.is_constant for value in node.outputs):
        return None
    if node.op == "Constant":
        tensor = node.attrs.get("value")
        return (
            op.context.shared(Value(node.output.name, tensor))
            if isinstance(tensor, Tensor)
            else op.literal(node.output)
        )
    if node.op == "Identity" and node.inputs[0].tensor:
        return node.inputs[0]
    size = sum(value.nbytes for value in node.outputs if value.uses)
    if size > _NODE_BYTES and (size > _MOST_BYTES or size > _freed_bytes(node)):
        return None
    return [op.literal(value) if value.uses else None for value in node.outputs]


def _freed_bytes(node: Node) -> int:
    cone = set(edit.exclusive_cone(node))
    literals = {value for member in cone for value in member.inputs if value.tensor}
    private = (value for value in literals if len(value.uses) <= 8 and all(user in cone for user, _ in value.uses))
    return _NODE_BYTES * len(cone) + sum(value.nbytes for value in private)


@model_rule("fold-larger-constants", Stage.GROWTH)
def fold_larger_constants(context: Context) -> Iterator[ModelFinding]:
    """Grids, masks and tables that are larger than what makes them are folded while the file grows by under 2%.

    It is all of them or none, apart from any that is too large by itself, so that a second pass finds nothing.
    """
    nodes = list(context.model.graph.walk())
    makers = [node for node in nodes if node.outputs and all(value.is_constant for value in node.outputs)]
    if not makers:
        return
    literals = {value for node in nodes for value in node.inputs if value.tensor}
    size = encode_model(context.model).ByteSize() + sum(
        value.nbytes for value in literals if value.nbytes >= LARGE_BYTES
    )
    largest = min(size * _GROWTH * 1.1, _MOST_BYTES)
    folded = {node for node in makers if all(value.nbytes <= largest for value in node.outputs)}
    results = [
        value
        for node in makers
        for value in node.outputs
        if node in folded and any(user not in folded for user, _ in value.uses)
    ]
    try:
        added = sum({context.constant(value.array, value.name): value.nbytes for value in results}.values())
    except Unknown:
        return
    freed = sum(value.nbytes for value in literals if all(user in folded for user, _ in value.uses))
    if results and size + added - freed <= context.source_bytes * (1 + _GROWTH):
        yield ModelFinding("constants are computed at run time", partial(_store, results, context))


def _store(values: list[Value], context: Context) -> None:
    for value, literal in [(value, context.constant(value.array, value.name)) for value in values]:
        edit.redirect(value, literal)
    edit.prune(context.model.graph)


@model_rule("duplicate-weights", Stage.SIMPLIFY)
def duplicate_weights(context: Context) -> Iterator[ModelFinding]:
    """Weights with the same bytes are stored once. Weights that nothing reads are dropped."""
    for graph in context.model.graph.graphs():
        for value in graph.initializers:
            if value.uses and value not in graph.inputs and (first := context.shared(value)) is not value:
                yield ModelFinding(f"'{value.name}' repeats '{first.name}'", partial(edit.redirect, value, first))


@simplification("common-subexpression", ANY, rank=-8)
def common_subexpression(node: Node, op: Builder) -> Results | None:
    """A node that repeats an earlier one is replaced by it.

    Random operators, plugins and Q/DQ nodes stay: TensorRT reads the placement of Q/DQ as an instruction.
    """
    if node.schema is None or node.subgraphs or node.op in QUANTISING or not node.outputs:
        return None
    twin = op.context.available.twin_of(node)
    return twin.outputs if twin is not None and twin is not node and not is_random(node) else None
