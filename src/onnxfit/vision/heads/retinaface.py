"""RetinaFace, whose priors are not in the file. Each set of priors is a layout."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from onnxfit.data.preprocessing import Fit, Preparation, Size
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.geometry.keypoints import Keypoints, emit_point_scores, with_point_scores
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts

_PLACE_VARIANCE, _SIZE_VARIANCE = 0.1, 0.2
_POINTS = 5


@dataclass(frozen=True, kw_only=True)
class RetinaFace(Head):
    """offsets `[1, A, 4]`, scores `[1, A, 2]` and landmarks `[1, A, 10]`, with Pytorch_Retinaface's priors"""

    name = "retinaface"
    title = "RetinaFace"
    task = Keypoints.task
    preparation = Preparation(mean=(104.0, 117.0, 123.0), std=(1.0,), bgr=True, fit=Fit.LETTERBOX)
    iou = 0.4
    names = ("face",)
    sides: ClassVar[dict[int, tuple[int, ...]]] = {8: (16, 32), 16: (64, 128), 32: (256, 512)}  # By stride.
    may_be_a_resnet: ClassVar[bool] = True

    has_logits: bool = False  # As when it is exported for training.

    def match(self, facts: ModelFacts) -> Layout | None:
        found = {matrix.columns: matrix for matrix in structure.matrices(facts)}
        if len(facts.outputs) != 3 or found.keys() != {4, 2, 2 * _POINTS}:
            return None
        if {matrix.rows for matrix in found.values()} != {len(self._priors(facts.size)[0])}:
            return None
        names = [found[columns].name for columns in (4, 2, 2 * _POINTS)]
        head = replace(self, has_logits=tracing.are_plain([facts.outputs[names[1]].producer]))
        return head.layout(facts, names, classes=1, geometry=Keypoints(_POINTS))

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        offsets, scores, _ = (facts.outputs[name] for name in layout.outputs)
        if "Softmax" not in tracing.last_ops(scores) or tracing.last_ops(offsets) & {"Exp", "Mul"}:
            return None
        if not self.may_be_a_resnet and any(node.op == "MaxPool" for node in tracing.earlier_nodes(offsets)):
            return None
        return f"it has undecoded offsets, a Softmax of two and five points for each of {scores.size(-2):,} priors"

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        (offsets, scores, points), (centres, sides) = map(decoding.as_matrix, outputs), self._priors(layout.size)
        face = decoding.sigmoid(scores[:, 1:] - scores[:, :1]) if self.has_logits else scores[:, 1:]
        sizes = np.exp(offsets[:, 2:] * _SIZE_VARIANCE) * sides
        boxes = decoding.corners(np.column_stack([centres + offsets[:, :2] * _PLACE_VARIANCE * sides, sizes]))
        places = np.tile(centres, _POINTS) + points * _PLACE_VARIANCE * sides
        return decoding.with_classes(layout, boxes, face, with_point_scores(places, 2))

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        (offsets, scores, points), (centres, sides) = decoding.emit_matrices(op, outputs), self._priors(layout.size)
        face = decoding.emit_columns(op, op.Softmax(scores) if self.has_logits else scores, 1)
        shift, log_size = decoding.emit_centre_and_size(op, offsets)
        centre = op.Add(op.Mul(shift, _PLACE_VARIANCE * sides), centres)
        boxes = decoding.emit_corners(op, centre, op.Mul(op.Exp(op.Mul(log_size, _SIZE_VARIANCE)), sides))
        places = decoding.emit_points(op, points, _PLACE_VARIANCE * sides, centres)
        return Candidates(boxes, face, emit_point_scores(op, places, 2))

    def _priors(self, size: Size) -> tuple[Array, Array]:
        """Their centres and sides: by level, row, column and side."""
        centres, sides = [], []
        for stride, lengths in self.sides.items():
            cells = decoding.cell_grid(*structure.grid_size(size, stride))
            centres.append(np.repeat((cells + 0.5) * stride, len(lengths), 0))
            sides.append(np.tile(np.array(lengths, np.float32), len(cells)))
        return np.concatenate(centres), np.concatenate(sides)[:, None]


class RetinaFaceMobile(RetinaFace):
    """the same, with the priors of Face-Detector-1MB's MobileNet"""

    name = "retinaface-1mb"
    sides: ClassVar = {8: (10, 20), 16: (32, 64), 32: (128, 256)}
    may_be_a_resnet = False


class RetinaFaceRfb(RetinaFace):
    """the same, with the priors of Face-Detector-1MB's RFB and slim models"""

    name = "retinaface-rfb"
    sides: ClassVar = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}
