"""Constants that old parsers misread, and tensors that they would rename."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.model import is_empty_constant, is_misread_bool, stored_tensors
from onnxfit.ops.generate import fill_value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, ModelFinding, Results, Stage, model_rule, spelling


@model_rule("raw-data", Stage.SPELL, cures="half-storage")
def raw_data(context: Context) -> Iterator[ModelFinding]:
    """Every constant is stored in `raw_data`. Up to 8.2, FLOAT16 numbers in `int32_data` are misread."""
    tensors = dict.fromkeys(tensor for node in context.model.graph.walk() for tensor in stored_tensors(node))
    typed = [tensor for tensor in tensors if tensor.dtype in dtypes.NATIVE and not tensor.proto.HasField("raw_data")]
    if typed:
        yield ModelFinding("constants are not stored as raw data", partial(_store_raw, context, set(typed)))


def _store_raw(context: Context, typed: set[Tensor]) -> None:
    for node in context.model.graph.walk():
        for value in node.inputs:
            if value.tensor and value.tensor in typed:
                value.tensor = Tensor.of(value.array, context.model.store)
        for name, attribute in node.attrs.items():
            if isinstance(attribute, Tensor) and attribute in typed:
                node.attrs[name], node.proto = Tensor.of(attribute.array(), context.model.store), None


@spelling("bool-constant", ANY, "bool-constant bool-shape")
def bool_constant(node: Node, op: Builder) -> Results | None:
    """TensorRT 7 reads four bytes for each element of a BOOL constant. It becomes a comparison of numbers."""
    if not op.mismatches:
        return None

    numbers = dtypes.INT32 if node.output in op.context.shape_tensors else dtypes.FLOAT

    def is_misread(value: Value) -> bool:
        in_a_shape = value.dtype == dtypes.BOOL and value.is_literal and node.output in op.context.shape_tensors
        return in_a_shape or is_misread_bool(value)

    if node.op == "ConstantOfShape":
        return op.Greater(op.Expand(op.constant(fill_value(node), numbers), node.inputs[0]), 0)
    inputs = [op.Greater(op.constant(x.array, numbers, x.name), 0) if is_misread(x) else x for x in node.inputs]
    return op.with_inputs(node, inputs)


@spelling("empty-constant", ANY, "empty-constant")
def empty_constant(node: Node, op: Builder) -> Results | None:
    """Up to 8.4, a constant with no elements loses its shape and type. It becomes an empty Slice of a full one."""
    if not op.mismatches:
        return None
    return op.with_inputs(node, [_emptied(op, value) if is_empty_constant(value) else value for value in node.inputs])


def _emptied(op: Builder, empty: Value) -> Value:
    axes = [axis for axis, size in enumerate(empty.sizes) if size == 0]
    full = op.constant(np.zeros([max(size, 1) for size in empty.sizes]), empty.dtype)
    return op.Slice(full, [0] * len(axes), [0] * len(axes), axes)


@spelling(
    "identity-first",
    ANY,
    "computed-image computed-template idle-transpose loop-input transposed-constant transposed-integers",
)
def identity_first(node: Node, op: Builder) -> Results | None:
    """An Identity goes before a node that would rename an input of the engine, or that cannot read a constant."""
    if not op.mismatches:
        return None
    inputs, position = list(node.inputs), 1 if node.op == "Loop" else 0
    inputs[position] = op.Identity(inputs[position])
    return op.with_inputs(node, inputs)
