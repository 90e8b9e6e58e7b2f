"""Moves nodes to the result's opset."""

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.respellings import Call
from onnxfit.rewrite.rule import ANY, Finding, Results, Severity, lowering, rule

PLUGIN_DOMAIN = "trt.plugins"
_MISREAD = """
axes-input grid-sample-names reduce-axes-input resize-opset-10 resize-opset-10-shrinking second-input softmax-axis
split-uneven
"""


def _can_be_respelled(node: Node, context: Context) -> bool:
    return not context.is_in_opset(node) and not context.why_unspellable(node)


@lowering("opset", ANY, f"opset {_MISREAD}", rank=-9, applies=_can_be_respelled)
def opset(node: Node, op: Builder) -> Results:
    """A node is respelled for the result's opset: attributes and inputs change places, and defaults are written out.

    A parser reads a newer node by the rules that it knows, so some of these load and compute something else.
    """
    return op.like(node)


def _has_idle_outputs(node: Node, context: Context) -> bool:
    return len(node.outputs) > 1 and not any(value.uses for value in node.outputs[1:])


@lowering(
    "unused-outputs",
    "Dropout LayerNormalization MaxPool",
    "outputs dropout-renames",
    rank=-8,
    applies=_has_idle_outputs,
    in_place=True,
)
def unused_outputs(node: Node, op: Builder) -> Results:
    """A parser refuses an optional output such as a pool's indices even if nothing reads it. It is dropped."""
    return op.like(node, outputs=1)


@rule("plugin-domain", ANY, rank=-8)
def plugin_domain(node: Node, context: Context) -> Finding | None:
    """A plugin node in ONNX's own domain is not valid ONNX. It moves to `trt.plugins`; TensorRT ignores domains."""
    if node.domain or node.schema or not context.target.is_tensorrt or not context.is_plugin(node):
        return None

    def fix(op: Builder) -> list[Value]:
        context.model.set_opset(1, PLUGIN_DOMAIN)
        moved = op.add(Call(node.op_type, list(node.inputs), dict(node.attrs), len(node.outputs)), 1, PLUGIN_DOMAIN)
        for old, new in zip(node.outputs, moved.outputs):
            new.dtype, new.shape, new.declared = old.dtype, old.shape, old.declared
        return moved.outputs

    return Finding("a plugin node is in ONNX's own domain", fix, severity=Severity.NOTE)
