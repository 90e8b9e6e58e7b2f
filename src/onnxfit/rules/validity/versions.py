"""Faults in a model's version stamps."""

from collections.abc import Iterator
from functools import partial

from onnxfit.graph.node import Node
from onnxfit.graph.schema import NEWEST_OPSET, OLDEST_OPSET, schema_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.respellings import Call
from onnxfit.rewrite.rule import ANY, Finding, ModelFinding, Results, Severity, Stage, model_rule, rule
from onnxfit.targets.releases import ONNXRUNTIME_IR_VERSION


@model_rule("ir-version", Stage.STRUCTURE, rank=-5)
def ir_version(context: Context) -> Iterator[ModelFinding]:
    """A runtime refuses a file whose IR version is newer than it knows, even if the file uses nothing new.

    Every result carries the oldest IR version that its opset allows.
    """
    shell = context.model.shell
    if not 0 < shell.ir_version <= ONNXRUNTIME_IR_VERSION:
        message = f"IR version {shell.ir_version} is not one that ONNX Runtime loads (1 to {ONNXRUNTIME_IR_VERSION})"
        severity = Severity.WARNING if context.target.is_tensorrt else Severity.ERROR
        yield ModelFinding(message, partial(setattr, shell, "ir_version", ONNXRUNTIME_IR_VERSION), severity=severity)


@model_rule("opset-import", Stage.STRUCTURE, rank=-5)
def opset_import(context: Context) -> Iterator[ModelFinding]:
    """Each domain that a node uses has to be imported, and the default one at a version that exists."""
    model = context.model
    imported = {entry.domain for entry in model.shell.opset_import}
    domains = sorted({node.domain for node in model.graph.walk()})
    if model.opset > NEWEST_OPSET:
        yield ModelFinding(
            f"opset {model.opset} is newer than onnxfit knows", advice=f"export at {NEWEST_OPSET} or below"
        )
    elif model.opset < 1 and "" in domains:
        yield ModelFinding("the file does not say which opset it uses", advice="export the model again")
    for domain in domains:
        if domain and domain not in imported:
            yield ModelFinding(f"the domain '{domain}' is used and not imported", partial(model.set_opset, 1, domain))


@rule("ancient-opset", ANY, stage=Stage.VALIDITY, rank=1)
def ancient_opset(node: Node, context: Context) -> Finding | None:
    """Before opset 7, broadcasting was asked for with attributes. No current runtime or parser reads those."""
    if node.domain or node.opset >= OLDEST_OPSET or node.schema in (None, schema_of(node.op_type, context.opset)):
        return None

    def fix(op: Builder) -> Results:
        attrs = {name: value for name, value in node.attrs.items() if name != "broadcast"}
        inputs = list(node.inputs)
        if "broadcast" in node.attrs and node.op != "Gemm" and "axis" in attrs:
            trailing = inputs[0].rank - inputs[0].axis(attrs.pop("axis")) - inputs[1].rank
            inputs[1] = op.unsqueeze(inputs[1], range(inputs[1].rank, inputs[1].rank + trailing))
        plain = op.add(Call(node.op_type, inputs, attrs, len(node.outputs)), node.opset)
        return op.like(plain)

    if context.why_unspellable(node) and "broadcast" not in node.attrs:
        return None
    return Finding(f"opset {node.opset} is older than runtimes load", fix, context.limit("old-broadcast"))
