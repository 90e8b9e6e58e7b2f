"""Outputs and names, as the engine will have them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np
from onnx import TensorShapeProto

from onnxfit.analysis.precisions import can_be_listed, float32_nodes
from onnxfit.analysis.roles import is_weight
from onnxfit.files.encode import editable
from onnxfit.graph import edit
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.legality.element_types import flowing_types
from onnxfit.legality.predicates.control_flow import ends_with_its_results_in_order
from onnxfit.legality.predicates.model import is_beyond_32_bits, is_empty_constant, is_misread_bool
from onnxfit.legality.predicates.quantisation import QUANTISING
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.finalize import name_nodes
from onnxfit.rewrite.rule import ModelFinding, Severity, Stage, model_rule
from onnxfit.targets.limits import Limit

# TensorRT 7 gives these several layers, and numbers them `name`, `name_1` and so on.
_SEVERAL_LAYERS = frozenset(["GRU", "LSTM", "RNN", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "Split"])
_ONE_FOR_EACH_PAIR = frozenset({"Max", "Mean", "Min", "Sum"})
_NUMBERED = re.compile(r"(.*)_\d+", re.DOTALL)
_BRANCH_LIMITS = "branch-layers branch-names branch-results"


def _copy_output(context: Context, graph: Graph, index: int, name: str = "") -> None:
    source = graph.outputs[index]
    copy = Node("Identity", [source], [Value(name or f"{source.name}/Identity", generated=True)], {}, context.opset)
    copy.name = name
    _end_with(context, graph, index, copy)


def _end_with(context: Context, graph: Graph, index: int, node: Node) -> None:
    edit.attach(node)
    context.inference.node(node)
    graph.nodes.append(node)
    edit.set_input(graph.sink, index, node.output)


def _cast_from_floats(context: Context, index: int) -> None:
    graph = context.model.graph
    old = graph.outputs[index]
    floats = context.constant(old.array.astype(np.float32), old.name)
    _end_with(
        context,
        graph,
        index,
        Node("Cast", [floats], [Value(old.name, generated=True)], {"to": old.dtype}, context.opset),
    )


def _limit_on_output(context: Context, value: Value, is_bound: bool) -> Limit | None:
    """Behind an Identity, a constant that is misread is spelled like any other."""
    limit = context.limit("constant-output")
    if limit and is_bound and any(is_weight(value, release) for release in context.target.members):
        return limit
    if is_empty_constant(value):
        return context.limit("empty-constant")
    return context.limit("bool-constant") if is_misread_bool(value) else None


@model_rule("constant-output", Stage.SPELL)
def constant_output(context: Context) -> Iterator[ModelFinding]:
    """An old parser cannot mark a constant as an output, so an Identity stands between them.

    Up to TensorRT 8.6, an output that is a constant beyond 32 bits is refused.
    """
    main = context.model.graph
    for index, (name, value) in enumerate(main.named_outputs.items()):
        if value.is_literal and value.dtype not in flowing_types(context.target):
            repair = partial(_cast_from_floats, context, index)
            yield ModelFinding(
                f"the output '{name}' is a constant of a narrow type", repair, limit=context.limit("weight-type")
            )
    for graph in main.graphs():
        for index, value in enumerate(graph.outputs):
            if is_beyond_32_bits(value) and (limit := context.limit("int64-clamp")):
                message = f"the output '{graph.declared_outputs[index].name}': {limit.summary}"
                yield ModelFinding(message, limit=limit, advice=limit.advice)
            if limit := _limit_on_output(context, value, graph is main):
                message = f"the output '{graph.declared_outputs[index].name}' is a constant"
                yield ModelFinding(message, partial(_copy_output, context, graph, index), limit=limit)


@model_rule("input-as-output", Stage.SPELL)
def input_as_output(context: Context) -> Iterator[ModelFinding]:
    """An engine cannot have an input and an output of one name, so the parser renames the input."""
    graph, limit = context.model.graph, context.limit("input-as-output")
    inputs = {value.name for value in graph.inputs if not value.tensor}
    for name in graph.named_outputs:
        if limit and name in inputs:
            yield ModelFinding(f"'{name}': {limit.summary}", limit=limit, advice=limit.advice)


@model_rule("unnamed-axis", Stage.SPELL)
def unnamed_axis(context: Context) -> Iterator[ModelFinding]:
    """Up to TensorRT 8.0, an input's axis is dynamic only if it has a name or the length -1. It gets a name."""
    graph = context.model.graph
    for value in graph.inputs:
        for axis, entry in enumerate(_axes(value)):
            if entry.HasField("dim_value") or entry.dim_param:
                continue
            limit = context.limit("unnamed-axis") or (entry.HasField("dim_param") and context.limit("blank-axis-name"))
            if limit:
                message = f"axis {axis} of '{value.name}': {limit.summary}"
                yield ModelFinding(message, partial(_name_axis, graph, value, axis), limit=limit)


def _axes(value: Value) -> Sequence[TensorShapeProto.Dimension]:
    return value.declared.type.tensor_type.shape.dim if value.declared else ()


def _name_axis(graph: Graph, value: Value, axis: int) -> None:
    taken = {entry.dim_param for other in graph.inputs for entry in _axes(other)}
    candidates = (f"{value.name}_{axis}{'_' * n}" for n in count())
    value.declared = editable(value.declared)
    _axes(value)[axis].dim_param = next(name for name in candidates if name not in taken)


