"""What a detector's outputs mean, and how it wants its pictures."""

from dataclasses import dataclass, replace
from typing import Any

from onnxfit.graph.dtypes import Array

METADATA_KEY = "onnxfit.detector"
PADDING_PIXEL = 114
STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32))


@dataclass(frozen=True)
class Pixels:
    """The input is `(pixel - mean) / std` on 0 to 255. `fit` is letterbox, corner, stretch or nearest."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    bgr: bool = False
    fit: str = "letterbox"

    def changed(self, **given: Any) -> "Pixels":
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def __str__(self) -> str:
        mean, std = (",".join(f"{number:g}" for number in numbers) for numbers in (self.mean, self.std))
        return f"{'BGR' if self.bgr else 'RGB'}, (pixel - {mean}) / {std}"


IMAGENET = Pixels((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), fit="stretch")


@dataclass(frozen=True)
class Family:
    title: str
    pixels: Pixels
    iou: float | None  # None if it needs no suppression.


FAMILIES = {
    "yolov5": Family("YOLOv5 or v7, decoded", Pixels(), 0.45),
    "yolov5-raw": Family("YOLOv5 or v7, raw heads", Pixels(), 0.45),
    "yolov8": Family("YOLOv8 or YOLO11", Pixels(), 0.7),
    "end2end": Family("end-to-end YOLO", Pixels(), None),
    "yolox": Family("YOLOX, undecoded", Pixels(std=(1.0,), bgr=True, fit="corner"), 0.45),
    "yolox-decoded": Family("YOLOX, decoded", Pixels(std=(1.0,), bgr=True, fit="corner"), 0.45),
    "ssd": Family("SSD-style scores and boxes", Pixels((127.0,), (128.0,), fit="stretch"), 0.45),
    "detr": Family("DETR", IMAGENET, None),
}


@dataclass(frozen=True)
class Layout:
    family: str
    outputs: tuple[str, ...]  # Scores before boxes; raw heads from the finest grid to the coarsest.
    classes: int | None  # Without a background class. None where the rows name their own class.
    size: tuple[int, int]  # The input's height and width.
    pixels: Pixels
    iou: float | None
    strides: tuple[int, ...] = ()
    anchors: Array | None = None  # [level, anchor, width and height]
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        classes = "" if self.classes is None else f", {self.classes} class{'es' * (self.classes != 1)}"
        return f"{FAMILIES[self.family].title}{classes}"
