"""Which tensors are the inputs and the outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx import ValueInfoProto, helper

from onnxfit.errors import UsageError
from onnxfit.files.encode import describe
from onnxfit.graph import dtypes, edit
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.text import nearest_names


@dataclass(frozen=True)
class Point:
    """A tensor to cut at. None leaves its shape or type to inference."""

    name: str
    shape: list[int | str] | None = None
    dtype: int | None = None


def tensor_named(graph: Graph, name: str) -> Value:
    made = (value for node in graph.nodes for value in node.outputs if value)
    values = {value.name: value for value in (*graph.inputs, *graph.initializers, *made)} | graph.named_outputs
    if name not in values:
        raise UsageError(f"there is no tensor '{name}'; the nearest are {nearest_names(name, list(values))}")
    return values[name]


def output_index(graph: Graph, name: str) -> int:
    """An empty name means the only output."""
    names = [declared.name for declared in graph.declared_outputs]
    if name not in names and (name or len(names) != 1):
        problem = f"there is no output '{name}'" if name else "say which output is meant, as in NAME:float32"
        raise UsageError(f"{problem}; the model has {nearest_names(name, names)}")
    return names.index(name) if name else 0


def choose_outputs(graph: Graph, only: Sequence[Point], added: Sequence[Point], dropped: Sequence[str]) -> None:
    """Needs inferred types, to declare the new outputs with."""
    current = {declared.name: (value, declared) for value, declared in zip(graph.outputs, graph.declared_outputs)}
    for name in dropped:
        output_index(graph, name)
    chosen = {} if only else dict(current)
    for point in (*only, *added):
        value = tensor_named(graph, point.name)
        chosen[point.name] = current.get(point.name) or (value, _declared(value, point, "edit --outputs NAME:TYPE"))
    kept = [entry for name, entry in chosen.items() if name not in dropped]
    if not kept:
        raise UsageError("no output would be left")
    edit.set_outputs(graph, [value for value, _ in kept])
    graph.declared_outputs = [declared for _, declared in kept]


def add_inputs(graph: Graph, points: Sequence[Point]) -> None:
    """What computed each tensor goes, unless something else needs it."""
    for point, value in [(point, tensor_named(graph, point.name)) for point in points]:
        if value in graph.inputs:
            continue
        if value in graph.outputs:
            raise UsageError(f"'{point.name}' cannot be both an input and an output")
        fed = Value(point.name)
        fed.declared = _declared(value, point, "edit --inputs NAME:SHAPE:TYPE")
        if not fed.declared.type.tensor_type.HasField("shape"):
            raise UsageError(f"the rank of '{point.name}' is not known; give it as --inputs NAME:[1,3,8,8]")
        edit.redirect(value, fed)
        graph.inputs.append(fed)


def settle_inputs(
    graph: Graph, used_before: set[Value], named: Sequence[Point], dropped: Sequence[str], is_exclusive: bool
) -> Iterator[str]:
    """Removes the inputs that the cut left unread, and says what differs from the user's list."""
    names = [point.name for point in named]
    edit.prune(graph)
    by_name = {value.name: value for value in graph.inputs}
    for name in dropped:
        if name not in by_name:
            raise UsageError(f"there is no input '{name}'; the model has {nearest_names(name, list(by_name))}")
        if by_name[name].uses:
            raise UsageError(f"the outputs depend on input '{name}'; --set-input NAME=VALUE makes it a constant")
    for name, value in by_name.items():
        if name in names and not value.uses:
            raise UsageError(f"no output depends on '{name}', so it cannot be an input")
        if not value.uses and (value in used_before or name in dropped or is_exclusive):
            graph.inputs.remove(value)
            yield f"input '{name}' is gone"
        elif is_exclusive and name not in names:
            yield f"input '{name}' stays, because the outputs also depend on it"
    if is_exclusive:
        graph.inputs.sort(key=lambda value: names.index(value.name) if value.name in names else len(names))


def _declared(value: Value, point: Point, spelling: str) -> ValueInfoProto:
    if value.container is not None:
        return describe(value)
    if point.dtype and value.dtype and point.dtype != value.dtype:
        types = f"{dtypes.name_of(value.dtype)} and not {dtypes.name_of(point.dtype)}"
        raise UsageError(f"'{point.name}' is {types}; --input-type and --output-type convert")
    if not (point.dtype or value.dtype):
        raise UsageError(f"the type of '{point.name}' is not known; give it as `onnxfit {spelling}`")
    shape = point.shape or (value.shape and [size if isinstance(size, int) else str(size) for size in value.shape])
    named = [
        size if isinstance(size, int) or size.isidentifier() else f"{point.name}_{axis}"
        for axis, size in enumerate(shape or ())
    ]
    return helper.make_tensor_value_info(point.name, point.dtype or value.dtype, None if shape is None else named)
