"""Parameters that some parser reads wrongly when they are left out or left blank."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.match import Site
from onnxfit.legality.predicates.layout import names_its_axes
from onnxfit.legality.predicates.quantisation import has_one_scale, quantised_type
from onnxfit.ops.layout import squeezed_axes
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.respellings import Call
from onnxfit.rewrite.rule import ANY, ModelFinding, Results, Stage, model_rule, spelling
from onnxfit.targets.releases import every_release


def _respelled(op: Builder, node: Node, inputs: dict[int, Any] | None = None, **attrs: Any) -> Results | None:
    """The node in its own opset with these changes, or None if they change nothing. None removes an attribute."""
    changed = {name: value for name, value in (node.attrs | attrs).items() if value is not None}
    call = Call(node.op_type, list(node.inputs), changed, len(node.outputs))
    for position, value in (inputs or {}).items():
        call.set_input(position, value)
    return op.add(call, node.opset).outputs if inputs or changed != node.attrs else None


@spelling(
    "explicit-defaults",
    "Conv DequantizeLinear QuantizeLinear Reshape RoiAlign ScatterND Trilu",
    "allowzero kernel-shape quantised-axis roi-align-default scatter-nd-attribute trilu-default",
)
def explicit_defaults(node: Node, op: Builder) -> Results | None:
    """An attribute that any release's parser needs written out is written, such as `allowzero` or `upper`.

    A ScatterND loses `reduction="none"`, which TensorRT 10 refuses.
    """
    if node.op == "ScatterND":
        return _respelled(op, node, reduction=None) if node.attr("reduction") == "none" else None
    missing = Site(node, op.context.target.members[0]).unspelled(every_release())
    return _respelled(op, node, **{name: _default(node, name) for name in missing})


def _default(node: Node, name: str) -> Any:
    return list(node.inputs[1].sizes[2:]) if name == "kernel_shape" else node.attr(name)


@spelling(
    "explicit-inputs",
    "NonMaxSuppression Slice Squeeze",
    "slice-axes slice-blank-axes slice-defaults slice-steps-given suppression-count suppression-threshold",
)
def explicit_inputs(node: Node, op: Builder) -> Results | None:
    """The axes of a Slice or a Squeeze are written out, and so are the number of boxes and the thresholds of an NMS."""
    x = node.inputs[0]
    if node.op == "NonMaxSuppression":
        meant = {2: np.zeros(1, np.int64), 3: np.zeros(1, np.float32), 4: np.full(1, -np.inf, np.float32)}
        return _respelled(op, node, {at: op.constant(data) for at, data in meant.items() if not node.input(at)})
    if node.op == "Squeeze":  # The parser may take for dynamic a length that is proved fixed here.
        return op.squeeze(x, squeezed_axes(node)) if x.is_static and not names_its_axes(node) else None
    if node.since < 10:
        return None
    count = node.inputs[1].count
    defaults: dict[int, Any] = {3: np.arange(count)}
    if op.context.limit("slice-defaults") or any(m.limit and m.limit.key == "slice-steps-given" for m in op.mismatches):
        defaults[4] = np.ones(count)
    return _respelled(op, node, {position: data for position, data in defaults.items() if not node.input(position)})


@spelling(
    "quantisation-parameters",
    "DequantizeLinear QuantizeLinear",
    "quantised-idle-axis quantised-negative-axis zero-point-missing",
)
def quantisation_parameters(node: Node, op: Builder) -> Results | None:
    """Up to 8.6 a zero point has to be given. In 8.0 `axis` counts from the front, and only with several scales."""
    x, scale = node.inputs[:2]
    if not op.mismatches:
        return None
    zero = {} if node.input(2) else {2: op.constant(np.zeros(scale.sizes), quantised_type(node))}
    return _respelled(op, node, zero, axis=None if has_one_scale(node) else x.axis(node.attr("axis")))


@spelling("scalar-scale", "DequantizeLinear QuantizeLinear", "dequantised-scalar quantised-threshold")
def scalar_scale(node: Node, op: Builder) -> Results | None:
    """A scale and a zero point of one element become scalars, which TensorRT-RTX can move across any Reshape."""
    if not op.context.limit("dequantised-scalar") or node.inputs[1].shape != (1,):
        return None
    scalars = {k: op.constant(x.array.reshape(())) for k, x in enumerate(node.inputs) if k and x}
    return _respelled(op, node, scalars, axis=None)


@model_rule("blank-outputs", Stage.SPELL)
def blank_outputs(context: Context) -> Iterator[ModelFinding]:
    """Up to 10.3 the nodes are sorted as if the empty name were a tensor. `no-blanks` names such outputs."""
    nodes, limit = list(context.model.graph.walk()), context.limit("blank-output")
    writers = [node for node in nodes for value in node.outputs if not value]
    if limit and writers and (len(writers) > 1 or not all(all(node.inputs) for node in nodes)):
        yield ModelFinding(limit.summary, node=writers[0], limit=limit)


@spelling("no-blanks", ANY, "blank-bound blank-input", rank=-1)
def no_blanks(node: Node, op: Builder) -> Results | None:
    """Parsers take an empty name for a tensor. Those at the end are dropped, and an unused output gets a name."""
    has_blank_input = bool(node.inputs) and not node.inputs[-1]
    if node.schema is None or node.subgraphs or (all(node.outputs) and not has_blank_input):
        return None
    outputs: list[Value] = list(node.outputs)
    while not outputs[-1]:
        outputs.pop()
    return op.add(Call(node.op_type, list(node.inputs), dict(node.attrs), len(outputs)), node.opset).outputs
