"""Nodes that do not match their operator's schema."""

from collections.abc import Callable
from typing import Any

from onnx import AttributeProto

from onnxfit.graph.node import Node
from onnxfit.graph.schema import NEWEST_OPSET, Schema, schema_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.respellings import Call
from onnxfit.rewrite.rule import ANY, Finding, Results, Stage, rule

_CONVERSIONS: dict[tuple[int, int], Callable[[Any], Any]] = {
    (AttributeProto.INT, AttributeProto.FLOAT): float,
    (AttributeProto.INT, AttributeProto.INTS): lambda number: [number],
    (AttributeProto.INTS, AttributeProto.FLOATS): lambda numbers: [float(number) for number in numbers],
}


@rule("foreign-spelling", ANY, stage=Stage.VALIDITY, rank=-9)
def foreign_spelling(node: Node, context: Context) -> Finding | None:
    """A node is spelled for another opset than the file's, as happens when only the version stamp is edited.

    It is read by the nearest opset in which it is valid, and then converted like any other node.
    """
    if node.domain or node.proto is None or (node.schema and _fits(node, node.schema)):
        return None
    nearest = sorted(range(1, NEWEST_OPSET + 1), key=lambda opset: abs(opset - node.opset))
    schemas = [(opset, schema) for opset in nearest if (schema := schema_of(node.op_type, opset))]
    if not schemas or context.is_plugin(node):
        return None
    for opset, schema in schemas:
        if _fits(node, schema):
            return Finding(
                f"it is spelled for opset {opset}, and the file says {node.opset}",
                lambda op, opset=opset: _read_as(op, node, opset),  # type: ignore[misc]
            )
    return Finding(_misfit(node, node.schema or schemas[0][1]), advice="export the model again")


def _read_as(op: Builder, node: Node, opset: int) -> Results:
    foreign = op.add(Call(node.op_type, list(node.inputs), dict(node.attrs), len(node.outputs)), opset)
    return op.like(foreign)


def _fits(node: Node, schema: Schema) -> bool:
    return not _misfit(node, schema)


def _misfit(node: Node, schema: Schema) -> str:
    for name in node.attrs:
        if name not in schema.attributes and not name.startswith("__"):
            return f"{node.op} has no attribute `{name}`"
    for name in schema.required_attributes:
        if name not in node.attrs:
            return f"the attribute `{name}` is missing"
    if len(node.inputs) < schema.required_inputs or (len(node.inputs) > len(schema.inputs) and not schema.variadic):
        return f"{node.op} cannot have {len(node.inputs)} inputs"
    if not node.outputs or (len(node.outputs) > 1 and len(node.outputs) > schema.source.max_output):
        return f"{node.op} cannot have {len(node.outputs)} outputs"
    return ""


@rule("attribute-type", ANY, stage=Stage.VALIDITY, rank=-8)
def attribute_type(node: Node, context: Context) -> Finding | None:
    """An attribute has the wrong type, such as `alpha=1` stored as an integer. It is converted where that is exact."""
    if node.schema is None or node.proto is None or not node.attrs:
        return None
    expected = node.schema.attributes
    wrong = {a.name: (a.type, expected[a.name]) for a in node.proto.attribute if expected.get(a.name, a.type) != a.type}
    if not wrong:
        return None

    def fix(op: Builder) -> Results:
        attrs = node.attrs | {name: _CONVERSIONS[kinds](node.attrs[name]) for name, kinds in wrong.items()}
        return op.add(Call(node.op_type, list(node.inputs), attrs, len(node.outputs)), node.opset, node.domain).outputs

    convertible = all(kinds in _CONVERSIONS for kinds in wrong.values())
    return Finding(f"the attribute `{next(iter(wrong))}` has the wrong type", fix if convertible else None)


@rule("batch-norm-spatial", "BatchNormalization", stage=Stage.VALIDITY)
def batch_norm_spatial(node: Node, context: Context) -> Finding | None:
    """MXNet wrote `spatial=0`, which asks for parameters per element, beside parameters per channel."""
    x, scale = node.inputs[:2]
    if node.attrs.get("spatial", 1) or scale.rank != 1 or len(x.shape or ()) == 2:
        return None
    return Finding("it says `spatial=0`, and its parameters are per channel", lambda op: op.like(node, spatial=None))
