"""Turns pictures into a model's input."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.limits import MOST_PIXELS
from onnxfit.runtimes.base import Feeds
from onnxfit.verify.pixel_units import require_byte_units

_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_MOST_IMAGES = 32
_DYNAMIC_SIZE = 320


@dataclass(frozen=True)
class Preparation:
    """How a picture becomes numbers: stretched to the input's size, then `(pixel - mean) / std` on 0 to 255."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    bgr: bool = False

    def __post_init__(self) -> None:
        require_byte_units(self.mean, self.std)

    def __str__(self) -> str:
        mean, std = (",".join(f"{number:g}" for number in numbers) for numbers in (self.mean, self.std))
        return f"stretched to the input's size, {'BGR' if self.bgr else 'RGB'}, (pixel - {mean}) / {std}"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    files = sorted(filter(is_image, path.iterdir())) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{path} holds no images")
    return files


def read_picture(path: Path, mode: str = "RGB") -> Array:
    """Upright, whatever its EXIF rotation, and with 8 bits for each channel."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            upright = ImageOps.exif_transpose(opened)
            if upright.mode.startswith("I;16"):  # Pillow would clip these and not scale them.
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGBA" if upright.mode == "P" else upright.mode).convert(mode))
    except Image.DecompressionBombError as error:
        raise UsageError(f"{path} has more than {MOST_PIXELS:,} pixels, which is onnxfit's limit") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UsageError(f"{path} cannot be read as an image: {error}") from error


def load(path: Path, inputs: list[Value], preparation: Preparation) -> list[tuple[str, Feeds]]:
    files = image_files(path)
    if len(inputs) != 1 or len(inputs[0].shape or ()) not in (3, 4):
        raise UsageError("images can only feed a model with one input of 3 or 4 axes; give arrays in an .npz file")
    chosen = files[:: -(-len(files) // _MOST_IMAGES)]
    return [(file.name, {inputs[0].name: _as_input(file, inputs[0], preparation)}) for file in chosen]


def _as_input(path: Path, value: Value, preparation: Preparation) -> Array:
    from PIL import Image

    dims = value.dims[-3:]
    channels_last = dims[2] in (1, 3) and dims[0] not in (1, 3)
    channels, *area = (dims[2], *dims[:2]) if channels_last else dims
    if isinstance(channels, int) and channels not in (1, 3):
        raise UsageError(f"input '{value.name}' has shape {list(value.dims)}, which is not a grey or colour image")
    if {len(preparation.mean), len(preparation.std)} - {1, 1 if channels == 1 else 3} or 0 in preparation.std:
        raise UsageError("--mean and --std take one number, or one for each channel, and --std cannot be 0")
    height, width = (size if isinstance(size, int) else _DYNAMIC_SIZE for size in area)
    batch = value.dims[0] if isinstance(value.dims[0], int) and value.rank == 4 else 1
    if batch * height * width > MOST_PIXELS:
        raise UsageError(f"input {value} has more than {MOST_PIXELS:,} pixels, which is onnxfit's limit")
    upright = Image.fromarray(read_picture(path, "L" if channels == 1 else "RGB"))
    pixels: Array = np.asarray(upright.resize((width, height), Image.Resampling.BILINEAR), np.float32).reshape(
        height, width, -1
    )
    pixels = pixels[..., ::-1] if preparation.bgr else pixels
    if value.dtype in dtypes.FLOATS:
        pixels = (pixels - np.array(preparation.mean, np.float32)) / np.array(preparation.std, np.float32)
    pixels = pixels if channels_last else pixels.transpose(2, 0, 1)
    return np.stack([pixels] * batch) if value.rank == 4 else pixels
