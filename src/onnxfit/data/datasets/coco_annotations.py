"""The outlines and keypoints in COCO's JSON."""

from typing import Any

import numpy as np

from onnxfit.data.datasets.dataset import Annotation
from onnxfit.limits import MOST_PIXELS

KEYS = {Annotation.OUTLINE: "segmentation", Annotation.KEYPOINTS: "keypoints"}


def read(entry: dict[str, Any], wanted: Annotation | None) -> Any:
    """In pixels. None if the entry has only a box."""
    if wanted is None or not (given := entry.get(KEYS[wanted])):
        return None
    if wanted is Annotation.KEYPOINTS:
        return _points(given, 3, "keypoints")
    if isinstance(given, dict):
        return _run_lengths(given)
    polygons = [_points(polygon, 2, "polygon") for polygon in given]
    return [polygon for polygon in polygons if len(polygon) > 2] or None


def in_fractions(annotation: Any, size: tuple[float, float]) -> Any:
    if isinstance(annotation, list):
        return [polygon / size for polygon in annotation]
    return annotation / [*size, 1] if isinstance(annotation, np.ndarray) else annotation


def _points(numbers: Any, depth: int, kind: str) -> Any:
    points = np.array(numbers, float)
    if points.ndim != 1 or len(points) % depth or not (np.abs(points) < MOST_PIXELS**0.5 * 8).all():
        raise ValueError(f"its {kind} is not a list of {depth} numbers for each point, in pixels")
    return points.reshape(-1, depth)


def _run_lengths(given: dict[str, Any]) -> dict[str, Any]:
    (height, width), counts = map(int, given["size"]), given["counts"]
    if not 0 < height * width <= MOST_PIXELS or height < 0:
        raise ValueError(f"the size of its mask is {height} x {width}")
    if not isinstance(counts, str) and (min(counts) < 0 or sum(counts) != height * width):
        raise ValueError("the run lengths of its mask do not add up to the mask's size")
    return {"size": [height, width], "counts": counts}
