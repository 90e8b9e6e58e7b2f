"""How an Ultralytics head has decoded its boxes. Exporters differ in that, and no metadata says it."""

from typing import NamedTuple

import numpy as np

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.vision import tracing
from onnxfit.vision.tracing import Makers

_MOST_FRACTION = 4  # The mean cell lies at about 0.5 in fractions, and at half the input's side in pixels.


class BoxForm(NamedTuple):
    has_corners: bool  # And not a centre and a size.
    in_fractions: bool | None  # None if the graph does not show its grid.


def box_form(columns: Makers) -> BoxForm:
    """Each side is the cell less or plus a distance, with constant factors before or after."""
    sides, factor = columns[:4], 1.0
    while len(set(sides)) == 1 and (scaling := _scaling(sides[0])):
        value, own = scaling
        axes = [axis for axis in range(value.rank) if value.dims[axis] == 4] if value.shape else []
        if not axes:
            break
        sides, factor = tracing.makers(value, axes[0]), factor * own
    has_corners = tracing.ops_of(sides) == ["Sub", "Sub", "Add", "Add"]
    far = sides[2]
    if far and far.op == "Sub":  # The size, as the far side less the near one.
        far = tracing.uncopied(far.inputs[0]).producer
    while scaling := _scaling(far):
        far, factor = tracing.uncopied(scaling[0]).producer, factor * scaling[1]
    grids = (
        [x for x in map(tracing.uncopied, far.inputs) if x.is_constant and x.count > 4]
        if far and far.op == "Add"
        else []
    )
    return BoxForm(has_corners, _mean(grids[0]) * factor < _MOST_FRACTION if grids else None)


def _scaling(node: Node | None) -> tuple[Value, float] | None:
    """What a Mul or Div by a constant scales, and by about how much."""
    if node is None or node.op not in ("Div", "Mul"):
        return None
    first, second = map(tracing.uncopied, node.inputs)
    if second.is_constant:
        return first, _mean(second) if node.op == "Mul" else 1 / (_mean(second) or 1)
    return (second, _mean(first)) if first.is_constant and node.op == "Mul" else None


def _mean(constant: Value) -> float:
    return float(np.abs(constant.array.astype(float)).mean())
