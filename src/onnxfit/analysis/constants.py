"""Finds the values that do not depend on the model's data, and evaluates them on demand."""

from collections.abc import Callable
from functools import partial

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import Unknown, Value
from onnxfit.limits import MOST_FOLDED_BYTES
from onnxfit.ops.generate import spelled_constant
from onnxfit.ops.registry import KERNEL_CONDITIONS, KERNELS, MOST_SYMBOLIC_ELEMENTS, SYMBOLIC_KERNELS, symbolic

_EAGER_BYTES = 1 << 14
_MOST_CACHED_BYTES = 1 << 22
_SHAPE_TYPES = frozenset({dtypes.INT64, dtypes.INT32, dtypes.BOOL, dtypes.FLOAT, dtypes.DOUBLE})
_MALFORMED = (ValueError, IndexError, TypeError, ArithmeticError, AssertionError)


def adopt(node: Node) -> None:
    """Describe the output of a Constant node."""
    value, tensor = node.output, node.attrs.get("value")
    if isinstance(tensor, Tensor):
        value.dtype, value.shape, value.compute = tensor.dtype, tensor.shape, tensor.array
    elif len(node.attrs) == 1:
        array = spelled_constant(node)
        value.dtype, value.shape, value.compute = dtypes.from_numpy(array.dtype), array.shape, _holding(array)


def propagate(node: Node) -> None:
    for value in node.outputs:
        value.compute = value.symbolic = None
    try:
        if _can_evaluate(node):
            _defer(node)
        elif node.op in SYMBOLIC_KERNELS:
            _propagate_symbolic(node)
    except (Unknown, *_MALFORMED):
        for value in node.outputs:
            value.compute = value.symbolic = None


def _can_evaluate(node: Node) -> bool:
    if node.op not in KERNELS or not all(value.is_constant for value in node.inputs if value):
        return False
    if not all(value.dtype in dtypes.NATIVE for value in (*node.inputs, *node.outputs) if value):
        return False
    if sum(value.nbytes for value in node.outputs) > MOST_FOLDED_BYTES:
        return False
    condition = KERNEL_CONDITIONS.get(node.op)
    return condition is None or condition(node)


def _defer(node: Node) -> None:
    """Small results are computed now. Large ones wait, as most are never needed."""
    if all(value.nbytes <= _EAGER_BYTES for value in (*node.inputs, *node.outputs) if value):
        for value, array in zip(node.outputs, _evaluate(node)):
            value.compute = _holding(array)
        return
    for index, value in enumerate(node.outputs):
        value.compute = partial(_evaluate_output, node, index)


def _evaluate_output(node: Node, index: int) -> Array:
    try:
        array = _evaluate(node)[index]
    except (*_MALFORMED, RecursionError) as error:
        raise Unknown(f"'{node.outputs[index].name}' cannot be evaluated: {error}") from error
    if array.nbytes <= _MOST_CACHED_BYTES:
        node.outputs[index].compute = _holding(array)
    return array


def _evaluate(node: Node) -> list[Array]:
    with np.errstate(all="ignore"):
        results = KERNELS[node.op](node, _read)
        arrays = [
            np.asarray(result).astype(dtypes.to_numpy(value.dtype), copy=False)
            for value, result in zip(node.outputs, results if isinstance(results, list) else [results], strict=True)
        ]
    if any(array.shape != value.shape for array, value in zip(arrays, node.outputs)):
        raise ValueError("the result does not have the inferred shape")
    return [_with_plain_nan(array) for array in arrays]


def _with_plain_nan(array: Array) -> Array:
    """The sign of a computed NaN differs between processors."""
    if array.dtype.kind == "f" and array.size and np.isnan(array.min()):
        return np.where(np.isnan(array), array.dtype.type("nan"), array)
    return array


def _propagate_symbolic(node: Node) -> None:
    from_shape = node.op in ("Shape", "Size")
    # A Concat of constants and run-time numbers still tells some of a shape.
    is_partial = node.op == "Concat" and any(value.is_constant for value in node.inputs)
    if not from_shape and not is_partial and all(value.symbolic is None for value in node.inputs):
        return
    if not all(value.dtype in _SHAPE_TYPES and value.count <= MOST_SYMBOLIC_ELEMENTS for value in node.outputs):
        return
    if node.op in KERNEL_CONDITIONS and not KERNEL_CONDITIONS[node.op](node):
        return
    results = SYMBOLIC_KERNELS[node.op](node, symbolic)
    for value, result in zip(node.outputs, results if isinstance(results, list) else [results]):
        array = np.asarray(result, object).reshape(value.sizes)
        elements = array.reshape(-1).tolist()
        if all(isinstance(element, int) for element in elements):
            value.compute = _holding(array.astype(dtypes.to_numpy(value.dtype)))
        elif any(element is not None for element in elements):
            value.symbolic = array


def _read(value: Value) -> Array:
    return value.array


def _holding(array: Array) -> Callable[[], Array]:
    return lambda: array
