"""The layouts of DeepStream-Yolo's sibling parsers. Only a record or `--layout` names them."""

import numpy as np

from onnxfit.data.preprocessing import Size
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure
from onnxfit.vision.geometry.keypoints import Keypoints
from onnxfit.vision.geometry.masks import BoxMasks
from onnxfit.vision.head import Candidates, Head, Layout, Listing, ModelFacts


class DeepStreamSegment(Head):
    """`[1, N, 6 + H / 4 * W / 4]`: corners, score, class, and the mask within the box"""

    name = "deepstream-seg"
    title = "DeepStream-Yolo-Seg's rows"
    task = BoxMasks.task
    iou = None
    listing = Listing.ROWS

    def match(self, facts: ModelFacts) -> Layout | None:
        found, grid = structure.only_matrix(facts), mask_grid(facts.size)
        if found is None or found.columns != 6 + grid.height * grid.width:
            return None
        return self.layout(facts, [found.name], classes=None, geometry=BoxMasks(grid=grid))

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        return decoding.as_matrix(outputs[0])

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        (rows,) = decoding.emit_matrices(op, outputs)
        boxes, score, label, masks = op.several("Split", 4, rows, [4, 1, 1, rows.size(2) - 6], axis=2)
        return Candidates(boxes, decoding.emit_scores_by_label(op, layout, score, label), masks)


class DeepStreamPose(Head):
    """`[1, N, 5 + points * 3]`: corners, score, and x, y and a score for each keypoint"""

    name = "deepstream-pose"
    title = "DeepStream-Yolo-Pose's rows"
    task = Keypoints.task

    def match(self, facts: ModelFacts) -> Layout | None:
        found = structure.only_matrix(facts)
        if not facts.is_named or found is None or found.columns <= 5 or (found.columns - 5) % 3:
            return None
        return self.layout(facts, [found.name], classes=1, geometry=Keypoints((found.columns - 5) // 3))

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        return np.insert(decoding.as_matrix(outputs[0]), 5, 0, axis=1)

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        (rows,) = decoding.emit_matrices(op, outputs)
        return Candidates(*op.several("Split", 3, rows, [4, 1, rows.size(2) - 5], axis=2))


def mask_grid(size: Size) -> Size:
    """The parser takes it from the input's size."""
    return Size(size.height // 4, size.width // 4)
