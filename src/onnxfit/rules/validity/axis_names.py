"""Two different axes under one name."""

from collections.abc import Iterator
from functools import partial

from onnx import ValueInfoProto

from onnxfit.analysis.infer import is_placeholder
from onnxfit.files.encode import editable
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ModelFinding, Severity, Stage, model_rule


@model_rule("shared-axis-name", Stage.VALIDITY)
def shared_axis_name(context: Context) -> Iterator[ModelFinding]:
    """TensorRT takes axes of one name to be equal, so a height and a width that are both `?` must be square.

    An axis is renamed where the name is a mere placeholder, or where `--inputs` show two sizes for it.
    """
    graph = context.model.graph
    first: dict[str, list[int]] = {}
    for value in graph.inputs:
        for axis, entry in enumerate(value.declared.type.tensor_type.shape.dim if value.declared else ()):
            name, sizes = entry.dim_param, [shapes[value.name][axis] for shapes in context.seen_shapes]
            differs = first.get(name, sizes) != sizes
            if name in first and (is_placeholder(name) or differs):
                yield ModelFinding(
                    f"axis {axis} of '{value.name}' shares the name '{name}' with a different axis",
                    partial(_rename, graph, value, axis, name),
                    severity=Severity.ERROR if differs else Severity.WARNING,
                )
            elif name:
                first.setdefault(name, sizes)


def _rename(graph: Graph, value: Value, axis: int, name: str) -> None:
    value.declared = editable(value.declared)
    value.declared.type.tensor_type.shape.dim[axis].dim_param = f"{value.name}_{axis}"
    # Elsewhere the name could now mean either axis.
    graph.declared_outputs = [_without_name(declared, name) for declared in graph.declared_outputs]
    for node in graph.walk():
        for output in node.outputs:
            output.declared = output.declared and _without_name(output.declared, name)


def _without_name(declared: ValueInfoProto, name: str) -> ValueInfoProto:
    copy = editable(declared)
    for entry in copy.type.tensor_type.shape.dim:
        if entry.dim_param == name:
            entry.ClearField("dim_param")
    return copy