@model_rule("branch-results", Stage.SPELL, rank=1, cures=_BRANCH_LIMITS)
def branch_results(context: Context) -> Iterator[ModelFinding]:
    """TensorRT 8 finds a branch's results by the names and the order of its layers, and not by its outputs.

    Each branch ends with one Identity for each result, in order, under names that begin no other name.
    """
    is_needed = any(map(context.limit, _BRANCH_LIMITS.split()))
    for node in context.model.graph.walk() if is_needed else ():
        results = [value for branch in node.subgraphs for value in branch.outputs]
        if node.op == "If" and not (
            all(x.made_by("Identity") for x in results) and ends_with_its_results_in_order(node)
        ):
            yield ModelFinding("its results are not in order", partial(_end_branches, context, node), node)


def _end_branches(context: Context, node: Node) -> None:
    taken = [name for other in context.model.graph.walk() for name in (other.name, *(x.name for x in other.outputs))]
    candidates = (f"result/{n}/" for n in count())
    free = (name for name in candidates if not any(other.startswith(name) for other in taken))
    for branch in node.subgraphs:
        for index in range(len(branch.outputs)):
            _copy_output(context, branch, index, next(free))


@model_rule("names-with-nul", Stage.SPELL, rank=-1)
def names_with_nul(context: Context) -> Iterator[ModelFinding]:
    """TensorRT reads a name only up to a NUL character, so two can clash. Inner names get an underscore instead."""
    graph, limit = context.model.graph, context.limit("name-with-nul")
    bound = [*(value.name for value in graph.inputs), *graph.named_outputs]
    for name in bound if limit else ():
        if "\0" in name:
            advice = "give it another name with onnxfit.edit(rename=...)"
            yield ModelFinding(f"{name!r} would be bound under a shorter name", limit=limit, advice=advice)
    for node in graph.walk() if limit else ():
        named: list[Node | Value] = [node, *node.inputs, *node.outputs]
        for item in named:
            if "\0" in item.name and (item is node or item.name not in bound):
                repair = partial(setattr, item, "name", item.name.replace("\0", "_"))
                yield ModelFinding(f"the name {item.name!r} holds a NUL character", repair, node, limit)


@model_rule("layer-names", Stage.SPELL, rank=2)
def layer_names(context: Context) -> Iterator[ModelFinding]:
    """TensorRT 7 names the layers of node `a` as `a`, `a_1` and so on, which the builder refuses beside a node `a_1`.

    The node with several layers is renamed.
    """
    limit, nodes = context.limit("layer-name"), list(context.model.graph.walk())
    severity = Severity.ERROR if limit else Severity.NOTE
    names = Counter(node.name for node in nodes if node.name)
    if any(number > 1 for number in names.values()):
        yield ModelFinding("nodes share a name", partial(name_nodes, nodes), severity=Severity.NOTE)
    for op in QUANTISING if limit else ():
        for node in [node for node in nodes if node.op == op and not node.name][1:]:
            yield ModelFinding(
                f"two {op} nodes without a name give layers of one name", partial(_rename, node, names), node, limit
            )
    matrices = {node: node.inputs[1] for node in nodes if node.op == "Gemm" and node.inputs[1].is_literal}
    names.update(weights.name for weights in matrices.values())
    numbered = {match[1] for name in names if (match := _NUMBERED.fullmatch(name))}
    # Weights that share a name are numbered when the file is written.
    namesakes = Counter(weights.name for weights in set(matrices.values()))
    numbered.update(name for name, number in namesakes.items() if 1 < number < names[name])
    for node in nodes:
        weights = matrices.get(node)
        if weights and weights.name in numbered and names[weights.name] > 1:
            yield ModelFinding(_clash(weights.name), partial(_rename, weights, names), node, limit, severity)
        several = node.op in _SEVERAL_LAYERS or (node.op in _ONE_FOR_EACH_PAIR and len(node.inputs) > 2)
        if node.name in numbered and (several or names[node.name] > 1):
            yield ModelFinding(_clash(node.name), partial(_rename, node, names), node, limit, severity)


@model_rule("quantiser-names", Stage.SPELL, rank=3)
def quantiser_names(context: Context) -> Iterator[ModelFinding]:
    """TensorRT 8 keeps layer names apart, except those of Q/DQ nodes. One named `a_1` beside a node `a` is renamed."""
    limit = context.limit("quantiser-name")
    nodes = list(context.model.graph.walk()) if limit else []
    names = {node: node.name or node.outputs[0].name for node in nodes if node.outputs}
    others, taken = {name for node, name in names.items() if node.op not in QUANTISING}, Counter(names.values())
    for node, name in names.items():
        match = _NUMBERED.fullmatch(name)
        if node.op in QUANTISING and match and match[1] in others:
            yield ModelFinding(_clash(match[1]), partial(_rename, node, taken), node, limit)


@model_rule("float32-names", Stage.SPELL, rank=1)
def float32_names(context: Context) -> Iterator[ModelFinding]:
    """Before TensorRT 10, a half model's float32 nodes stay so only if the build command lists them by name.

    A node gets a name if it has none, or one with a comma, a quote or a star.
    """
    if not any(release.version and release.version < (10, 0) for release in context.target.members):
        return
    graph = context.model.graph
    if unlisted := [node for node in float32_nodes(graph) if not can_be_listed(node.name)]:
        repair = partial(_name_by_operator, unlisted, Counter(node.name for node in graph.walk()))
        yield ModelFinding("float32 nodes have no names that trtexec can list", repair, severity=Severity.NOTE)


def _name_by_operator(nodes: list[Node], taken: Counter[str]) -> None:
    numbers = count(1)
    for node in nodes:
        node.name = next(name for name in (f"float32/{node.op_type}.{n}" for n in numbers) if name not in taken)


def _clash(name: str) -> str:
    return f"a layer named after '{name}' would take another node's name"


def _rename(item: Node | Value, taken: Counter[str]) -> None:
    candidates = (f"{item.name or 'node'}.{n}" for n in count(1))
    item.name = next(name for name in candidates if not any(other.startswith(name) for other in taken))
    taken[item.name] += 1
