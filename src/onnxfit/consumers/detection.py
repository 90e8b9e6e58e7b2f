"""What the consumers of detectors share: opening one, and checking that its wrapping finds the same boxes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from onnxfit.consumers.consumer import Request, Wrapped
from onnxfit.consumers.wrapping import DetectorWrapper, notes_on_defaults
from onnxfit.data.preprocessing import Placement, Preparation, Size
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph.dtypes import Array
from onnxfit.verdicts import Status
from onnxfit.vision.agreement import BoxReport, Sides, check_decoding, check_on_pictures, finder
from onnxfit.vision.batches import check_batch
from onnxfit.vision.before_nms import before_nms
from onnxfit.vision.detector import USUAL_SIZE, Detector
from onnxfit.vision.image_model import ImageModel


class Original:
    """The user's detector, with the thresholds that apply to it."""

    def __init__(self, request: Request, usual_size: Size = USUAL_SIZE) -> None:
        self._request, self._pictures = request, request.pictures
        vision, nms = request.options.vision, request.options.nms
        self._whole = Detector(request.image_model(usual_size), vision)
        self.detector, nms = before_nms(self._whole, vision, nms) or (self._whole, nms)
        self.layout, self.labels = self.detector.layout, self.detector.labels
        self.nms = nms.for_layout(self.layout)

    def wrapper(self) -> DetectorWrapper:
        """With a dynamic batch, if the user asked for more than one picture."""
        if not self._request.options.is_batched:
            return DetectorWrapper(self.detector)
        wrapper, single = DetectorWrapper(self.detector, self._batched), self.detector.model.graph.named_outputs
        for name in self.layout.outputs:
            output, batch = wrapper.outputs[name], wrapper.graph.inputs[0].dims[0]
            if not single[name].is_static or output.shape != (batch, *single[name].dims[1:]):
                raise UsageError(
                    f"--batch-size needs outputs of a fixed size for each picture, and a batch gives {output}"
                )
        return wrapper

    @cached_property
    def _batched(self) -> Source:
        return self._request.free_batch(self.detector.model.for_wrapping())

    def wrapped_as(
        self, source: Source, preparation: Preparation, *, check: Callable[[Source], BoxReport], notes: list[str]
    ) -> Wrapped:
        if self.detector is not self._whole:
            notes = [
                "the model's own NMS, whose lengths depend on the data, is cut off and replaced. The stricter of its "
                f"thresholds and yours hold: a confidence of {self.nms.confidence:g} and an IoU of {self.nms.iou:g}",
                *notes,
            ]
        return Wrapped(
            source=source,
            recognised=str(self.layout),
            labels=self.labels,
            preparation=preparation,
            nms=self.nms,
            check=check,
            notes=[*self.layout.warnings, *notes_on_defaults(self.detector.names, self.layout.preparation), *notes],
        )

    def check(
        self,
        fitted: Source,
        *,
        half: bool,
        has_threshold: bool = False,
        stretched_to: Placement | None = None,
        cluster: Callable[[Array, float], Array] | None = None,
    ) -> BoxReport:
        """`stretched_to` is how the consumer resizes, and `cluster` its own step on the boxes above a score.

        `has_threshold` says that the model itself drops what scores less than the confidence.
        """
        original, result = self.detector, Detector(ImageModel(fitted, self.layout.size))
        decoding = check_decoding(original, result, stretched_to, self.nms.confidence if has_threshold else 0)
        batch_size = self._request.options.batch_size or 1
        if batch_size > 1 and (fault := check_batch(result, fitted, self._pictures, batch_size)):
            return BoxReport(Status.MISMATCH, fault)
        if decoding.status is Status.MISMATCH or not self._pictures:
            return decoding
        remaining = replace(self.nms, iou=result.layout.iou)
        sides = Sides(
            original=finder(self._whole, self.nms, stretched_to=stretched_to, cluster=cluster),
            result=finder(result, remaining, cluster=cluster),
            half=finder(result, remaining, half=True, cluster=cluster) if half else None,
            own_resize=finder(original, self.nms) if stretched_to else None,
        )
        return check_on_pictures(
            self._pictures,
            sides,
            confidence=self.nms.confidence,
            least_share=self._request.options.min_match,
            names=result.names,
        )
