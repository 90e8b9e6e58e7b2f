"""The models of the INT8 benchmark, each with samples to calibrate on, others to judge on, and its task's measure."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
from corpus import export
from downloads import from_hub, from_wheel
from PIL import Image
from settings import Settings

from onnxfit.backports import ignoring_warnings
from onnxfit.data.pictures import image_files, read_picture
from onnxfit.data.preprocessing import IMAGENET, Preparation, Size, preprocess
from onnxfit.vision.decoding import cell_grid, corners, with_best_class
from onnxfit.vision.mean_ap import MeanAp, confident, final_boxes

Arrays = dict[str, np.ndarray]  # Samples, stacked along the batch.
CALIBRATED, JUDGED = 32, 128
PHOTOS = (
    ["astronaut.png", "coffee.png", "motorcycle_left.png", "brick.png"],
    ["chelsea.png", "rocket.jpg", "camera.png", "coins.png"],
)
TOKENS = 32


@dataclass(frozen=True)
class Case:
    calibration: Arrays
    judged: Arrays
    measure: str
    score: Callable[[np.ndarray, np.ndarray], float]  # From the float model's outputs and the result's.
    signal: Callable[[np.ndarray], np.ndarray] = np.asarray  # The part of an output whose noise is measured.


def crops(names: list[str], count: int) -> list[np.ndarray]:
    photos = [Image.open(from_wheel("scikit-image", f"skimage/data/{name}")) for name in names]
    found, random = [], np.random.default_rng(0)
    for photo in (photos[index % len(photos)].convert("RGB") for index in range(count)):
        side = int(min(photo.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(length - side + 1)) for length in photo.size)
        found.append(np.asarray(photo.crop((left, top, left + side, top + side))))
    return found


def pictures(settings: Settings, name: str, side: int, preparation: Preparation) -> list[Arrays]:
    """No photo serves both to calibrate and to judge."""
    if settings.pictures:
        files = [image_files(folder)[:count] for folder, count in zip(settings.pictures, (CALIBRATED, JUDGED))]
        sets = [[read_picture(file) for file in listed] for listed in files]
    else:
        sets = [crops(names, count) for names, count in zip(PHOTOS, (CALIBRATED, JUDGED))]
    return [{name: np.concatenate([preprocess(x, Size(side, side), preparation) for x in one])} for one in sets]


def agreement(right: np.ndarray, got: np.ndarray) -> float:
    return float(np.mean(right.argmax(1) == got.argmax(1)))


def centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(1, keepdims=True)


def classifier(name: str, preparation: Preparation, path: Path, settings: Settings) -> Case:
    if not path.exists():
        import timm

        from_file = {"file": str(from_hub(f"timm/{name}", "model.safetensors"))}
        module = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=from_file)
        with ignoring_warnings():
            export(module, [{"images": np.zeros((1, 3, 224, 224), np.float32)}], path, ["logits"], 17)
    return Case(*pictures(settings, "images", 224, preparation), "top-1 agreement", agreement, centred)


def fastestdet_boxes(output: np.ndarray) -> np.ndarray:
    cells, side = output.reshape(len(output), -1).T, output.shape[-1]
    centres, sizes = (cell_grid(side, side) + np.tanh(cells[:, 1:3])) / side, 1 / (1 + np.exp(-cells[:, 3:5]))
    return final_boxes(with_best_class(corners(np.hstack([centres, sizes])) * 352, cells[:, :1] * cells[:, 5:]))


def fidelity(right: np.ndarray, got: np.ndarray) -> float:
    scorer = MeanAp()
    for truth, answer in zip(right, got):
        scorer.add(confident(fastestdet_boxes(truth)), fastestdet_boxes(answer))
    return scorer.metrics()["map50_95"]


def fastestdet(path: Path, settings: Settings) -> Case:
    assert settings.fastestdet
    # Scales for each channel need opset 13, and ONNX Runtime does not raise it.
    model = onnx.version_converter.convert_version(onnx.load(settings.fastestdet), 13)
    onnx.save(model, path)
    sets = pictures(settings, model.graph.input[0].name, 352, Preparation(bgr=True))
    return Case(*sets, "fidelity", fidelity, lambda maps: maps[:, :1] * maps[:, 5:])


def minilm(path: Path, settings: Settings) -> Case:
    """On sentences of Python's own manual, padded or cut to one length."""
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    published = onnx.load(from_hub(repository, "onnx/model.onnx"))
    onnx.save(onnx.version_converter.convert_version(published, 13), path)  # As for FastestDet.
    tokenizer = Tokenizer.from_file(str(from_hub(repository, "tokenizer.json")))
    tokenizer.enable_padding(length=TOKENS)
    tokenizer.enable_truncation(TOKENS)
    sentences = sorted(set(re.findall(r"[A-Z][a-z ,]{40,160}\.", " ".join(" ".join(topics.values()).split()))))
    chosen = np.random.default_rng(0).permutation(sentences)[: CALIBRATED + JUDGED].tolist()
    ids = np.split(np.array([encoding.ids for encoding in tokenizer.encode_batch(chosen)], np.int64), [CALIBRATED])
    sets = [{"input_ids": x, "attention_mask": (x != 0).astype(np.int64), "token_type_ids": 0 * x} for x in ids]

    def embeddings(states: np.ndarray) -> np.ndarray:
        pooled = (states * sets[1]["attention_mask"][..., None]).sum(1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    return Case(*sets, "cosine", lambda a, b: float((embeddings(a) * embeddings(b)).sum(1).mean()), embeddings)


def tiny(path: Path, settings: Settings) -> Case:
    random = np.random.default_rng(0)
    text = '<ir_version: 7, opset_import: ["": 13]> tiny (float[1,16] x) => (float[1,16] y) { y = Gemm(x, w) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal((16, 16), np.float32), "w"))
    onnx.save(model, path)
    sets = [{"x": random.standard_normal((CALIBRATED, 16), np.float32)} for _ in range(2)]
    return Case(*sets, "top-1 agreement", agreement, centred)


def cases(settings: Settings) -> dict[str, Callable[[Path, Settings], Case]]:
    """Each writes its float model."""
    if settings.tiny:
        return {"tiny": tiny}
    centred_on_grey = replace(IMAGENET, mean=(127.5,), std=(127.5,))
    return {
        "MobileNetV3": partial(classifier, "mobilenetv3_large_100.ra_in1k", IMAGENET),
        **({"FastestDet": fastestdet} if settings.fastestdet else {}),
        "ViT-Tiny": partial(classifier, "vit_tiny_patch16_224.augreg_in21k_ft_in1k", centred_on_grey),
        "MiniLM": minilm,
    }
