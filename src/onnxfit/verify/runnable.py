"""Tells a result that can never run from one that no generated input suits."""

from pathlib import Path

import numpy as np

from onnxfit.files.encode import describe
from onnxfit.files.read import Source
from onnxfit.graph import dtypes, edit
from onnxfit.graph.model import Model
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.limits import MOST_SEARCH_BYTES
from onnxfit.ops.elementwise import BROADCASTING
from onnxfit.runtimes.base import Feeds, MissingKernel, RunFailure
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.runtimes.reference import ReferenceRunner
from onnxfit.targets.releases import onnxruntime
from onnxfit.verify import stand_ins
from onnxfit.verify.memory import peak_bytes
from onnxfit.verify.scratch import ScratchModels

# Whether these succeed depends on the values of float operands, or of the first one.
_STEERED = frozenset(
    {
        *("BlackmanWindow", "ConstantOfShape", "Dropout", "HammingWindow", "HannWindow", "MaxRoiPool"),
        *("MelWeightMatrix", "NonMaxSuppression", "OneHot", "Range"),
    }
)
_TAKING_ANY_VALUES = frozenset({*BROADCASTING.split(), "Concat", "Einsum", "MatMul"}) - {"Div", "Mod"}


def why_it_never_runs(scratch: ScratchModels, result: Source, for_onnxruntime: bool) -> str | None:
    """None if some input may run. Only for the target `onnxruntime` is that runtime's word the last."""
    model = scratch.runnable(result)
    is_beyond_the_runtime = model.opset > onnxruntime().opset or stand_ins.has_nested_plugins(model)
    if not model.graph.outputs or is_beyond_the_runtime:
        return None
    path = scratch.file_of(result)
    try:
        OrtRunner(path)
    except RunFailure as failure:
        if for_onnxruntime or not isinstance(failure, MissingKernel):
            return f"the result does not load in ONNX Runtime: {failure}"
    settled = [index for index, node in enumerate(model.graph.nodes) if _is_settled(node)]
    return _first_fault(scratch, result, settled, for_onnxruntime)


def _is_settled(node: Node) -> bool:
    """Whether the node succeeds on all of the model's inputs, or on none."""

    def steers(position: int, value: Value) -> bool:
        if node.op in _STEERED or (position and node.op in ("Resize", "Upsample")):
            return True
        return bool(position) and value.dtype not in dtypes.FLOATS and node.op not in _TAKING_ANY_VALUES

    if node.schema is None or node.domain or node.subgraphs or not any(node.inputs):
        return False
    return all(value.dtype in dtypes.NATIVE for value in node.outputs if value) and all(
        value.is_static and value.dtype in dtypes.NATIVE and (value.is_constant or not steers(position, value))
        for position, value in enumerate(node.inputs)
        if value
    )


def _first_fault(scratch: ScratchModels, result: Source, chosen: list[int], for_onnxruntime: bool) -> str | None:
    """Runs these nodes on their own, and narrows a failure down to one of them by halving."""
    if not chosen:
        return None
    model = scratch.runnable(result)
    node = model.graph.nodes[chosen[0]]
    title = f"{node.op_type} '{node.name or node.output.name}'"
    sources = _isolate(model, chosen)
    if peak_bytes(model.graph, {}) > MOST_SEARCH_BYTES:
        return None
    try:
        feeds: Feeds = {name: _any_data(value) for name, value in sources.items()}
    except Unknown:
        return None
    path = scratch.write(model)
    try:
        OrtRunner(path).run(feeds)
        return None
    except RunFailure as failure:
        if len(chosen) > 1:
            halves = chosen[: len(chosen) // 2], chosen[len(chosen) // 2 :]
            return next(filter(None, (_first_fault(scratch, result, half, for_onnxruntime) for half in halves)), None)
        if not for_onnxruntime and (isinstance(failure, MissingKernel) or _runs_by_the_standard(path, feeds)):
            return None
        return f"the result can run on no input, because {title} always fails: {failure}"
    finally:
        scratch.discard(path)


def _isolate(model: Model, chosen: list[int]) -> dict[str, Value]:
    """Leaves only these nodes. Returns the tensors that the new inputs stand for."""
    graph = model.graph
    nodes = dict.fromkeys(graph.nodes[index] for index in chosen)
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value)
    ends = [value for node in nodes for value in node.outputs if value and value not in read]
    cut = [value for value in read if value.producer not in nodes and not value.is_literal]
    sources = {f"source {index}": value for index, value in enumerate(cut)}
    graph.inputs = []
    for name, value in sources.items():
        stand_in = Value(name)
        stand_in.dtype, stand_in.shape, stand_in.declared = value.dtype, value.shape, describe(value, name)
        edit.redirect(value, stand_in)
        graph.inputs.append(stand_in)
    stand_ins.expose(graph, [(f"end {index}", value) for index, value in enumerate(ends)])
    return sources


def _any_data(value: Value) -> dtypes.Array:
    return value.array if value.is_constant else np.ones(value.sizes, dtypes.to_numpy(value.dtype))


def _runs_by_the_standard(path: Path, feeds: Feeds) -> bool:
    try:
        ReferenceRunner(path).run(feeds)
    except RunFailure:
        return False
    return True
