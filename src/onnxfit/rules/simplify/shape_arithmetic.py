"""Computes each symbolic shape once, and by the shortest way."""

from itertools import groupby

import numpy as np

from onnxfit.graph import dtypes, edit
from onnxfit.graph.dim import Dim, Shape
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.registry import SYMBOLIC_KERNELS, elements_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


@simplification("equal-shapes", SYMBOLIC_KERNELS, rank=-6)
def equal_shapes(node: Node, op: Builder) -> Results | None:
    """A shape expression that is provably equal to an earlier one is replaced by it."""
    value = node.output
    if value.symbolic is None or len(node.outputs) > 1:
        return None
    earlier = op.context.available.holding(value.dtype, value.shape, elements_of(value))
    if earlier is None and node.op == "Shape":
        # Asking the first tensor of this shape frees later ones that are computed only to be measured.
        first = op.context.available.shaped(elements_of(value))
        return op.Shape(first) if first is not None and first is not node.inputs[0] else None
    return earlier if earlier is not value else None


@simplification("shorter-shapes", SYMBOLIC_KERNELS, rank=-5)
def shorter_shapes(node: Node, op: Builder) -> Results | None:
    """A chain of Gather, Unsqueeze, Slice and Concat on shapes is rebuilt when fewer nodes give the same lengths."""
    value = node.output
    if value.symbolic is None or value.dtype != dtypes.INT64 or len(node.outputs) > 1 or node.op == "Shape":
        return None
    result = _build(op, elements_of(value), value.dims, depth=3)
    doomed = set(edit.exclusive_cone(node))
    needed = [result, *(x for new in op.nodes for x in new.inputs)]
    for x in needed:
        if x.producer is not None and x.producer in doomed:
            doomed.remove(x.producer)
            needed += x.producer.inputs
    # Reading a length straight from Shape is never worse, and lets the scalar form die once all its users do.
    is_more_direct = len(op.nodes) == 1 and op.nodes[0].op == "Gather" and node.op != "Gather"
    return result if len(op.nodes) < len(doomed) or is_more_direct else None


def _build(op: Builder, elements: list[Dim | None], shape: Shape, depth: int) -> Value:
    available = op.context.available
    if all(isinstance(element, int) for element in elements):
        return op.constant(np.array(elements, np.int64).reshape(shape))
    if None in elements or depth < 0:
        raise Unknown("an element is not known")
    if found := available.holding(dtypes.INT64, shape, elements):
        return found
    source = available.shape_with(next(element for element in elements if not isinstance(element, int)))
    if source is not None and set(elements) <= set(lengths := elements_of(source)):
        return op.Gather(source, np.array([lengths.index(element) for element in elements]).reshape(shape))
    if len(shape) == 1 and (tensor := available.shaped(elements)):
        return op.Shape(tensor)
    if len(shape) == 1 and len(elements) > 1:
        return op.Concat(*_pieces(op, elements, depth - 1), axis=0)
    scalar = available.holding(dtypes.INT64, (), elements) if shape else None
    if scalar is None:
        raise Unknown("no node computes it")
    if (maker := scalar.made_only_here_by(*_ARITHMETIC)) and depth:
        return op.like(maker, *(_build(op, elements_of(x), shape, depth - 1) for x in maker.inputs))[0]
    return op.unsqueeze(scalar, range(len(shape)))


def _pieces(op: Builder, elements: list[Dim | None], depth: int) -> list[Value]:
    available, pieces = op.context.available, []
    for fixed, group in groupby(elements, lambda element: isinstance(element, int)):
        run = list(group)
        one_by_one = all(available.holding(dtypes.INT64, (1,), [element]) for element in run)
        source = available.shape_with(run[0])
        together = available.holding(dtypes.INT64, (len(run),), run) or (
            not one_by_one and source is not None and set(run) <= set(elements_of(source))
        )
        for part in [run] if fixed or together else [[element] for element in run]:
            pieces.append(_build(op, part, (len(part),), depth))
    return pieces
