"""Triton's model repository. It takes any model as it is, or a detector with NMS inside."""

import re
import shlex

from onnx import GraphProto, ValueInfoProto

from onnxfit.consumers.consumer import MODEL_FILE, Content, Request, Wrapped
from onnxfit.consumers.tensorrt import TensorRT
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.targets.releases import Target

_MOST_BATCHED = 8
_TYPE_NAMES = {dtypes.FLOAT: "FP32", dtypes.FLOAT16: "FP16", dtypes.DOUBLE: "FP64", dtypes.BFLOAT16: "BF16"}


class Triton(TensorRT):
    """Keeps its input, and its outputs unless `--nms` is given. The folder is a repository with `config.pbtxt`."""

    name = "triton"
    why_no_bundle = "a Triton repository cannot hold a bundle; run `onnxfit bundle` on its model.onnx"

    def wrap(self, request: Request) -> Wrapped:
        return super().wrap(request) if request.options.nms_method else Wrapped(source=request.source)

    def model_path(self, request: Request) -> str:
        return f"{_model_name(request)}/1/{MODEL_FILE}"

    def files(self, request: Request, wrapped: Wrapped) -> dict[str, Content]:
        name = _model_name(request)
        files = super().files(request, wrapped) if wrapped.labels else {}
        files["config.pbtxt"] = lambda fitted: _config(name, fitted.skeleton.graph, request.target)
        return {f"{name}/{file}": content for file, content in files.items()}

    def commands(self, request: Request, fitted: Source) -> list[str]:
        serve = "tritonserver --model-repository=."
        if not request.target.is_tensorrt:
            return [serve]
        files = f"--onnx={self.model_path(request)} --saveEngine={_model_name(request)}/1/model.plan"
        return [f"trtexec {files}{_profile_flags(fitted.skeleton.graph)}", serve]


def _model_name(request: Request) -> str:
    path = request.source.path
    return re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem if path else "").strip("_") or "model"


def _config(name: str, graph: GraphProto, target: Target) -> bytes:
    batches = _batches(graph)
    lines = [
        f"name: {_quoted(name)}",
        f'platform: "{"tensorrt_plan" if target.is_tensorrt else "onnxruntime_onnx"}"',
        f"max_batch_size: {_MOST_BATCHED if batches else 0}",
    ]
    for role, bindings in (("input", graph.input), ("output", graph.output)):
        lines += [f"{role} {{ {_binding(declared, role, batches, target)} }}" for declared in bindings]
    return "".join(f"{line}\n" for line in lines).encode()


def _profile_flags(graph: GraphProto) -> str:
    """For trtexec. Lengths other than the batch are the user's to fill in."""

    def shapes(batch: int) -> str:
        dims = {x.name: [entry.dim_value or "SIZE" for entry in x.type.tensor_type.shape.dim] for x in graph.input}
        dims = {
            name: [batch, *sizes[1:]] if _batches(graph) else sizes for name, sizes in dims.items() if "SIZE" in sizes
        }
        return ",".join(f"{name}:{'x'.join(map(str, sizes))}" for name, sizes in dims.items())

    steps = {"min": 1, "opt": _MOST_BATCHED, "max": _MOST_BATCHED}
    return "".join(
        f" {shlex.quote(f'--{kind}Shapes={shapes(batch)}')}" for kind, batch in steps.items() if shapes(batch)
    )


def _batches(graph: GraphProto) -> bool:
    """Triton batches requests only if every binding starts with the same dynamic axis."""
    firsts = {
        "".join(entry.dim_param for entry in x.type.tensor_type.shape.dim[:1]) for x in (*graph.input, *graph.output)
    }
    return len(firsts) == 1 and "" not in firsts


def _binding(declared: ValueInfoProto, role: str, batches: bool, target: Target) -> str:
    stated = declared.type.tensor_type
    if not stated.elem_type or not stated.HasField("shape"):
        raise UsageError(f"Triton needs the type and rank of {role} '{declared.name}', which are not known")
    narrowed = {"as_int32": dtypes.INT32, "as_float32": dtypes.FLOAT}.get(target.type_support(stated.elem_type, role))
    dtype = narrowed or stated.elem_type
    dims = [entry.dim_value or -1 for entry in stated.shape.dim[1 if batches else 0 :]]
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
    return f"name: {_quoted(declared.name)} data_type: TYPE_{_TYPE_NAMES.get(dtype, dtypes.name_of(dtype))} {shape}"


def _quoted(text: str) -> str:
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in text.encode()) + '"'
