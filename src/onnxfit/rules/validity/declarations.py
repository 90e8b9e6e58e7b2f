"""Declared types and shapes that the graph contradicts. These rules run once the nodes are valid."""

from collections.abc import Iterator
from functools import partial

from onnxfit.analysis.conflicts import CHECKED_OPS, has_impossible_shapes
from onnxfit.files.encode import describe, editable
from onnxfit.graph import dtypes, edit
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.finalize import agrees
from onnxfit.rewrite.rule import Finding, ModelFinding, Severity, Stage, model_rule, rule


@model_rule("output-declaration", Stage.DECLARATIONS)
def output_declaration(context: Context) -> Iterator[ModelFinding]:
    """An output's declared type or shape is missing, or is not what the graph computes.

    The declared element type is what callers rely on, so a Cast makes it true. A wrong shape is corrected.
    """
    main = context.model.graph
    for graph in main.graphs():
        for index, (value, declared) in enumerate(zip(graph.outputs, graph.declared_outputs)):
            stated = declared.type.tensor_type
            if value.dtype and stated.elem_type not in (dtypes.UNDEFINED, value.dtype):
                types = f"{dtypes.name_of(stated.elem_type)} and computed as {dtypes.name_of(value.dtype)}"
                yield ModelFinding(
                    f"output '{declared.name}' is declared {types}", partial(_cast, context, graph, index)
                )
            if graph is main and value.shape is not None and _misstates_shape(graph, index):
                message = f"output '{declared.name}' is not declared with its shape, {list(value.shape)}"
                yield ModelFinding(message, partial(_redeclare, graph, index), severity=Severity.WARNING)


def _misstates_shape(graph: Graph, index: int) -> bool:
    stated, shaped = graph.declared_outputs[index].type.tensor_type, Value("shape only")
    shaped.shape = graph.outputs[index].shape
    return not (stated.elem_type and stated.HasField("shape") and agrees(graph.declared_outputs[index], shaped))


def _cast(context: Context, graph: Graph, index: int) -> None:
    declared, value = graph.declared_outputs[index], graph.outputs[index]
    result = Value(declared.name)
    node = Node("Cast", [value], [result], {"to": declared.type.tensor_type.elem_type}, context.opset)
    value.declared = value.declared if value.producer is None else None
    graph.nodes.append(node)
    edit.attach(node)
    edit.set_input(graph.sink, index, result)
    context.inference.node(node)


def _redeclare(graph: Graph, index: int) -> None:
    old = graph.declared_outputs[index]
    new = editable(old)
    new.type.CopyFrom(describe(graph.outputs[index]).type)
    stated, found = old.type.tensor_type.shape.dim, new.type.tensor_type.shape.dim
    for before, after in zip(stated, found) if len(stated) == len(found) else ():
        if not after.HasField("dim_value"):
            after.CopyFrom(before)
    graph.declared_outputs[index] = new


@model_rule("stale-value-info", Stage.DECLARATIONS)
def stale_value_info(context: Context) -> Iterator[ModelFinding]:
    """The recorded type or shape of an inner tensor is not what the graph computes, which makes runtimes fail.

    Such records are dropped. onnxfit itself relies on none, except for the outputs of plugins.
    """
    stale = [
        value
        for graph in context.model.graph.graphs()
        for node in graph.nodes
        for value in node.outputs
        if value.declared is not None and not agrees(value.declared, value) and value not in graph.outputs
    ]

    def repair() -> None:
        for value in stale:
            value.declared = None

    if stale:
        message = f"{len(stale)} recorded types or shapes are wrong, first that of '{stale[0].name}'"
        yield ModelFinding(message, repair, stale[0].producer, severity=Severity.WARNING)


@rule("impossible-shapes", CHECKED_OPS, stage=Stage.VALIDITY, rank=5)
def impossible_shapes(node: Node, context: Context) -> Finding | None:
    """The shapes that reach a node cannot work together, often because `--input-shape` does not suit the model."""
    if not has_impossible_shapes(node):
        return None
    if node not in context.model.graph.nodes:  # A branch that is never taken may hold anything.
        return None
    shapes = " and ".join(str(list(value.dims)) for value in node.inputs if value.shape is not None)
    wanted = f" into {node.inputs[1].array.tolist()}" if node.op == "Reshape" else ""
    return Finding(f"it cannot take the shapes {shapes}{wanted}", advice="check the sizes of the model's inputs")
