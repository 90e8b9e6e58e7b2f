"""Element types that an operator, or a whole release, does not take."""

from functools import cache

from onnxfit.analysis.element_types import operand_groups
from onnxfit.analysis.ranges import SELECTING, is_whole, is_within
from onnxfit.graph import dtypes
from onnxfit.graph.node import OUTPUTS, Node
from onnxfit.graph.schema import Schema
from onnxfit.graph.value import Value
from onnxfit.ops.generate import fill_value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, Finding, Refusal, Results, Severity, rule
from onnxfit.rules.carriers import carried, first_carrier, narrowed
from onnxfit.targets.limits import Limit, limits_of
from onnxfit.targets.releases import Target, onnxruntime_types

_TYPE_CHANGING = frozenset({"Cast", "CastLike", "Constant", "QuantizeLinear", "DequantizeLinear"})
_SHAPE_ONLY = frozenset({"Shape", "Size"})


def flows(dtype: int, target: Target) -> bool:
    """Whether a tensor between two nodes can have this type."""
    if dtype == dtypes.INT8 and target.is_tensorrt:
        return False  # Only between a Q and a DQ.
    return target.type_support(dtype, "output") in ("yes", "as_int32", "as_float32")


@cache
def _objections(target: Target, op: str, schema: Schema, param: str) -> dict[int, Limit | None]:
    """The types that will not do for a type parameter, each with the limit of the target that says so, if any."""
    limits = limits_of(target)
    # Every result has to run in ONNX Runtime, or it could not be verified.
    kernel = (onnxruntime_types(op, schema.since) or {}).get(param)
    objections: dict[int, Limit | None] = {
        dtype: None
        for dtype in dtypes.BY_NAME.values()
        if dtype not in schema.allowed[param] or (kernel and dtype not in kernel)
    }
    if target.is_tensorrt:
        objections |= {dtype: limits["inner-type"] for dtype in dtypes.BY_NAME.values() if not flows(dtype, target)}
    for limit in limits.values():
        if op in limit.ops and (param == schema.input_param(1 if op == "Where" else 0) or op == "Pow"):
            objections |= dict.fromkeys(limit.types, limit)
    return objections


@rule("operand-type", ANY, Effect.ROUNDING, rank=6)
def operand_type(node: Node, context: Context) -> Finding | None:
    """An operator is given a type that the target, the opset or ONNX Runtime's kernel does not take.

    It computes in a wider type and the result is cast back: BOOL and small integers in INT32 or FLOAT, and
    integers in FLOAT, which is exact up to 2**24.
    """
    if node.op in _TYPE_CHANGING or node.schema is None or not context.accepts(node) or context.is_plugin(node):
        return None
    target = context.target
    for param, positions in operand_groups(node).items():
        types = [node.inputs[position].dtype for position in positions]
        objections = _objections(target, node.op, node.schema, param)
        if len(set(types)) > 1:  # Only Pow's exponent, which had to match its base before opset 12.
            wanted: int | None = max(types, key=lambda dtype: (dtype in dtypes.FLOATS, dtype == types[0]))
        elif types[0] in objections and not (node.op in _SHAPE_ONLY and node.inputs[0].producer is None):
            usable = {dtype for dtype in dtypes.NATIVE if dtype not in objections}
            if node.op in SELECTING and types[0] in (dtypes.UINT8, dtypes.INT8) and dtypes.FLOAT in usable:
                usable = {dtypes.FLOAT}  # Pixels are on their way there in any case.
            wanted = first_carrier(types[0], usable - {dtypes.DOUBLE} if target.is_tensorrt else usable)
        else:
            continue
        limit, name = objections.get(types[0]), dtypes.name_of(types[0])
        message = (
            f"{limit.summary} ({name})"
            if limit
            else f"{node.op} cannot take {name} at opset {node.opset} in ONNX Runtime"
        )
        fix = None if wanted is None else lambda op, carriers={param: wanted}: carried(op, node, carriers)
        only_for_verification = limit is None and target.is_tensorrt and node.proto is not None
        return Finding(message, fix, limit, Severity.NOTE if only_for_verification else Severity.ERROR)
    return None


