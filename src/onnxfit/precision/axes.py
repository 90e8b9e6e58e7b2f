"""The lengths that a verdict on a precision rests on."""

from collections.abc import Iterable
from dataclasses import dataclass

from onnxfit.analysis.infer import is_placeholder
from onnxfit.data.samples import Sample
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value


@dataclass(frozen=True)
class JudgedAxis:
    """A dynamic axis of an input, and the lengths that it had in the emulation."""

    input: str
    axis: int
    name: str  # Empty if the model gives it none.
    shortest: int
    longest: int


def judged_axes(graph: Graph, samples: Iterable[Sample]) -> list[JudgedAxis]:
    found, seen = [], [{name: array.shape for name, array in sample.feeds.items()} for sample in samples]
    for value in graph.inputs:
        shapes = [shapes[value.name] for shapes in seen if value.name in shapes]
        for axis, lengths in enumerate(zip(*shapes)):
            if value.shape is None or not isinstance(value.shape[axis], int):
                found.append(JudgedAxis(value.name, axis, _axis_name(value, axis), min(lengths), max(lengths)))
    return found


def _axis_name(value: Value, axis: int) -> str:
    name = value.declared.type.tensor_type.shape.dim[axis].dim_param if value.declared and value.shape else ""
    return "" if is_placeholder(name) else name
