"""Turns the graph that the rules leave into one that can be written: outputs, names, constants and versions."""

from collections.abc import Iterable

from onnx import ValueInfoProto, helper

from onnxfit.files.encode import describe
from onnxfit.graph import dtypes, edit
from onnxfit.graph.model import Model
from onnxfit.graph.node import DEFAULT_DOMAINS, Graph, Node
from onnxfit.graph.value import Value

_OLDEST_IR_VERSION = 4  # Before it, every initializer had to be an input too.
_IR_VERSION_OF_OPSET = {opset: ir for _, ir, opset, *_ in reversed(helper.VERSION_TABLE)}


def finalize(model: Model, opset: int) -> None:
    edit.prune(model.graph)
    graphs = list(model.graph.graphs())
    for graph in graphs:
        _give_outputs_their_own_nodes(graph, opset, is_main=graph is model.graph)
    _place_constants(graphs)
    _name_values(graphs)
    name_nodes(model.graph.walk())
    for graph in graphs:
        _declare(graph, is_main=graph is model.graph)
    _set_versions(model, opset)


def agrees(declared: ValueInfoProto, value: Value) -> bool:
    """Whether nothing that is inferred about a value contradicts its declaration."""
    stated = declared.type.tensor_type
    if value.dtype and stated.elem_type not in (dtypes.UNDEFINED, value.dtype):
        return False
    if value.shape is None or not stated.HasField("shape"):
        return True
    return len(stated.shape.dim) == value.rank and not any(
        isinstance(size, int) and entry.HasField("dim_value") and entry.dim_value not in (size, -1)
        for entry, size in zip(stated.shape.dim, value.shape)
    )


def _give_outputs_their_own_nodes(graph: Graph, opset: int, is_main: bool) -> None:
    """An input, a constant, an outer value or another output cannot take an output's name."""
    free = set(graph.nodes)
    claimed: dict[Value, str] = {}
    for index, (value, declared) in enumerate(zip(graph.outputs, graph.declared_outputs)):
        if is_main and claimed.get(value, value.name if value in graph.inputs else None) == declared.name:
            continue
        if value.producer not in free or value in claimed:
            copy = Value(declared.name, generated=True)
            copy.dtype, copy.shape, copy.container = value.dtype, value.shape, value.container
            if value.tensor:
                graph.nodes.append(Node("Constant", [], [copy], {"value": value.tensor}, opset))
            else:
                graph.nodes.append(Node("Identity", [value], [copy], {}, opset))
            edit.attach(graph.nodes[-1])
            edit.set_input(graph.sink, index, copy)
            value = copy
        claimed[value] = declared.name
        if is_main:
            value.name = declared.name


def _place_constants(graphs: list[Graph]) -> None:
    """A constant lives in the one graph that reads it, or else in the main graph."""
    homes: dict[Value, Graph] = {value: graphs[0] for value in graphs[0].inputs if value.tensor}
    for graph in graphs:
        graph.initializers = []
        for node in graph.nodes:
            for value in node.inputs:
                if value.tensor and homes.setdefault(value, graph) is not graph:
                    homes[value] = graphs[0]
    for value, graph in homes.items():
        graph.initializers.append(value)


def _name_values(graphs: list[Graph]) -> None:
    main = graphs[0]
    sparse = [tensor.values.name for graph in graphs for tensor in graph.shell.sparse_initializer]
    bindings = dict.fromkeys([*main.inputs, *main.outputs])
    values = [
        value
        for graph in graphs
        for value in (*graph.inputs, *graph.initializers, *(output for node in graph.nodes for output in node.outputs))
        if value and value not in bindings
    ]
    _make_unique(sorted(values, key=lambda value: value.generated), {*sparse, *(value.name for value in bindings)})


def name_nodes(nodes: Iterable[Node]) -> None:
    """With a dot before the number, since TensorRT 7 numbers a node's layers with an underscore."""
    _make_unique(sorted((node for node in nodes if node.name), key=lambda node: node.proto is None), set(), ".")


def _make_unique(items: Iterable[Value | Node], taken: set[str], separator: str = "_") -> None:
    clashing = []
    for item in items:
        if item.name in taken:
            clashing.append(item)
        taken.add(item.name)
    counts: dict[str, int] = {}
    for item in clashing:
        base = item.name
        while item.name in taken:
            counts[base] = counts.get(base, 0) + 1
            item.name = f"{base}{separator}{counts[base]}"
        taken.add(item.name)


def _declare(graph: Graph, is_main: bool) -> None:
    """Keep the declared types that are known to hold still. For a plugin they are all there is."""
    outputs = set(graph.outputs)
    del graph.shell.value_info[:]
    for node in graph.nodes:
        for value in node.outputs:
            if value.declared is not None and value not in outputs and (node.schema is None or _is_confirmed(value)):
                graph.shell.value_info.add().CopyFrom(value.declared)
                graph.shell.value_info[-1].name = value.name
    if not is_main:
        graph.shell.name = graph.shell.name or "body"
        graph.declared_outputs = [
            declared if agrees(declared, value) and (declared.HasField("type") or not value.dtype) else describe(value)
            for value, declared in zip(graph.outputs, graph.declared_outputs)
        ]
    kept = {value.name for node in graph.nodes for value in (*node.inputs, *node.outputs)}
    for index in reversed(range(len(graph.shell.quantization_annotation))):
        if graph.shell.quantization_annotation[index].tensor_name not in kept:
            del graph.shell.quantization_annotation[index]


def _is_confirmed(value: Value) -> bool:
    assert value.declared is not None
    stated = value.declared.type.tensor_type.shape.dim
    if not value.dtype or value.shape is None or not agrees(value.declared, value):
        return False
    return all(isinstance(size, int) or not entry.HasField("dim_value") for entry, size in zip(stated, value.shape))


def _set_versions(model: Model, opset: int) -> None:
    used = {node.domain for node in model.graph.walk()}
    used |= {entry.domain for function in model.shell.functions for entry in function.opset_import}
    model.set_opset(opset)
    for index in reversed(range(len(model.shell.opset_import))):
        if model.shell.opset_import[index].domain not in (*used, *DEFAULT_DOMAINS):
            del model.shell.opset_import[index]
    needed = [_OLDEST_IR_VERSION, max((ir for known, ir in _IR_VERSION_OF_OPSET.items() if known <= opset), default=0)]
    if any(graph.shell.sparse_initializer for graph in model.graph.graphs()):
        needed.append(6)
    if model.shell.functions:
        needed.append(8)
    model.shell.ir_version = max(needed)
    model.graph.shell.name = model.graph.shell.name or "main"
