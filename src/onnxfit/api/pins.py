"""Changes to a model's inputs and outputs that the user asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from onnxfit.api.options import ShapeLike, parse_shape
from onnxfit.errors import UsageError
from onnxfit.files.encode import describe
from onnxfit.graph import dtypes, edit
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.rewrite.context import Context
from onnxfit.runtimes.base import Feeds
from onnxfit.verify.user_inputs import nearest_names


def input_named(graph: Graph, name: str) -> Value:
    by_name = {value.name: value for value in graph.inputs}
    if not name and len(by_name) == 1:
        return graph.inputs[0]
    if name not in by_name:
        problem = f"there is no input '{name}'" if name else "say which input is meant, as in name:1x3x640x640"
        raise UsageError(f"{problem}; the model has {nearest_names(name, list(by_name))}")
    return by_name[name]


def _editable(declared: ValueInfoProto | None) -> ValueInfoProto:
    assert declared is not None
    return ValueInfoProto.FromString(declared.SerializeToString())


def pin_shapes(graph: Graph, shapes: Mapping[str, ShapeLike]) -> None:
    """An axis name that is pinned on one input is pinned on the others too, since it says that they are equal."""
    named: dict[str, int] = {}
    pinned = {input_named(graph, name): parse_shape(shape) for name, shape in shapes.items()}
    for value, dims in pinned.items():
        value.declared = _editable(value.declared)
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
            value.declared = _editable(value.declared)
            for entry in value.declared.type.tensor_type.shape.dim:
                if entry.dim_param in named:
                    entry.dim_value = named[entry.dim_param]


def pin_values(context: Context, values: Mapping[str, Any]) -> Feeds:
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


def choose_outputs(graph: Graph, wanted: Sequence[str], dropped: Sequence[str]) -> None:
    """Needs inferred types, to declare the new outputs with."""
    current = {declared.name: (value, declared) for value, declared in zip(graph.outputs, graph.declared_outputs)}
    inner = {value.name: value for node in graph.nodes for value in node.outputs if value}
    for name in dropped:
        if name not in current:
            raise UsageError(f"there is no output '{name}'; the model has {nearest_names(name, list(current))}")
    for name in wanted:
        if name not in current and name not in inner:
            raise UsageError(f"there is no tensor '{name}'; the nearest are {nearest_names(name, list(inner))}")
    kept = [name for name in dict.fromkeys(wanted or current) if name not in dropped]
    if not kept:
        raise UsageError("no output would be left")
    chosen = [current.get(name) or (inner[name], describe(inner[name])) for name in kept]
    edit.set_outputs(graph, [value for value, _ in chosen])
    graph.declared_outputs = [declared for _, declared in chosen]
    edit.prune(graph)
    graph.inputs = [value for value in graph.inputs if value.uses]


def restate_outputs(graph: Graph) -> None:
    """After the inputs were pinned, the outputs declare the sizes that follow."""
    for index, value in enumerate(graph.outputs):
        declared = graph.declared_outputs[index] = _editable(graph.declared_outputs[index])
        entries = declared.type.tensor_type.shape.dim
        known = value.shape if value.shape is not None and len(value.shape) == len(entries) else ()
        for axis, (entry, size) in enumerate(zip(entries, known)):
            if isinstance(size, int):
                entry.dim_value = size
            elif entry.HasField("dim_value") and "?" not in str(size):
                entry.dim_param = str(size)
            elif entry.dim_param == f"{declared.name}_{axis}" and str(size).isidentifier():
                entry.dim_param = str(size)  # The input's name for the axis says more.
