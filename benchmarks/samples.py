"""Inputs for the corpus: scikit-image's sample photos, synthetic sound, and two sentences."""

from pathlib import Path

import numpy as np
from downloads import from_hub, from_wheel
from PIL import Image

PHOTOS = ["astronaut", "chelsea", "coffee", "camera"]
SENTENCES = [
    "The board builds an engine from the model, and the engine has to find the same boxes as before.",
    "A small camera watches the gate all night, and counts every fox, badger and cat that walks past it.",
]


def photo_files() -> list[Path]:
    return [from_wheel("scikit-image", f"skimage/data/{name}.png") for name in PHOTOS]


def photos(indices: list[int], height: int, width: int, normalised: bool = True) -> np.ndarray:
    """NCHW, from 0 to 1 or with ImageNet's mean and deviation."""
    files = photo_files()
    pixels = np.stack([Image.open(files[index]).convert("RGB").resize((width, height)) for index in indices]) / 255
    if normalised:
        pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def sound(count: int, length: int, rate: int) -> np.ndarray:
    """Rising tones with overtones, over faint noise."""
    seconds = np.arange(length) / rate
    phase = 2 * np.pi * 110 * np.arange(2, count + 2)[:, None] * (seconds + seconds**2 / 20)
    tones = sum(np.sin(overtone * phase) / overtone for overtone in range(1, 6))
    return (tones / 5 + np.random.default_rng(0).normal(0, 0.005, tones.shape)).astype(np.float32)


def tokens(repository: str, count: int, length: int) -> np.ndarray:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(from_hub(repository, "tokenizer.json")))
    return np.array([tokenizer.encode(sentence).ids[:length] for sentence in SENTENCES[:count]], np.int64)
