"""What the user says about a model that takes pictures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from onnxfit.data.pixel_units import require_byte_units
from onnxfit.data.preprocessing import Preparation, Size, require_suited
from onnxfit.errors import UsageError
from onnxfit.files.guard import Role, protect
from onnxfit.graph import dtypes
from onnxfit.graph.value import Value


@dataclass(frozen=True, kw_only=True)
class VisionOptions:
    """None leaves a matter to the model's metadata, or to the default of its family."""

    layout: str | None = None
    labels: Path | None = None
    anchors: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool | None = None

    def __post_init__(self) -> None:
        require_byte_units(self.mean, self.std)

    def protect_files(self) -> None:
        protect(Role.LABELS, self.labels)
        protect(Role.ANCHORS, self.anchors)  # Unless they are numbers.

    def preparation(self, usual: Preparation, image: Value) -> Preparation:
        if image.dtype in dtypes.INTEGERS:
            usual = replace(usual, mean=(0.0,), std=(1.0,))
        chosen = replace(
            usual,
            mean=usual.mean if self.mean is None else tuple(self.mean),
            std=usual.std if self.std is None else tuple(self.std),
            bgr=usual.bgr if self.bgr is None else self.bgr,
        )
        require_suited(chosen, channels=3)
        return chosen


def parse_size(text: str | int | Sequence[int], flag: str) -> Size:
    """The height and then the width. One number stands for both."""
    words = re.split(r"[xX,\s]+", text.strip()) if isinstance(text, str) else [str(n) for n in np.ravel(text)]
    if len(words) > 2 or not all(word.isdecimal() and 8 <= int(word) <= 16384 for word in words):
        raise UsageError(f"{flag} takes a size such as 1280x720, with sides from 8 to 16384")
    return Size(int(words[0]), int(words[-1]))


def parse_camera(text: str | Sequence[int]) -> Size:
    """A camera's size is written with the width first."""
    width, height = parse_size(text, "--camera")
    return Size(height, width)
