"""Moves nodes to the result's opset, and reports what no other rule takes care of."""

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops import resize
from onnxfit.ops.reduction import REDUCTIONS
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.respellings import Call
from onnxfit.rewrite.rule import ANY, Finding, Results, Severity, rule

PLUGIN_DOMAIN = "trt.plugins"


@rule("opset", ANY, rank=-9)
def opset(node: Node, context: Context) -> Finding | None:
    """A node is respelled for the result's opset: attributes and inputs change places, and defaults are written out.

    A parser reads a newer node by the rules that it knows, so some of these load and compute something else.
    """
    if context.is_in_opset(node) or context.why_unspellable(node) or context.is_plugin(node):
        return None

    def fix(op: Builder) -> Results:
        return op.like(node)

    reduces = node.op in REDUCTIONS.split() and node.op != "ReduceSum"
    old_nearest = node.op == "Resize" and node.since < 11 and node.attr("mode") == "nearest"
    misread = {
        "axes-input": node.op in ("Squeeze", "Unsqueeze") and node.input(1),
        "second-input": node.op in ("Split", "ReduceSum") and node.input(1),
        "reduce-axes-input": reduces and node.input(1),
        "softmax-axis": node.op in ("Softmax", "LogSoftmax") and node.since >= 13 and _default_differs(node),
        "split-uneven": node.op == "Split" and "num_outputs" in node.attrs and len({v.shape for v in node.outputs}) > 1,
        "resize-opset-10": old_nearest and resize.is_given(node.input(1)),
    }
    return context.violation(misread, fix) or Finding(
        f"it is spelled for opset {node.opset}", fix, severity=Severity.NOTE
    )


def _default_differs(node: Node) -> bool:
    return "axis" not in node.attrs and (node.inputs[0].shape is None or node.inputs[0].rank != 2)


@rule("explicit-defaults", "Gemm Reshape Slice", rank=-8)
def explicit_defaults(node: Node, context: Context) -> Finding | None:
    """Some parsers fail on a parameter that is left at its default: `allowzero`, a Slice's axes, a Gemm's bias."""

    def fix(op: Builder) -> Results:
        if node.op == "Gemm":
            return op.like(node, C=[0])
        if node.op == "Reshape":
            return op.like(node, allowzero=0)
        count = node.inputs[1].size(0)
        return op.like(node, axes=node.input(3) or list(range(count)), steps=node.input(4) or [1] * count)

    sliced = node.op == "Slice" and node.since >= 10
    missing = {
        "gemm-bias": node.op == "Gemm" and not node.input(2),
        "allowzero": node.op == "Reshape" and node.since >= 14 and "allowzero" not in node.attrs,
        "slice-defaults": sliced and not (node.input(3) and node.input(4)),
        "slice-axes": sliced
        and not node.input(3)
        and node.inputs[0].shape
        and node.inputs[1].shape != (node.inputs[0].rank,),
    }
    return context.violation(missing, fix, in_place=True)


@rule("unused-outputs", "Dropout LayerNormalization MaxPool", rank=-8)
def unused_outputs(node: Node, context: Context) -> Finding | None:
    """A parser refuses an optional output such as a pool's indices even if nothing reads it. It is dropped."""
    if len(node.outputs) < 2 or any(value.uses for value in node.outputs[1:]):
        return None
    listed = {
        "pool-indices": node.op == "MaxPool",
        "layer-norm-outputs": node.op == "LayerNormalization",
        "dropout-mask": node.op == "Dropout" and node.opset >= 10,
    }
    return context.violation(listed, lambda op: op.like(node, outputs=1), in_place=True)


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


@rule("no-equivalent", ANY, rank=9)
def no_equivalent(node: Node, context: Context) -> Finding | None:
    """The target lacks an operator, or the opset cannot express a node, and onnxfit knows no equivalent.

    If the board has a plugin for it, name it with `--plugin`: the node then passes through, and what surrounds it
    is still verified. Otherwise cut the model before the node and do that step in the calling program.
    """
    return None if node.op == "Constant" else context.obstacle(node, None)
