"""A mask as the part of a picture around it, and as COCO's run lengths and YOLO's polygon."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxfit.backports import ignoring_warnings
from onnxfit.data.preprocessing import Size, resized
from onnxfit.graph.dtypes import Array

_Point = tuple[int, int]


@dataclass(frozen=True)
class Patch:
    """Nothing outside it is set."""

    left: int
    top: int
    pixels: Array  # Of bool.

    @classmethod
    def around(cls, whole: Array) -> "Patch":
        rows, columns = np.flatnonzero(whole.any(1)), np.flatnonzero(whole.any(0))
        if not len(rows):
            return cls(0, 0, np.zeros((0, 0), bool))
        return cls(int(columns[0]), int(rows[0]), whole[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] > 0)

    @classmethod
    def of_outline(cls, outline: list[Array] | dict[str, Any], picture: Size) -> "Patch":
        """From polygons in fractions, or COCO's run lengths."""
        from pycocotools import mask

        if isinstance(outline, list):
            polygons = [(polygon * picture[::-1]).ravel().tolist() for polygon in outline]
            encoded = mask.merge(mask.frPyObjects(polygons, *picture))
        else:
            encoded = mask.frPyObjects(outline, *outline["size"]) if isinstance(outline["counts"], list) else outline
        with ignoring_warnings():  # Some of its releases use a call that NumPy 2 deprecates.
            whole = mask.decode(encoded)
        return cls.around(whole if whole.shape == picture else resized(whole[..., None], *picture)[..., 0])

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    def shared(self, other: "Patch") -> int:
        left, top = max(self.left, other.left), max(self.top, other.top)
        own, others = (x.pixels[top - x.top :, left - x.left :] for x in (self, other))
        height, width = map(min, own.shape, others.shape)
        return int(np.count_nonzero(own[:height, :width] & others[:height, :width]))

    def run_lengths(self, picture: Size) -> list[int]:
        """Down the picture's columns, zeros first."""
        columns, rows = np.nonzero(np.diff(np.pad(self.pixels, ((1, 1), (0, 0))), axis=0).T)
        # A run that ends at the bottom and goes on at the next top changes twice in one place.
        places, counts = np.unique((columns + self.left) * picture.height + rows + self.top, return_counts=True)
        changes = places[(counts == 1) & (places < picture.height * picture.width)]
        return np.diff([0, *changes.tolist(), picture.height * picture.width]).tolist()

    def polygon(self) -> Array:
        """[points, 2], along the pixels' edges. YOLO has one for each object, so islands and holes hang on threads."""
        polygon, *others = sorted(_loops(self.pixels), key=len, reverse=True) or [np.zeros((0, 2), int)]
        for loop in others:
            at = int(np.square(polygon - loop[0]).sum(1).argmin())
            polygon = np.concatenate([polygon[: at + 1], loop, loop[:1], polygon[at:]])
        return polygon + np.array([self.left, self.top])


def _loops(pixels: Array) -> list[Array]:
    """The corners of each boundary, with the set pixels on its right."""
    padded = np.pad(pixels, 1)
    onward: dict[_Point, list[_Point]] = {}
    sides = (
        (padded[:-2, 1:-1], (0, 0), (1, 0)),
        (padded[1:-1, 2:], (1, 0), (1, 1)),
        (padded[2:, 1:-1], (1, 1), (0, 1)),
        (padded[1:-1, :-2], (0, 1), (0, 0)),
    )
    for neighbours, start, end in sides:
        for y, x in np.argwhere(pixels & ~neighbours).tolist():
            onward.setdefault((x + start[0], y + start[1]), []).append((x + end[0], y + end[1]))
    loops = []
    for point in onward:
        walked = []
        while onward[point]:
            walked.append(point := onward[point].pop())
        if walked:
            loop = np.array(walked)
            loops.append(loop[(np.roll(loop, -1, 0) - loop != loop - np.roll(loop, 1, 0)).any(1)])
    return loops
