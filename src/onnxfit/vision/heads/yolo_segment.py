"""Ultralytics' instance segmentation: coefficients for each candidate, and prototypes to mix."""

from onnxfit.vision import structure, tracing
from onnxfit.vision.branch import Branch, Extra
from onnxfit.vision.geometry.masks import Masks
from onnxfit.vision.head import Layout, ModelFacts
from onnxfit.vision.heads.end2end import EndToEnd
from onnxfit.vision.heads.yolov8 import Yolov8
from onnxfit.vision.heads.yolov8_raw import Yolov8Raw
from onnxfit.vision.tracing import Makers


class Coefficients(Branch):
    has_prototypes = True

    def read(self, facts: ModelFacts, seen: Makers | None) -> Extra | None:
        found = structure.prototypes(facts)
        return found and Extra(found.channels, Masks(channels_last=found.channels_last), found.name)

    def evidence(self, layout: Layout, facts: ModelFacts, seen: Makers) -> str | None:
        if tracing.are_plain(seen):
            return f"{len(seen)} coefficients with no activation match the prototypes"
        return None


class Yolov8Segment(Yolov8):
    """`[1, 4 + classes + 32, N]`, and prototypes `[1, 32, H / 4, W / 4]`"""

    name = "yolov8-seg"
    task = Masks.task
    branch = Coefficients()


class EndToEndSegment(EndToEnd):
    """`[1, N, 6 + 32]`, and prototypes"""

    name = "end2end-seg"
    task = Masks.task
    branch = Coefficients()


class Yolov8RawSegment(Yolov8Raw):
    """`[1, 64 + classes + 32, H, W]` for each level, and prototypes"""

    name = "yolov8-raw-seg"
    task = Masks.task
    branch = Coefficients()
