"""The shapes that heads look for among a model's outputs."""

from collections import defaultdict
from typing import NamedTuple

from onnxfit.data.preprocessing import Size
from onnxfit.graph.value import Value
from onnxfit.vision import tracing
from onnxfit.vision.head import ModelFacts
from onnxfit.vision.tracing import Makers

_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32))
_STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
_MOST_PROTOTYPE_STRIDE = 8


class Matrix(NamedTuple):
    """An output of two axes, apart from a batch of one."""

    name: str
    rows: int
    columns: int


class Map(NamedTuple):
    """An output with channels for each cell of a grid over the input."""

    name: str
    channels: int
    stride: int
    channels_last: bool


def matrices(facts: ModelFacts) -> list[Matrix]:
    return [
        Matrix(name, value.size(-2), value.size(-1))
        for name, value in facts.outputs.items()
        if value.is_static and (value.rank == 2 or (value.rank == 3 and value.dims[0] == 1))
    ]


def maps(facts: ModelFacts) -> list[Map]:
    """The finest first."""
    found = []
    for name, value in facts.outputs.items():
        if value.is_static and value.rank == 4 and len(axes := channel_axes(value, facts.size)) == 1:
            area = value.sizes[1:3] if axes == [3] else value.sizes[2:]
            strides = [stride for stride in _STRIDES if grid_size(facts.size, stride) == area]
            found += [Map(name, value.size(axes[0]), stride, axes == [3]) for stride in strides[:1]]
    return sorted(found, key=lambda one: one.stride)


def channel_axes(value: Value, size: Size) -> list[int]:
    """Which of a map's axes 1 and 3 may hold its channels: by its last layer, or else by the input's proportions."""
    if (axis := tracing.channel_axis(value)) in (1, 3):
        return [axis]
    areas = {1: value.sizes[2:], 3: value.sizes[1:3]}
    return [
        axis
        for axis, (height, width) in areas.items()
        if abs(height * size.width - width * size.height) < max(size)  # A grid rounds by less than a cell.
    ]


def prototypes(facts: ModelFacts) -> Map | None:
    """The one map that is no level of a head: it is the finest, and has other channels."""
    found = maps(facts)
    if not found or found[0].stride > _MOST_PROTOTYPE_STRIDE:
        return None
    return None if any(level.channels == found[0].channels for level in found[1:]) else found[0]


def level_maps(facts: ModelFacts, *, beside_prototypes: bool = False) -> list[Map]:
    """All the outputs, if they are maps of the same channels at different strides."""
    found = maps(facts)
    levels = found[1:] if beside_prototypes and len(found) > 2 and prototypes(facts) else found
    is_alike = len({(x.channels, x.channels_last) for x in levels}) == 1
    is_whole = len(found) == len(facts.outputs) and len({x.stride for x in levels}) == len(levels)
    return levels if is_alike and is_whole else []


def raw_levels(facts: ModelFacts) -> dict[str, Value]:
    """The outputs of shape [1, anchors, height, width, channels]."""
    return {name: value for name, value in facts.outputs.items() if value.is_static and value.rank == 5}


def only_matrix(facts: ModelFacts, *, beside_prototypes: bool = False) -> Matrix | None:
    """Exporters often leave the raw levels beside it."""
    found = matrices(facts)
    beside = len(raw_levels(facts)) + (len(maps(facts)) if beside_prototypes else 0)
    is_usual = len(facts.outputs) == 1 + beside and all(matrix.rows > 1 for matrix in found)
    return found[0] if len(found) == 1 and (facts.is_named or is_usual) else None


def only_list(facts: ModelFacts, *, beside_prototypes: bool = False) -> str | None:
    """The one output, whose rows may be as many as the model found."""
    beside = prototypes(facts) if beside_prototypes else None
    names = [name for name in facts.outputs if beside is None or name != beside.name]
    shape = facts.outputs[names[0]].shape or () if len(names) == 1 else ()
    is_a_list = len(shape) == 3 or (len(shape) == 2 and (shape[0] != 1 or facts.is_named))
    return names[0] if is_a_list and isinstance(shape[-1], int) else None


def scores_and_boxes(facts: ModelFacts, *, least_scores: int = 2) -> tuple[Matrix, Matrix] | None:
    """Two outputs with a row for each candidate. If both have four columns, only a name tells them apart."""

    def is_named_for_boxes(matrix: Matrix) -> bool:
        return "box" in matrix.name.lower() or matrix.name == "dets"

    found = matrices(facts)
    if len(found) != 2:
        return None
    scores, boxes = sorted(found, key=lambda matrix: (matrix.columns == 4, is_named_for_boxes(matrix)))
    is_clear = scores.columns != 4 or is_named_for_boxes(boxes)
    fits = scores.rows == boxes.rows and boxes.columns == 4 and scores.columns >= least_scores
    return (scores, boxes) if fits and is_clear else None


def by_level(facts: ModelFacts, widths: tuple[int, ...], strides: tuple[int, ...], per_cell: int = 1) -> list[str]:
    """All the outputs, by width and then by stride, if each is one of these for the cells of a level."""
    names = defaultdict(list)
    for matrix in matrices(facts):
        names[matrix.rows, matrix.columns].append(matrix.name)
    wanted = [(per_cell * cell_count(facts.size, stride), width) for width in widths for stride in strides]
    found = [names[shape].pop(0) for shape in wanted if names[shape]]
    return found if len(found) == len(wanted) == len(facts.outputs) else []


def grid_size(size: Size, stride: int) -> Size:
    return Size(-(-size.height // stride), -(-size.width // stride))


def cell_count(size: Size, stride: int) -> int:
    height, width = grid_size(size, stride)
    return height * width


def strides_for(candidates: int, size: Size, per_cell: int = 1) -> tuple[int, ...]:
    """The usual strides whose grids give this many candidates, or none."""
    for strides in _STRIDE_SETS:
        if per_cell * sum(cell_count(size, stride) for stride in strides) == candidates:
            return strides
    return ()


def are_probabilities(columns: Makers) -> bool:
    """Each comes from a Sigmoid, perhaps with a constant factor."""
    return all(
        node is not None
        and (
            node.op == "Sigmoid"
            or (node.op == "Mul" and all(x.is_constant or x.made_by("Sigmoid") for x in node.inputs))
        )
        for node in columns
    )


def is_rtdetr(facts: ModelFacts) -> bool:
    return facts.metadata.get("head") == "RTDETRDecoder"
