"""The element types that a release can hold between nodes, and those that ONNX Runtime has kernels for."""

from collections.abc import Container, Iterator
from functools import cache

from onnxfit.analysis.element_types import operand_groups
from onnxfit.graph import dtypes
from onnxfit.graph.node import OUTPUTS, Node
from onnxfit.graph.schema import Schema
from onnxfit.graph.value import Value
from onnxfit.legality.match import Site
from onnxfit.legality.mismatch import Aspect, Mismatch, Severity
from onnxfit.targets.limits import limits
from onnxfit.targets.releases import Target, onnxruntime_types

CONVERTING = frozenset({"Cast", "CastLike", "Constant", "QuantizeLinear", "DequantizeLinear"})


@cache
def flowing_types(target: Target) -> frozenset[int]:
    """What a tensor between two nodes can be. INT8 exists only between a Q and a DQ."""
    known = frozenset(dtypes.BY_NAME.values())
    if not target.is_tensorrt:
        return known
    held = ("yes", "as_int32", "as_float32")
    return frozenset(dtype for dtype in known - {dtypes.INT8} if target.type_support(dtype, "output") in held)


@cache
def _kernel_types(op: str, schema: Schema, param: str) -> frozenset[int]:
    kernel = (onnxruntime_types(op, schema.since) or {}).get(param)
    return schema.allowed[param] & kernel if kernel else schema.allowed[param]


def usable_types(node: Node, position: int, target: Target, shape_tensors: Container[Value] = ()) -> frozenset[int]:
    """What an input can be, for the target and for ONNX Runtime, in which every result is verified."""
    assert node.schema
    usable = _kernel_types(node.op, node.schema, node.schema.input_param(position)) & flowing_types(target)
    return frozenset(dtype for dtype in usable if accepts_type(node, position, dtype, target, shape_tensors))


def accepts_type(node: Node, position: int, dtype: int, target: Target, shape_tensors: Container[Value] = ()) -> bool:
    sites = (Site(node, release, shape_tensors) for release in target.members if release.is_tensorrt)
    return all(site.accepts_type(position, dtype) for site in sites)


def kernel_mismatches(node: Node, target: Target) -> Iterator[Mismatch]:
    if node.op in CONVERTING or node.schema is None:
        return
    # The user's own node is no obstacle for TensorRT; it only cannot be verified.
    is_harmless = node.proto is not None and all(member.is_tensorrt for member in target.members)
    for param, positions in operand_groups(node).items():
        types = [node.inputs[position].dtype for position in positions]
        # Mixed types are only Pow's exponent, which had to match its base before opset 12.
        if len(set(types)) > 1 or types[0] not in _kernel_types(node.op, node.schema, param):
            severity = Severity.NOTE if is_harmless else Severity.ERROR
            yield Mismatch(Aspect.KERNEL, node.op, types[0], positions[0], severity=severity)


def unheld_types(node: Node, release: Target) -> Iterator[Mismatch]:
    flowing, inner = flowing_types(release), limits()["inner-type"]
    if node.op == "Cast":
        yield from _unheld_by_a_cast(node, release)
    for position, value in enumerate(node.inputs if node.op not in CONVERTING else ()):
        only_measured = node.op in ("Shape", "Size") and value.producer is None
        if value.dtype and value.dtype not in flowing and not only_measured:
            yield Mismatch(Aspect.TYPE, found=value.dtype, position=position, limit=inner)
    for value in node.outputs if node.op not in ("Constant", "QuantizeLinear") else ():
        is_bound = node.op == "Cast" and release.type_support(value.dtype, "output") != "no"
        if value.dtype and value.dtype not in flowing and not (is_bound and is_only_an_output(value)):
            yield Mismatch(Aspect.RESULT_TYPE, found=value.dtype, limit=inner)


def _unheld_by_a_cast(node: Node, release: Target) -> Iterator[Mismatch]:
    x, to, inner = node.inputs[0], node.output.dtype, limits()["inner-type"]
    if x.dtype and x.dtype not in flowing_types(release):
        if x.is_literal and release.type_support(x.dtype, "weight") in ("no", "quantized_only"):
            yield Mismatch(Aspect.TYPE, found=x.dtype, limit=limits()["weight-type"])
        elif not x.is_literal and (x.is_constant or x.made_by("Cast")):
            yield Mismatch(Aspect.TYPE, found=x.dtype, limit=inner)
    if release.type_support(dtypes.UINT8, "input") == "cast_only":
        reads = x.dtype == dtypes.UINT8 and x.producer is None and not x.tensor and to not in dtypes.FLOATS
        writes = to == dtypes.UINT8 and x.dtype not in dtypes.FLOATS and is_only_an_output(node.output)
        if reads or writes:
            yield Mismatch(Aspect.TYPE, found=dtypes.UINT8, limit=limits()["byte-binding"])


def is_only_an_output(value: Value) -> bool:
    return bool(value.uses) and all(node.op == OUTPUTS for node, _ in value.uses)
