"""Whether a detector finds in a batch what it finds in each picture alone."""

from pathlib import Path

import numpy as np

from onnxfit.data.pictures import noise_picture, read_picture
from onnxfit.data.preprocessing import preprocess
from onnxfit.files.read import Source
from onnxfit.graph.dtypes import Array
from onnxfit.vision.boxes import above, best_first
from onnxfit.vision.detector import Detector, Prediction
from onnxfit.vision.geometry.upright import ToPicture
from onnxfit.vision.image_model import open_runner

_MOST_PICTURES, _COMPARED_ROWS = 4, 50
_LEAST_SHARE = 0.9  # A runtime may round a batch differently, and so tip a close call of NMS.


def check_batch(detector: Detector, batched: Source, files: list[Path], batch_size: int) -> str | None:
    """The fault, if any. `detector` reads the rows that `batched` gives. Noise fills up the pictures."""
    layout, runner, count = detector.layout, open_runner(batched), min(batch_size, _MOST_PICTURES)
    pictures = [read_picture(file) for file in files[:count]]
    pictures += [noise_picture(*layout.size, seed=seed) for seed in range(len(pictures), count)]
    feeds = [preprocess(picture, layout.size, layout.preparation) for picture in pictures]
    together = detector.model.run(runner, np.concatenate(feeds))
    for index, feed in enumerate(feeds):
        alone, within = detector.model.run(runner, feed), {name: x[index : index + 1] for name, x in together.items()}
        one, other = (Prediction.of(layout, outputs, ToPicture.same(layout.size)) for outputs in (alone, within))
        if min(_share_among(one.rows, other.rows), _share_among(other.rows, one.rows)) < _LEAST_SHARE:
            return f"picture {index + 1} of a batch of {count} gives other rows than it does alone"
    return None


def _share_among(rows: Array, others: Array) -> float:
    """Of the best rows, those that the others have too."""
    best, others = best_first(above(rows.astype(np.float32), 0))[:_COMPARED_ROWS], others.astype(np.float32)
    found = [
        (np.isclose(others[:, 4], row[4], rtol=0.02, atol=0) & (np.abs(others - row).max(1) <= 1)).any() for row in best
    ]
    return float(np.mean(found)) if found else 1.0
