"""Puts a consumer's input before a model, and its outputs after it."""

import json
from dataclasses import dataclass

import numpy as np
from onnx import helper

from onnxfit.detectors.frames import Placement
from onnxfit.detectors.layout import METADATA_KEY, PADDING_PIXEL, Pixels
from onnxfit.files.encode import describe
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.graph import dtypes, edit
from onnxfit.graph.value import Value
from onnxfit.rewrite.table import Table

MOST_CANDIDATES = 1024  # The largest K that old headers promise for TopK. A crowd of 40 objects can fill 512.


@dataclass(frozen=True)
class Suppression:
    iou: float | None
    candidates: int = MOST_CANDIDATES
    agnostic: bool = False
    confidence: float = 0.25  # Only where the graph has to choose how many boxes it returns.
    most: int = 100


def is_channels_last(image: Value) -> bool:
    return image.dims[-1] == 3 and image.dims[1] != 3


class Wrapper(Table):
    """`source` has one static image input."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.outputs = self.graph.named_outputs

    def feed(self, name: str, given: Pixels, wanted: Pixels, where: Placement) -> None:
        """A new float32 input that holds `given` pixels of the frame, which lies at `where` in the old one."""
        (old,), op = self.graph.inputs, self.op
        new = Value(name)
        new.dtype, new.shape = dtypes.FLOAT, (1, 3, where.height, where.width)
        new.declared = describe(new)
        order = slice(None, None, -1 if given.bgr != wanted.bgr else 1)
        mean, std, own_mean, own_std = (
            np.broadcast_to(numbers, 3).reshape(1, 3, 1, 1)
            for numbers in (given.mean[order], given.std[order], wanted.mean, wanted.std)
        )
        x = op.Gather(new, [2, 1, 0], axis=1) if given.bgr != wanted.bgr else new
        height, width = old.sizes[1:3] if is_channels_last(old) else old.sizes[2:]
        pads = [0, 0, where.top, where.left, 0, 0, height - where.height - where.top, width - where.width - where.left]
        # Old releases pad only with zeros, so the grey of the border is made zero for that moment.
        grey = (PADDING_PIXEL - own_mean) / own_std * any(pads)
        x = op.Add(op.Mul(x, std / own_std), (mean - own_mean) / own_std - grey)
        x = op.Add(op.Pad(x, pads), grey) if any(pads) else x
        x = op.transpose(x, [0, 2, 3, 1]) if is_channels_last(old) else x
        x = op.cast(op.Round(x) if old.dtype in dtypes.INTEGERS else x, old.dtype)
        edit.redirect(old, x)
        self.graph.inputs = [new]
        self.commit(at=0)

    def finish(
        self, outputs: dict[str, Value], names: list[str] | None = None, record: dict[str, object] | None = None
    ) -> Source:
        """`record` tells `detect` how to read the result."""
        self.commit(at=len(self.graph.nodes))
        edit.set_outputs(self.graph, list(outputs.values()))
        self.graph.declared_outputs = [describe(value, name) for name, value in outputs.items()]
        properties = metadata_of(self.model.shell)
        properties |= {"names": str(dict(enumerate(names)))} if names else {}
        helper.set_model_props(self.model.shell, properties | ({METADATA_KEY: json.dumps(record)} if record else {}))
        return self.snapshot()


def record_of(family: str, pixels: Pixels, iou: float | None) -> dict[str, object]:
    return {
        "version": 1,
        "family": family,
        "mean": pixels.mean,
        "std": pixels.std,
        "bgr": pixels.bgr,
        "fit": pixels.fit,
        "iou": iou,
    }
