"""`inspect`: what a model takes, gives and holds."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from onnx import GraphProto, NodeProto, ValueInfoProto

from onnxfit.api.engines import engine_path
from onnxfit.api.results import Binding, FileFacts, InspectResult
from onnxfit.api.vision import ImageModel
from onnxfit.deploy.record import read_record, record_path
from onnxfit.detectors.layout import FAMILIES, Layout
from onnxfit.detectors.recognise import recognise
from onnxfit.errors import ModelFileError, OnnxfitError
from onnxfit.files.protos import nodes_in, tensors_in
from onnxfit.files.read import ModelLike, Source, open_model
from onnxfit.files.texts import metadata_of
from onnxfit.graph import dtypes
from onnxfit.graph.node import DEFAULT_DOMAINS
from onnxfit.graph.value import Unknown
from onnxfit.runtimes.tensorrt import title_of


def inspect(model: ModelLike) -> InspectResult:
    """Describe a model as its file declares it. It need not be valid, and its weights are not read.

    An engine is described from the record that `build` wrote beside it.
    """
    if engine := engine_path(model):
        return _inspect_engine(engine)
    source = open_model(model)
    proto, facts = source.skeleton, facts_of(source)
    parameters: Counter[str] = Counter()
    for tensor in tensors_in(proto):
        parameters[_type_name(tensor.data_type)] += math.prod(tensor.dims)
    return InspectResult(
        path=source.path,
        inputs=facts.inputs,
        outputs=facts.outputs,
        opsets={entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
        ir_version=proto.ir_version,
        producer=f"{proto.producer_name} {proto.producer_version}".strip(),
        bytes=facts.bytes,
        side_files=facts.side_files,
        nodes=facts.nodes,
        operators=operator_counts(source),
        parameters=dict(parameters.most_common()),
        functions=[function.name for function in proto.functions],
        metadata=metadata_of(proto),
        detector=str(layout) if (layout := detector_layout(source)) else None,
    )


def operator_counts(source: Source) -> dict[str, int]:
    nodes = _nodes(source.skeleton.graph)
    counts = Counter(n.op_type if n.domain in DEFAULT_DOMAINS else f"{n.domain}.{n.op_type}" for n in nodes)
    return dict(counts.most_common())


def _inspect_engine(path: Path) -> InspectResult:
    record = read_record(path)
    if record is None:
        raise ModelFileError(
            f"{path} is a TensorRT engine with no {record_path(path).name} beside it, which `onnxfit build` writes; "
            "inspect the .onnx file that it was built from"
        )
    inputs, outputs = ([Binding(**entry) for entry in side] for side in (record.inputs, record.outputs))
    producer, size = title_of(record.library, record.library_version), path.stat().st_size
    family = FAMILIES[record.detector].title if record.detector in FAMILIES else None
    return InspectResult(
        path, inputs, outputs, {}, 0, producer, size, [], 0, {}, {}, [], record.metadata, family, record
    )


def detector_layout(source: Source) -> Layout | None:
    facts = facts_of(source)
    if not any(len(x.shape or ()) == 4 for x in facts.inputs) or {len(x.shape or ()) for x in facts.outputs} <= {1, 4}:
        return None
    try:
        model = ImageModel(source, (640, 640))
        return recognise(model.graph, model.size, model.metadata)
    except (OnnxfitError, Unknown):
        return None


def facts_of(source: Source, sha256: str | None = None) -> FileFacts:
    graph = source.skeleton.graph
    weights = {tensor.name for tensor in graph.initializer}
    on_disk = sum(path.stat().st_size for path in (source.path, *source.side_files) if path)
    return FileFacts(
        path=source.path,
        bytes=on_disk if source.path else source.nbytes,
        nodes=sum(1 for _ in _nodes(graph)),
        opset=max(
            (entry.version for entry in source.skeleton.opset_import if entry.domain in DEFAULT_DOMAINS), default=0
        ),
        sha256=sha256,
        side_files=source.side_files if source.path else [],
        inputs=[_binding(declared) for declared in graph.input if declared.name not in weights],
        outputs=[_binding(declared) for declared in graph.output],
    )


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    return (node for node in nodes_in(graph) if node.op_type != "Constant")


def _type_name(dtype: int) -> str:
    return dtypes.to_numpy(dtype).name if dtype in dtypes.NATIVE else dtypes.name_of(dtype).lower()


def _binding(declared: ValueInfoProto) -> Binding:
    kind, stated = declared.type.WhichOneof("value"), declared.type.tensor_type
    if kind != "tensor_type":
        return Binding(declared.name, (kind or "undefined").removesuffix("_type"), None)
    dims = [
        e.dim_value if e.HasField("dim_value") and e.dim_value >= 0 else e.dim_param or "?" for e in stated.shape.dim
    ]
    return Binding(declared.name, _type_name(stated.elem_type), dims if stated.HasField("shape") else None)
