"""The tables that the operator families fill.

A shape rule or a kernel raises Unknown where it lacks a fact, and ValueError where the node is malformed.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.dim import Dim
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value

Partial: TypeAlias = Sequence[Dim | None]  # None is an axis of unknown length.
ShapeRule: TypeAlias = Callable[[Node], Partial]
SplitShapeRule: TypeAlias = Callable[[Node], Sequence[Partial]]
Reader: TypeAlias = Callable[[Value], Array]
Kernel: TypeAlias = Callable[[Node, Reader], Any]  # An array, or a list with one for each output.
Function = TypeVar("Function", bound=Callable[..., Any])

MOST_SYMBOLIC_ELEMENTS = 64

SHAPE_RULES: dict[str, ShapeRule] = {}  # Every output has the one shape.
SPLIT_SHAPE_RULES: dict[str, SplitShapeRule] = {}
KERNELS: dict[str, Kernel] = {}
SYMBOLIC_KERNELS: dict[str, Kernel] = {}
KERNEL_CONDITIONS: dict[str, Callable[[Node], bool]] = {}


def _into(*tables: dict[str, Any]) -> Callable[[str], Callable[[Function], Function]]:
    def for_ops(ops: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            for table in tables:
                table.update(dict.fromkeys(ops.split(), function))
            return function

        return register

    return for_ops


shape_rule = _into(SHAPE_RULES)
split_shape_rule = _into(SPLIT_SHAPE_RULES)
kernel = _into(KERNELS)
symbolic_kernel = _into(SYMBOLIC_KERNELS)
moving_kernel = _into(KERNELS, SYMBOLIC_KERNELS)  # Only moves elements, so it can move dimensions too.
kernel_condition = _into(KERNEL_CONDITIONS)


def symbolic(value: Value) -> Array:
    """A small tensor of whole numbers as an object array of dimensions, with None for what is not known."""
    if value.symbolic is not None:
        return value.symbolic
    if value.count > MOST_SYMBOLIC_ELEMENTS:
        raise Unknown(f"'{value.name}' is too large to be a shape")
    if not value.is_constant or value.dtype not in dtypes.NATIVE:
        return np.full(value.sizes, None, object)
    elements = [int(x) if float(x).is_integer() else None for x in value.array.reshape(-1).tolist()]
    return np.array(elements, object).reshape(value.sizes)


def elements_of(value: Value) -> list[Dim | None]:
    return symbolic(value).reshape(-1).tolist()


def listed(node: Node, name: str) -> list[Dim | None]:
    """A parameter that may be an attribute, a constant or a computed shape."""
    operand = node.operand(name)
    return elements_of(operand) if operand and not operand.is_constant else list(node.ints(name))
