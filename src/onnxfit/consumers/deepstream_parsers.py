"""DeepStream-Yolo's parser and its siblings: which of them reads a detector, and the rows that it reads."""

from dataclasses import dataclass, field

from onnxfit.consumers.wrapping import DetectorWrapper
from onnxfit.graph.value import Value
from onnxfit.vision.box_masks import emit_box_masks
from onnxfit.vision.decoding import emit_rows
from onnxfit.vision.geometry.keypoints import Keypoints
from onnxfit.vision.geometry.masks import BoxMasks, Masks
from onnxfit.vision.geometry.upright import UPRIGHT, Geometry
from onnxfit.vision.heads.deepstream import DeepStreamPose, DeepStreamSegment, mask_grid
from onnxfit.vision.heads.end2end import EndToEnd
from onnxfit.vision.nms import NmsOptions, emit_detections
from onnxfit.vision.rows import emit_best

_FACE_POINTS = 5
_ONE_OUTPUT = "a checkout whose parser reads one output; those of 2023 read several, and would misread this model"
_OWN_APP = "deepstream-app draws only the boxes; the keypoints are drawn by that repository's own deepstream.py"


@dataclass(frozen=True, kw_only=True)
class Parser:
    repository: str = "DeepStream-Yolo"
    library: str = "libnvdsinfer_custom_impl_Yolo.so"
    function: str = "NvDsInferParseYolo"
    head: str = EndToEnd.name  # That which reads its rows here.
    has_instances: bool = False  # It fills each object's mask, if only with keypoints.
    fixed_iou: float | None = None  # That of its own NMS, for which it knows one class.
    notes: list[str] = field(default_factory=list)

    @property
    def draws_masks(self) -> bool:
        return self.head == DeepStreamSegment.name

    @property
    def keys(self) -> dict[str, object]:
        if not self.has_instances:
            return {"parse-bbox-func-name": self.function, "custom-lib-path": self.library}
        keys = {"parse-bbox-instance-mask-func-name": self.function, "custom-lib-path": self.library}
        return {**keys, "output-instance-mask": 1, **({"segmentation-threshold": 0.5} if self.draws_masks else {})}


def parser_for(geometry: Geometry, labels: list[str]) -> Parser:
    if isinstance(geometry, Masks):
        return _sibling("Seg", DeepStreamSegment.name, None, [f"take {_ONE_OUTPUT}"])
    if not isinstance(geometry, Keypoints):
        return Parser()
    kind = "Face" if geometry.count == _FACE_POINTS and labels == ["face"] else "Pose"
    return _sibling(kind, DeepStreamPose.name, DeepStreamPose.iou, [f"take {_ONE_OUTPUT}", _OWN_APP])


def emit_output(wrapper: DetectorWrapper, nms: NmsOptions) -> tuple[Value, Geometry, float | None]:
    """The rows, what they hold beside boxes, and the threshold of the NMS that is still to do."""
    op, found, geometry, size = wrapper.op, wrapper.decode(), nms.geometry, wrapper.size
    if geometry == UPRIGHT:
        return emit_rows(op, found), UPRIGHT, nms.iou
    assert found.extras is not None
    if isinstance(geometry, Keypoints):
        return op.concat([found.boxes, emit_best(op, found.scores), found.extras], 2), geometry, nms.iou
    found = emit_detections(op, found, size, nms)
    if not isinstance(geometry, Masks):
        return emit_rows(op, found._replace(extras=None)), UPRIGHT, None
    if (prototypes := wrapper.prototypes()) and found.extras:
        found = found._replace(extras=emit_box_masks(op, found.boxes, found.extras, prototypes, size, mask_grid(size)))
    return emit_rows(op, found), BoxMasks(grid=mask_grid(size)), None


def _sibling(kind: str, head: str, fixed_iou: float | None, notes: list[str]) -> Parser:
    return Parser(
        repository=f"DeepStream-Yolo-{kind}",
        library=f"libnvdsinfer_custom_impl_Yolo_{kind.lower()}.so",
        function=f"NvDsInferParseYolo{kind}",
        head=head,
        has_instances=True,
        fixed_iou=fixed_iou,
        notes=notes,
    )
