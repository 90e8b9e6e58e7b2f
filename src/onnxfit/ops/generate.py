"""Operators that make a tensor out of shapes and attributes."""

import math
from typing import Any

import numpy as np
from onnx import SparseTensorProto

from onnxfit.graph import dim, dtypes, tensor_data
from onnxfit.graph.dim import Shape
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.registry import Partial, Reader, elements_of, kernel, shape_rule, symbolic_kernel

RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def is_random(node: Node) -> bool:
    training = node.operand("training_mode")
    return node.op in RANDOM or (node.op == "Dropout" and bool(training) and training.scalar != 0)


def dense(sparse: SparseTensorProto) -> Array:
    values, indices = tensor_data.to_array(sparse.values), tensor_data.to_array(sparse.indices)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        array.reshape(-1)[indices] = values
    else:
        array[tuple(indices.T)] = values
    return array


def spelled_constant(node: Node) -> Array:
    """The value of a Constant that uses one of the attributes other than `value`."""
    ((name, value),) = node.attrs.items()
    if name == "sparse_value":
        return dense(value.sparse_tensor)
    return np.array(value, np.int64 if "int" in name else np.float32 if "float" in name else object)


def shape_window(node: Node) -> Shape:
    return node.inputs[0].dims[node.attr("start", 0) : node.attr("end")]


@shape_rule("Shape")
def shape_shape(node: Node) -> Partial:
    return [None if node.inputs[0].shape is None else len(shape_window(node))]


@symbolic_kernel("Shape")
def shape(node: Node, read: Reader) -> Array:
    return np.array([dim.as_size(size) for size in shape_window(node)], object)


@shape_rule("Size")
def size_shape(node: Node) -> Partial:
    return ()


@symbolic_kernel("Size")
def size(node: Node, read: Reader) -> Any:
    return dim.as_size(dim.product(node.inputs[0].dims))


@shape_rule("ConstantOfShape")
def filled_shape(node: Node) -> Partial:
    return elements_of(node.inputs[0])


def fill_value(node: Node) -> Array:
    return node.attrs["value"].array().reshape(()) if "value" in node.attrs else np.zeros((), np.float32)


@kernel("ConstantOfShape")
def filled(node: Node, read: Reader) -> Array:
    return np.broadcast_to(fill_value(node), node.output.sizes)


@shape_rule("BlackmanWindow HammingWindow HannWindow")
def window_function_shape(node: Node) -> Partial:
    return elements_of(node.inputs[0])


@shape_rule("Range")
def range_shape(node: Node) -> Partial:
    if all(value.is_constant for value in node.inputs) and node.inputs[0].dtype in dtypes.FLOATS:
        first, last, stride = (value.array.item() for value in node.inputs)
        return [max(math.ceil((last - first) / stride), 0)]
    (start,), (limit,), (step,) = map(elements_of, node.inputs)
    if start is None or limit is None or not isinstance(step, int):
        return [None]
    return [dim.maximum(dim.ceil_divide(limit - start if step > 0 else start - limit, abs(step)), 0)]


@kernel("Range")
def range_(node: Node, read: Reader) -> Array:
    start, step = read(node.inputs[0]).reshape(()), read(node.inputs[2]).reshape(())
    # ONNX Runtime adds step by step, and long float ranges drift with it; the standard multiplies.
    return start + np.arange(node.output.count).astype(start.dtype) * step


def is_plain_range(value: Value) -> bool:
    """Whether the value is 0, 1, 2 and so on."""
    node = value.made_by("Range")
    return node is not None and node.inputs[0].scalar == 0 and node.inputs[2].scalar == 1


@kernel("EyeLike")
def eye_like(node: Node, read: Reader) -> Array:
    rows, columns = node.output.sizes
    return np.eye(rows, columns, node.attr("k"))
