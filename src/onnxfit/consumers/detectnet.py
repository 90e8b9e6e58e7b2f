"""jetson-inference's detectNet. Everything here is read from its source; none of it was run on a board."""

import numpy as np

from onnxfit.consumers.wrapping import Suppression, Wrapper, record_of
from onnxfit.detectors import in_graph
from onnxfit.detectors.boxes import areas, intersections
from onnxfit.detectors.frames import Placement
from onnxfit.detectors.layout import Layout, Pixels
from onnxfit.files.read import Source
from onnxfit.graph.dtypes import Array
from onnxfit.targets.releases import Target

PIXELS = Pixels((127.5,), (127.5,), fit="nearest")
_MERGING_OVERLAP = 0.75


def drops_batch_axis(target: Target) -> bool:
    """On TensorRT 10 jetson-inference no longer strips the batch axis from outputs, and reads them as if it had."""
    return target.is_tensorrt and target.opset >= 20


def merges_classes(target: Target) -> bool:
    """Builds up to L4T R35.2.1 keep only the better of two overlapping boxes of different classes."""
    return target.name in ("trt-7.0", "trt-7.1", "trt-7.2", "trt-8.0", "trt-8.2", "trt-8.4")


def wrap(
    source: Source, layout: Layout, names: list[str], where: Placement, rules: Suppression, batch_axis: bool
) -> Source:
    wrapper = Wrapper(source)
    wrapper.feed("data", PIXELS, layout.pixels, where)
    op = wrapper.op
    found = in_graph.decode(op, layout, [wrapper.outputs[name] for name in layout.outputs], len(names))
    if rules.iou is not None:
        found = in_graph.suppressed(
            op, in_graph.strongest(op, found, rules.candidates), layout.size, rules.iou, rules.agnostic
        )
    boxes = op.Div(op.Sub(found.boxes, [where.left, where.top] * 2), [where.width, where.height] * 2)
    background = op.Mul(op.slice(found.scores, 1, 0, 1), 0)
    outputs = {"coverage": op.concat([background, found.scores], 1), "bboxes": boxes}
    outputs = {name: op.unsqueeze(value, [0] * batch_axis) for name, value in outputs.items()}
    return wrapper.finish(outputs, names, record_of("ssd", PIXELS, None))


def clustered(rows: Array, threshold: float, across_classes: bool) -> Array:
    """What detectNet makes of rows in tensor order: it has no suppression, and grows a box to enclose its like."""
    kept = np.zeros((0, 6))
    for row in rows[rows[:, 4] >= threshold]:
        overlaps = intersections(row, kept) > _MERGING_OVERLAP * np.maximum(areas(row), areas(kept))
        (partners,) = np.nonzero(overlaps & ((kept[:, 5] == row[5]) | across_classes))
        if not len(partners):
            kept = np.vstack([kept, row])
        elif (other := kept[partners[0]])[5] == row[5]:
            other[:2], other[2:5] = np.minimum(other[:2], row[:2]), np.maximum(other[2:5], row[2:5])
        elif row[4] > other[4]:
            other[:] = row
    return kept[np.argsort(-areas(kept), kind="stable")]
