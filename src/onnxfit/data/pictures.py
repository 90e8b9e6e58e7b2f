"""Picture files, and a picture as the array that a model's input takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from onnxfit.backports import ignoring_warnings
from onnxfit.data.preprocessing import Preparation, Size, preprocess, require_suited, resized
from onnxfit.errors import UnreadableMedia, UsageError
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.limits import MOST_PIXELS

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_DYNAMIC_SIDE = 320


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    files = sorted(filter(is_image, path.iterdir())) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{path} holds no images")
    return files


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image

    try:
        with ignoring_warnings(), Image.open(path) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield opened
    except Image.DecompressionBombError as error:
        raise UnreadableMedia(f"{path} has more than {MOST_PIXELS:,} pixels, which is onnxfit's limit") from error
    except (OSError, ValueError, SyntaxError, ImportError) as error:  # Ultralytics patches in a decoder's import.
        raise UnreadableMedia(f"{path} cannot be read as an image: {error}") from error


def read_picture(path: Path, mode: str = "RGB") -> Array:
    """Upright, whatever its EXIF rotation, and with 8 bits for each channel."""
    from PIL import Image, ImageOps

    with _opened(path) as opened:
        upright = ImageOps.exif_transpose(opened)
        if upright.mode.startswith("I;16"):  # Pillow would clip these and not scale them.
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return np.asarray(upright.convert("RGBA" if upright.mode == "P" else upright.mode).convert(mode))


def stored_size(path: Path) -> tuple[tuple[int, int], int]:
    """The width and height before any EXIF rotation, and that orientation's number."""
    from PIL import ExifTags

    with _opened(path) as opened:
        return opened.size, opened.getexif().get(ExifTags.Base.Orientation, 1)


def centre_crop(picture: Array, size: Size, share: float) -> Array:
    """The middle, smoothed as Pillow and torchvision do for classifiers. `share` is of the largest crop that fits."""
    from PIL import Image

    height, width = picture.shape[:2]
    scale = share * min(height / size.height, width / size.width)
    top, left = max(height - size.height * scale, 0) / 2, max(width - size.width * scale, 0) / 2
    box = (left, top, width - left, height - top)
    return np.asarray(Image.fromarray(picture).resize((size.width, size.height), Image.Resampling.BILINEAR, box))


def noise_picture(height: int, width: int, seed: int = 0) -> Array:
    """Smooth noise, for a check that was given no pictures."""
    return resized(np.random.default_rng(seed).integers(0, 256, (12, 12, 3)), height, width)


def is_channels_last(image: Value) -> bool:
    return image.dims[-1] in (1, 3) and image.dims[-3] not in (1, 3)


def read_as_input(path: Path, image: Value, preparation: Preparation) -> Array:
    """`image` has 3 or 4 axes. A fixed batch is filled with copies, and integers are fed as pixels."""
    dims, channels_last = image.dims[-3:], is_channels_last(image)
    channels, *area = (dims[2], *dims[:2]) if channels_last else dims
    if isinstance(channels, int) and channels not in (1, 3):
        raise UsageError(f"input '{image.name}' has shape {list(image.dims)}, which is not a grey or colour image")
    require_suited(preparation, 1 if channels == 1 else 3)
    size = Size(*(side if isinstance(side, int) else _DYNAMIC_SIDE for side in area))
    copies = image.dims[0] if isinstance(image.dims[0], int) and image.rank == 4 else 1
    if copies * size.height * size.width > MOST_PIXELS:
        raise UsageError(f"input {image} has more than {MOST_PIXELS:,} pixels, which is onnxfit's limit")
    if image.dtype not in dtypes.FLOATS:
        preparation = replace(preparation, mean=(0.0,), std=(1.0,))
    batch = preprocess(np.atleast_3d(read_picture(path, "L" if channels == 1 else "RGB")), size, preparation)
    batch = batch.transpose(0, 2, 3, 1) if channels_last else batch
    return batch.repeat(copies, 0) if image.rank == 4 else batch[0]
