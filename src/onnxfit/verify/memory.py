"""Estimates the memory of a run from the inferred shapes, before a runtime asks the system for it."""

import math
from collections.abc import Callable, Mapping
from functools import cache

from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value

_MOST_GUESSED_AXES = 2


def _measure(lengths: Mapping[str, int]) -> Callable[[Value], int]:
    """Up to two axes of a tensor whose lengths only a run can tell count as the longest dynamic axis of the inputs."""
    longest = max(lengths.values(), default=1)

    @cache
    def length_of(size: Dim) -> int | None:
        try:
            return max(dim.evaluate(size, lengths), 0)
        except (KeyError, ZeroDivisionError):
            return None

    def bytes_of(value: Value) -> int:
        sizes = [None] if value.shape is None else [length_of(size) for size in value.shape]
        width = dtypes.to_numpy(value.dtype).itemsize if value.dtype in dtypes.NATIVE else 4
        guessed: int = longest ** min(sizes.count(None), _MOST_GUESSED_AXES)
        return width * guessed * math.prod(size for size in sizes if size is not None)

    return bytes_of


def work_of(graph: Graph, lengths: Mapping[str, int]) -> int:
    """The bytes that a run writes, which stand for its time."""
    bytes_of = _measure(lengths)
    return sum(bytes_of(value) for node in graph.walk() for value in node.outputs if value)


def peak_bytes(graph: Graph, lengths: Mapping[str, int]) -> int:
    """The most that the inputs and the live tensors take at once, with the nodes run in order. Weights are apart."""
    bytes_of = _measure(lengths)

    def peak_of(graph: Graph) -> int:
        nodes = [node for node in graph.nodes if node.alive]
        last_use = {value: node for node in nodes for inner in node.nested() for value in inner.inputs}
        for value in graph.outputs:
            last_use.pop(value, None)
        freed = dict.fromkeys(nodes, 0)
        live = peak = sum(map(bytes_of, graph.inputs))
        for node in nodes:
            for value in filter(None, node.outputs):
                size = bytes_of(value)
                live += size
                if value in last_use:
                    freed[last_use[value]] += size
            peak = max(peak, live + max(map(peak_of, node.subgraphs), default=0))
            live -= freed[node]
        return peak

    return peak_of(graph)
