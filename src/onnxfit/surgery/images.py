"""The image options of `edit`, checked against each other and against the model."""

import math
from collections.abc import Sequence

from onnxfit.data.pixel_units import is_for_unit_pixels, require_byte_units, require_one_unit
from onnxfit.errors import UsageError
from onnxfit.graph import dtypes
from onnxfit.graph.value import Value
from onnxfit.rewrite.editor import Editor
from onnxfit.surgery import bindings
from onnxfit.surgery.bindings import Feeding


def image_feeding(
    nhwc: bool, uint8: bool, bgr: bool, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Feeding | None:
    if std is not None and (0 in std or not all(map(math.isfinite, (*std, *(mean or ()))))):
        raise UsageError("--mean and --std have to be finite, and --std cannot be 0")
    if uint8:
        require_byte_units(mean, std)
    require_one_unit(mean, std)
    std = (255.0,) if uint8 and mean is None and std is None else std
    feeding = Feeding(
        dtypes.UINT8 if uint8 else dtypes.UNDEFINED,
        nhwc,
        bgr,
        tuple(mean) if mean else None,
        tuple(std) if std else None,
    )
    return feeding if feeding != Feeding(dtypes.UNDEFINED) else None


def image_input(editor: Editor, feeding: Feeding) -> Value:
    images = [value for value in editor.graph.inputs if len(value.shape or ()) == 4]
    images = [value for value in images if value.dims[bindings.channel_axis(value)] in (1, 3, 4)] or images
    if len(images) != 1:
        raise UsageError(f"this needs one input of 4 axes for the image, and the model takes {editor.graph.inputs}")
    (image,), axis = images, bindings.channel_axis(images[0])
    channels = image.dims[axis]
    if feeding.channels_last and axis == 3:
        raise UsageError(f"{image} has its channels last already")
    if feeding.normalises and image.dtype not in dtypes.FLOATS:
        raise UsageError(f"{image} takes whole numbers already, so there is nothing to normalise")
    if isinstance(channels, int) and feeding.swaps_colours and channels != 3:
        raise UsageError(f"--bgr needs three channels, and the model takes {image}")
    if isinstance(channels, int) and {len(feeding.mean or (0,)), len(feeding.std or (1,))} - {1, channels}:
        raise UsageError(f"--mean and --std take one number, or one for each channel of {image}")
    return image


def described(image: Value, feeding: Feeding) -> str:
    form = [dtypes.to_numpy(feeding.dtype).name]
    form += ["NHWC"] if feeding.channels_last else []
    form += ["BGR"] if feeding.swaps_colours else []
    mean, std = (
        ",".join(f"{number:g}" for number in numbers) for numbers in (feeding.mean or (0,), feeding.std or (1,))
    )
    formula = f", and the graph computes (pixel - {mean}) / {std}" if feeding.normalises else ""
    if is_for_unit_pixels(feeding.mean, feeding.std):
        formula += ", which suits pixels of 0 to 1"
    elif max((*(feeding.mean or ()), *(feeding.std or ())), default=0) > 1:
        formula += ", which suits pixels of 0 to 255"
    return f"input '{image.name}' now takes {' '.join(form)}{formula}"
