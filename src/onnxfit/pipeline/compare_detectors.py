"""`compare` in the terms of a detector's task."""

from onnxfit.backends.subject import Subject
from onnxfit.data.pictures import image_files
from onnxfit.data.preprocessing import Fit, Preparation, place
from onnxfit.data.samples import InputsLike, each_input, picture_paths
from onnxfit.errors import UsageError
from onnxfit.files.texts import metadata_of
from onnxfit.vision.agreement import LEAST_SHARE, BoxReport, Finder, Sides, as_one_class, check_on_pictures, finder
from onnxfit.vision.detector import USUAL_SIZE, Detector, open_detector
from onnxfit.vision.geometry.upright import UPRIGHT
from onnxfit.vision.nms import NmsOptions
from onnxfit.vision.options import VisionOptions
from onnxfit.vision.recognition import RECORD_KEY


def compare_detectors(
    first: Subject, second: Subject, inputs: InputsLike | None, images: Preparation | None, required: bool
) -> BoxReport | None:
    """None unless both are recognised detectors and the inputs are pictures. An adapted one sets how both see them."""
    paths = picture_paths(inputs)
    try:
        if not paths or len(paths) < len(each_input(inputs)) or "reference" in (first.backend, second.backend):
            raise UsageError("--detections needs pictures as --inputs, and another backend than reference")
        a, b = (open_detector(s.engine or s.source, USUAL_SIZE, _overrides(s, images)) for s in (first, second))
    except UsageError:
        if required:
            raise
        return None
    return check_on_pictures(
        [file for path in paths for file in image_files(path)],
        Sides(original=_side(a, b, first.backend), result=_side(b, a, second.backend)),
        confidence=NmsOptions().confidence,
        least_share=LEAST_SHARE,
        names=a.names or b.names,
    )


def _side(detector: Detector, peer: Detector, backend: str) -> Finder:
    """If only its peer is adapted, it gets what that consumer does: stretched frames, its NMS, or one class."""
    own, other = detector.layout, peer.layout
    is_stretched = other.preparation.fit is Fit.NEAREST and own.preparation.fit is not Fit.NEAREST
    is_original = RECORD_KEY in peer.model.metadata and RECORD_KEY not in detector.model.metadata
    is_merged = is_original and other.classes == 1 and own.classes != 1 and own.geometry == other.geometry != UPRIGHT
    return finder(
        detector,
        NmsOptions(iou=other.iou if is_original and other.iou is not None else own.iou, agnostic=is_merged),
        cluster=as_one_class if is_merged else None,
        stretched_to=place(other.size, own.size, own.preparation.fit) if is_stretched else None,
        half=backend == "half",
        on_tensorrt=backend == "tensorrt",
    )


def _overrides(subject: Subject, images: Preparation | None) -> VisionOptions:
    """What the user changed overrides the head's default, but not what an adapted model has recorded."""
    if images is None or RECORD_KEY in metadata_of(subject.source.skeleton):
        return VisionOptions()
    usual = Preparation()
    return VisionOptions(
        mean=None if images.mean == usual.mean else images.mean,
        std=None if images.std == usual.std else images.std,
        bgr=images.bgr or None,
    )
