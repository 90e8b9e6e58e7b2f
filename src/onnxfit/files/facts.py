"""What a model's file declares: its inputs, outputs, size and operators."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from onnx import GraphProto, NodeProto, ValueInfoProto

from onnxfit.files.protos import nodes_in
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.graph.node import DEFAULT_DOMAINS


@dataclass(frozen=True)
class Binding:
    """An input or an output. In `shape`, a string is a dynamic axis; None is an unknown rank."""

    name: str
    type: str
    shape: list[int | str] | None

    @property
    def shape_text(self) -> str:
        return "unknown rank" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class FileFacts:
    path: Path | None
    bytes: int
    nodes: int  # In all graphs, not counting Constant.
    opset: int
    sha256: str | None
    side_files: list[Path]
    inputs: list[Binding]
    outputs: list[Binding]


def facts_of(source: Source, sha256: str | None = None) -> FileFacts:
    graph = source.skeleton.graph
    weights = {tensor.name for tensor in graph.initializer}
    on_disk = sum(path.stat().st_size for path in (source.path, *source.data_files) if path)
    return FileFacts(
        path=source.path,
        bytes=on_disk if source.path else source.nbytes,
        nodes=sum(1 for _ in _nodes(graph)),
        opset=max(
            (entry.version for entry in source.skeleton.opset_import if entry.domain in DEFAULT_DOMAINS), default=0
        ),
        sha256=sha256,
        side_files=source.data_files if source.path else [],
        inputs=[_binding(declared) for declared in graph.input if declared.name not in weights],
        outputs=[_binding(declared) for declared in graph.output],
    )


def first_length(source: Source) -> int | None:
    """The first axis of the input with the most axes, which is the batch in most models. None unless it is fixed."""
    shape = max((binding.shape or [] for binding in facts_of(source).inputs), key=len, default=[])
    return shape[0] if shape and isinstance(shape[0], int) else None


def operator_counts(source: Source) -> dict[str, int]:
    nodes = _nodes(source.skeleton.graph)
    counts = Counter(n.op_type if n.domain in DEFAULT_DOMAINS else f"{n.domain}.{n.op_type}" for n in nodes)
    return dict(counts.most_common())


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    return (node for node in nodes_in(graph) if node.op_type != "Constant")


def type_name(dtype: int) -> str:
    return dtypes.to_numpy(dtype).name if dtype in dtypes.NATIVE else dtypes.name_of(dtype).lower()


def _binding(declared: ValueInfoProto) -> Binding:
    kind, stated = declared.type.WhichOneof("value"), declared.type.tensor_type
    if kind != "tensor_type":
        return Binding(declared.name, (kind or "undefined").removesuffix("_type"), None)
    dims = [
        e.dim_value if e.HasField("dim_value") and e.dim_value >= 0 else e.dim_param or "?" for e in stated.shape.dim
    ]
    return Binding(declared.name, type_name(stated.elem_type), dims if stated.HasField("shape") else None)
