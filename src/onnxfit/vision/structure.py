"""What heads look for in a model's outputs, and in the nodes that lead to them."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxfit.data.preprocessing import Size
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.vision.head import ModelFacts

_LAYERS = ("Conv", "Gemm", "MatMul")
_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32))


class Matrix(NamedTuple):
    """An output of two axes, apart from a batch of one."""

    name: str
    rows: int
    columns: int


def matrices(facts: ModelFacts) -> list[Matrix]:
    return [
        Matrix(name, value.size(-2), value.size(-1))
        for name, value in facts.outputs.items()
        if value.is_static and (value.rank == 2 or (value.rank == 3 and value.dims[0] == 1))
    ]


def raw_levels(facts: ModelFacts) -> dict[str, Value]:
    """The outputs of shape [1, anchors, height, width, channels]."""
    return {name: value for name, value in facts.outputs.items() if value.is_static and value.rank == 5}


def only_matrix(facts: ModelFacts) -> Matrix | None:
    """Exporters often leave the raw levels beside it."""
    found = matrices(facts)
    has_others = len(facts.outputs) > len(found) + len(raw_levels(facts))
    return found[0] if len(found) == 1 and (facts.is_named or not has_others) else None


def scores_and_boxes(facts: ModelFacts) -> tuple[Matrix, Matrix] | None:
    """Two outputs with a row for each candidate. If both have four columns, only a name tells them apart."""
    found = matrices(facts)
    if len(found) != 2:
        return None
    scores, boxes = sorted(found, key=lambda matrix: (matrix.columns == 4, "box" in matrix.name.lower()))
    is_clear = scores.columns != 4 or "box" in boxes.name.lower()
    return (
        (scores, boxes)
        if scores.rows == boxes.rows and boxes.columns == 4 and scores.columns > 1 and is_clear
        else None
    )


def grid_size(size: Size, stride: int) -> Size:
    return Size(-(-size.height // stride), -(-size.width // stride))


def strides_for(candidates: int, size: Size, per_cell: int = 1) -> tuple[int, ...]:
    """The usual strides whose grids give this many candidates, or none."""
    for strides in _STRIDE_SETS:
        grids = [grid_size(size, stride) for stride in strides]
        if per_cell * sum(grid.height * grid.width for grid in grids) == candidates:
            return strides
    return ()


def last_nodes(value: Value) -> Iterator[Node]:
    """The nodes between the last layers and a value."""
    nodes = [value.producer] if value.producer else []
    for node in nodes:
        if node.op not in _LAYERS:
            yield node
            nodes += [x.producer for x in node.inputs if x.producer and x.symbolic is None and x.producer not in nodes]


def last_ops(value: Value) -> set[str]:
    return {node.op for node in last_nodes(value)}