@rule("narrow-type", "Cast", Effect.ROUNDING)
def narrow_type(node: Node, context: Context) -> Finding | None:
    """A tensor between nodes cannot be UINT8, INT16 and the like, nor DOUBLE before 8.0.

    A Cast to such a type and out again is done without it, with the wrap-around spelled out where it can occur.
    """
    x, target = node.inputs[0], context.target
    if not x.dtype or flows(x.dtype, target) or not (x.is_constant or x.made_by("Cast")):
        return None
    if x.is_literal:
        if target.type_support(x.dtype, "weight") not in ("no", "quantized_only"):
            return None
        return context.violation({"weight-type": True}, lambda op: op.constant(x.array, node.output.dtype, x.name))

    def fix(op: Builder) -> Results:
        if x.is_constant:
            return op.constant(x.array, node.output.dtype, x.name)
        assert x.producer
        return op.cast(_as_if_cast(op, x.producer.inputs[0], x.dtype), node.output.dtype)

    return context.violation({"inner-type": True}, fix)


def _as_if_cast(op: Builder, x: Value, dtype: int) -> Value:
    """The numbers that a Cast to `dtype` gives, in a type that can flow."""
    if dtype == dtypes.DOUBLE:
        op.remark("DOUBLE data is computed in FLOAT")
        return x
    if dtype not in dtypes.INTEGERS:
        raise Refusal(f"rounding to {dtypes.name_of(dtype)} has no equivalent on this target")
    low, high = dtypes.integer_range(dtype)
    if is_whole(x) and is_within(x, low, high):
        return x
    wide = op.cast(x, dtypes.INT64 if high > 1 << 16 or x.dtype == dtypes.INT64 else dtypes.INT32)
    if x.dtype in dtypes.FLOATS:
        return wide  # A float out of range has no defined result.
    if dtype == dtypes.UINT64:
        raise Refusal("a negative number would become a UINT64 that no type of this target holds")
    wrapped = op.Mod(op.Sub(wide, low) if low else wide, high - low + 1)
    return op.Add(wrapped, low) if low else wrapped


@rule("cast-limits", "Cast")
def cast_limits(node: Node, context: Context) -> Finding | None:
    """Old releases cannot cast a number to BOOL, and a UINT8 binding converts only to and from floats."""
    x, to, target = node.inputs[0], node.output.dtype, context.target
    if to == dtypes.BOOL and x.dtype != to and context.limit("cast-to-bool"):
        return context.violation({"cast-to-bool": True}, lambda op: op.Not(op.Equal(x, 0)))
    reads_binding = x.dtype == dtypes.UINT8 and x.producer is None and not x.tensor and to not in dtypes.FLOATS
    writes_binding = to == dtypes.UINT8 and x.dtype not in dtypes.FLOATS and _is_only_an_output(node.output)
    if (reads_binding or writes_binding) and target.type_support(dtypes.UINT8, "input") == "cast_only":

        def fix(op: Builder) -> Results:
            return op.Cast(op.cast(x if reads_binding else _as_if_cast(op, x, to), dtypes.FLOAT), to=to)

        return context.violation({"inner-type": True}, fix)
    return context.violation({"cast-old": (x.dtype, to) != (dtypes.FLOAT16, dtypes.FLOAT)})


def _is_only_an_output(value: Value) -> bool:
    return bool(value.uses) and all(node.op == OUTPUTS for node, _ in value.uses)


@rule("made-type", ANY, rank=7)
def made_type(node: Node, context: Context) -> Finding | None:
    """A node makes a tensor of a type that the release cannot hold between nodes."""
    target = context.target
    if not target.is_tensorrt or node.op in ("Constant", "QuantizeLinear") or not context.accepts(node):
        return None
    for value in node.outputs:
        if not value.dtype or flows(value.dtype, target) or context.is_plugin(node):
            continue
        if _is_only_an_output(value) and node.op == "Cast" and target.type_support(value.dtype, "output") != "no":
            continue
        carrier = first_carrier(value.dtype, {dtypes.INT32, dtypes.INT64, dtypes.FLOAT})

        def fix(op: Builder, carrier: int | None = carrier, dtype: int = value.dtype) -> Results:
            return narrowed(op, op.Expand(op.constant(fill_value(node), carrier), node.inputs[0]), dtype)

        finding = context.violation({"inner-type": True}, fix if node.op == "ConstantOfShape" and carrier else None)
        assert finding
        finding.message += f" ({dtypes.name_of(value.dtype)})"
        return finding
    return None
