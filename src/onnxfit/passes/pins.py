"""What the user fixes before a model is fitted: the shapes and values of its inputs, and which outputs it keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxfit.arguments import ShapeLike, parse_shape
from onnxfit.errors import UsageError
from onnxfit.files.encode import editable
from onnxfit.graph import dim, dtypes, edit
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.passes.cuts import Point, choose_outputs
from onnxfit.passes.job import Job
from onnxfit.rewrite.context import Context
from onnxfit.text import nearest_names


@dataclass(frozen=True, kw_only=True)
class Pins:
    shapes: Mapping[str, ShapeLike] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    drop_outputs: Sequence[str] = ()


def pin(job: Job, pins: Pins) -> None:
    graph = job.model.graph
    edit.prune(graph)
    pin_shapes(graph, pins.shapes)
    job.context.pinned = pin_values(job.context, pins.values)
    job.has_pinned_inputs = bool(pins.shapes or pins.values)
    job.has_chosen_outputs = bool(pins.outputs or pins.drop_outputs)
    job.infer()
    if job.has_chosen_outputs:
        choose_outputs(graph, [Point(name) for name in pins.outputs], [], pins.drop_outputs)
        edit.prune(graph)
        graph.inputs = [value for value in graph.inputs if value.uses]


def input_named(graph: Graph, name: str) -> Value:
    by_name = {value.name: value for value in graph.inputs}
    if not name and len(by_name) == 1:
        return graph.inputs[0]
    if name not in by_name:
        problem = f"there is no input '{name}'" if name else "say which input is meant, as in name:1x3x640x640"
        raise UsageError(f"{problem}; the model has {nearest_names(name, list(by_name))}")
    return by_name[name]


def pin_shapes(graph: Graph, shapes: Mapping[str, ShapeLike]) -> None:
    """An axis name that is pinned on one input is pinned on the others too, since it says that they are equal."""
    named: dict[str, int] = {}
    pinned = {input_named(graph, name): parse_shape(shape) for name, shape in shapes.items()}
    for value, dims in pinned.items():
        value.declared = editable(value.declared)
        stated = value.declared.type.tensor_type
        if stated.HasField("shape") and len(stated.shape.dim) != len(dims):
            raise UsageError(
                f"input '{value.name}' has {len(stated.shape.dim)} axes, and --input-shape gives {len(dims)}"
            )
        stated.shape.SetInParent()
        for axis, size in enumerate(dims):
            entry = stated.shape.dim[axis] if axis < len(stated.shape.dim) else stated.shape.dim.add()
            if isinstance(size, int):
                if entry.dim_param.isidentifier():
                    named[entry.dim_param] = size
                entry.dim_value = size
            elif size or not entry.dim_param:
                entry.dim_param = size or f"{value.name}_{axis}"
    for value in graph.inputs:
        if value not in pinned:
            value.declared = editable(value.declared)
            for entry in value.declared.type.tensor_type.shape.dim:
                if entry.dim_param in named:
                    entry.dim_value = named[entry.dim_param]


def pin_values(context: Context, values: Mapping[str, Any]) -> dict[str, Array]:
    """Inputs become constants, and leave the list of inputs."""
    graph, feeds = context.model.graph, {}
    for name, given in values.items():
        value = input_named(graph, name)
        assert value.declared is not None
        stated = value.declared.type.tensor_type
        feeds[value.name] = _array(
            value.name, given, stated.elem_type, [entry.dim_value or -1 for entry in stated.shape.dim]
        )
        edit.redirect(value, context.constant(feeds[value.name], value.name))
        graph.inputs.remove(value)
    return feeds


def restate_outputs(graph: Graph, only_proved: bool = False) -> None:
    """After an input's shape changed, the outputs declare the sizes that follow. The graph has to be inferred.

    With `only_proved`, a fixed length that inference cannot confirm becomes dynamic.
    """
    for index, value in enumerate(graph.outputs):
        declared = graph.declared_outputs[index] = editable(graph.declared_outputs[index])
        entries = declared.type.tensor_type.shape.dim
        is_inferred = value.shape is not None and value.rank == len(entries)
        sizes = value.dims if is_inferred else [dim.unnamed(axis) for axis in range(len(entries))]
        for axis, (entry, size) in enumerate(zip(entries, sizes)):
            stand_in, is_fixed = f"{declared.name}_{axis}", entry.HasField("dim_value")
            if isinstance(size, int):
                entry.dim_value = size
            elif str(size).isidentifier() and (is_fixed or entry.dim_param == stand_in):
                entry.dim_param = str(size)
            elif is_fixed and (only_proved or not dim.has_unnamed(size)):
                entry.dim_param = stand_in if only_proved else str(size)


def _array(name: str, given: Any, dtype: int, shape: list[int]) -> Any:
    try:
        if isinstance(given, str):
            words = given.lower().strip("[]() ").replace("true", "1").replace("false", "0").split(",")
            given = [int(word) if word.strip().lstrip("-").isdigit() else float(word) for word in words]
        exact = np.asarray(given)
        array = exact.astype(dtypes.to_numpy(dtype))
        if dtype in dtypes.FLOATS or (array == exact).all():
            return (
                array
                if array.ndim == len(shape) and -1 in shape
                else array.reshape([1 if array.size == 1 else size for size in shape] if -1 in shape else shape)
            )
    except (ValueError, KeyError, OverflowError):
        pass
    raise UsageError(f"{given} does not suit input '{name}', which is {dtypes.name_of(dtype)} of shape {shape}")
