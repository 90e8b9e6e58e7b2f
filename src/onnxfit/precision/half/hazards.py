"""The nodes that are not safe in half precision, each with its reason."""

from collections.abc import Iterator

import numpy as np

from onnxfit.analysis.dependence import sizing_inputs
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.ops.generate import fill_value
from onnxfit.precision.extremes import Extremes, delicate_input
from onnxfit.precision.nodes import MOVING, Hazard, readers, walk

LARGEST_HALF = 65504.0
_SMALLEST_NORMAL = 2.0**-14
_HEADROOM = 4  # Other inputs will go further than the samples did.
_COARSE = 256.0  # From here on, half's steps are a quarter of a pixel or more.
_LAYERS = frozenset({"Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"})
_ARITHMETIC = MOVING | {"Abs", "Add", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Pow", "Sqrt", "Sub", "Sum", "Where"}


def find_hazards(graph: Graph, extremes: Extremes) -> Iterator[Hazard]:
    yield from exact_arithmetic(graph)
    yield from overflows(graph, extremes, LARGEST_HALF / _HEADROOM)
    yield from _masks(graph)
    yield from _underflows(graph, extremes)
    yield from _coordinates(graph, extremes)


def float_makers(node: Node) -> list[Node]:
    return [value.producer for value in node.inputs if value.producer and value.dtype == dtypes.FLOAT]


def exact_arithmetic(graph: Graph) -> Iterator[Hazard]:
    """Arithmetic that ends in a size, an index or a rounding. TensorRT's own FP16 switch spares shapes too."""
    ends = [x.producer for node in graph.walk() for x in sizing_inputs(node) if x.producer and x.dtype == dtypes.FLOAT]
    for node in graph.walk():
        to_integer = node.op == "Cast" and node.output.dtype in dtypes.INTEGERS
        is_a_size = bool(node.outputs) and node.output.dtype == dtypes.FLOAT and node.output.symbolic is not None
        if to_integer or is_a_size or node.op in ("Ceil", "Floor", "Round"):
            ends.append(node)
    for node in walk(ends, lambda node: (maker for maker in float_makers(node) if maker.op not in _LAYERS)):
        if node.op not in _LAYERS:
            yield node, "computes a size, an index or a whole number"


def largest_constant(value: Value) -> float:
    if maker := value.made_by("ConstantOfShape"):
        array = fill_value(maker)
    elif value.is_literal:
        array = value.array
    else:
        return 0.0
    if value.dtype != dtypes.FLOAT or not array.size:
        return 0.0
    top = max(-float(array.min()), float(array.max()))
    return top if np.isfinite(top) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def overflows(graph: Graph, extremes: Extremes, ceiling: float, readers_too: bool = True) -> Iterator[Hazard]:
    for node in graph.walk():
        for role, values in (("its result", node.outputs), ("its input", node.inputs if readers_too else [])):
            for value in values:
                if (size := extremes.largest.get(value.name, 0)) > ceiling:
                    yield node, f"{role} reaches {size:.3g}, and half ends at 65504"


def _masks(graph: Graph) -> Iterator[Hazard]:
    """A huge constant may not show in the samples, whose mask can be all ones, so it is followed to its Softmax."""
    for node in graph.walk():
        huge = max(map(largest_constant, node.inputs[: 1 if node.op == "Clip" else None]), default=0)
        if huge > LARGEST_HALF:
            for reached in walk([node], lambda n: readers(n) if n.op in _ARITHMETIC else ()):
                if reached is node or reached.op not in _LAYERS:
                    yield reached, f"a constant of {huge:.3g} reaches it"


def _underflows(graph: Graph, extremes: Extremes) -> Iterator[Hazard]:
    for node in graph.walk():
        tiny = [x.scalar for x in node.inputs if x.dtype == dtypes.FLOAT and 0 < abs(x.scalar or 0) < _SMALLEST_NORMAL]
        if tiny and node.op in ("Add", "Clip", "Div", "Max", "Mul", "Sub"):
            for reached in _through_roots(node):
                yield reached, f"the constant {tiny[0]:.3g} would underflow"
        delicate = delicate_input(node)
        if delicate is not None and (least := extremes.smallest.get(delicate.name, 1)) < _SMALLEST_NORMAL:
            for reached in [*_through_roots(node), *([delicate.producer] if delicate.producer else [])]:
                yield reached, f"'{delicate.name}' gets as small as {least:.3g} before a division, root or logarithm"
        if _is_square(node):
            chain = walk(
                [node], lambda n: (r for r in readers(n) if r.op in ("Add", "Max", "Clip", "ReduceMean", "ReduceSum"))
            )
            roots = [reader for link in chain for reader in readers(link) if delicate_input(reader) in link.outputs]
            if roots and len(chain) < 8:
                for reached in [*chain, *(n for root in roots for n in _through_roots(root))]:
                    yield reached, "a sum of squares overflows on loud inputs and underflows on quiet ones"


def _is_square(node: Node) -> bool:
    if node.op == "Mul":
        return node.inputs[0] is node.inputs[1]
    return node.op == "ReduceSumSquare" or (node.op == "Pow" and node.inputs[1].scalar == 2)


def _through_roots(node: Node) -> list[Node]:
    """The node, and the roots and divisions that a tiny result of it goes on to."""

    def step(link: Node) -> list[Node]:
        if link is not node and link.op in ("Div", "Log"):
            return []
        passes_on = [r for r in readers(link) if delicate_input(r) in link.outputs or r.op in ("Expand", "Unsqueeze")]
        return readers(link) if link.op == "Reciprocal" else passes_on

    return walk([node], step)


def _coordinates(graph: Graph, extremes: Extremes) -> Iterator[Hazard]:
    """Large numbers after the last layer are box coordinates, or something else that the caller reads exactly."""
    ends = [value.producer for value in graph.outputs if value.producer and value.producer.op in _ARITHMETIC]
    tail = walk(ends, lambda node: (maker for maker in float_makers(node) if maker.op in _ARITHMETIC))
    for node in tail:
        if (size := max(extremes.largest.get(value.name, 0) for value in node.outputs)) >= _COARSE:
            step = 2.0 ** (np.floor(np.log2(size)) - 10)
            for reached in walk(
                [node], lambda n: (maker for maker in float_makers(n) if maker in tail and n.op not in MOVING)
            ):
                yield reached, f"it leads to coordinates of up to {size:.0f}, which half rounds in steps of {step:g}"
