"""The benchmarks' models, from the model hub and from packages. Each NAME.onnx has its inputs in NAME.npz, and a
dynamic one has others, of other lengths, in NAME.2.npz. PyTorch's own exporters write them, with no help from onnxfit.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from downloads import from_hub, from_wheel, pinned
from measure import markdown
from samples import photos, sound, tokens
from settings import CACHE, ROOT, Report

from onnxfit.backports import ignoring_warnings

Feeds = list[dict[str, np.ndarray]]
TINY = ["lraspp"]
DEFINING_FILES = ["benchmarks/corpus.py", "benchmarks/downloads.py", "benchmarks/samples.py", "constraints.txt"]


class Recipe(NamedTuple):
    write: Callable[[Path], Feeds]
    kind: str
    origin: str


RECIPES: dict[str, Recipe] = {}


def recipe(kind: str, origin: str) -> Callable[..., Any]:
    def register(write: Callable[[Path], Feeds]) -> Callable[[Path], Feeds]:
        RECIPES[write.__name__] = Recipe(write, kind, origin)
        return write

    return register


def export(module: Any, feeds: Feeds, path: Path, outputs: list[str], opset: int | None = None) -> Feeds:
    """With an opset by TorchScript, and otherwise by dynamo. An axis is dynamic where the feeds differ in it."""
    import torch

    ((name, first),) = feeds[0].items()
    names = ["batch", "length"] if first.ndim == 2 else ["batch", "channels", "height", "width"]
    dynamic = {axis: names[axis] for axis in range(first.ndim) if first.shape[axis] != feeds[-1][name].shape[axis]}
    if opset:
        options = {"dynamo": False, "opset_version": opset, "dynamic_axes": {name: dynamic}}
    else:
        options = {"dynamo": True, "dynamic_shapes": (dynamic or None,), "external_data": False, "verbose": False}
    example = (torch.from_numpy(feeds[-1][name]),)  # Dynamo takes a length of 1 for a constant, and the last has none.
    torch.onnx.export(module.eval(), example, path, input_names=[name], output_names=outputs, **options)
    return feeds


def returning(module: Any, *fields: str, **arguments: Any) -> Any:
    """The module, with only these fields of its result."""
    import torch

    class Fields(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = module

        def forward(self, x: Any) -> Any:
            result = self.inner(x, **arguments)
            return tuple(result[field] for field in fields)

    return Fields()


def untrained(make: Callable[[], Any], side: int) -> Any:
    """Seeded weights, with BatchNorm's statistics taken from the photos. Otherwise the outputs fade to nothing."""
    import torch

    torch.manual_seed(0)
    module = make().eval()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = None
    with torch.no_grad():
        module(torch.from_numpy(photos([0, 1, 2, 3], side, side)))
    return module.eval()


def pretrained(cls: str, repository: str) -> Any:
    import transformers

    return getattr(transformers, cls).from_pretrained(repository, attn_implementation="eager", **pinned(repository))


def two_batches(side: int) -> Feeds:
    return [{"images": photos([0], side, side)}, {"images": photos([1, 2], side, side)}]


@recipe("Classifier; dynamic batch", "`timm/resnet18.a1_in1k`, by TorchScript")
def resnet18(path: Path) -> Feeds:
    import timm

    weights = from_hub("timm/resnet18.a1_in1k", "model.safetensors")
    return export(timm.create_model("resnet18", checkpoint_path=weights), two_batches(224), path, ["logits"], 13)


@recipe("The same with Q/DQ pairs", "resnet18, by ONNX Runtime's `quantize_static`")
def resnet18_qdq(path: Path) -> Feeds:
    from onnxruntime import quantization

    feeds = resnet18(floats := path.with_name("float.onnx"))
    remaining = iter(feeds)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(remaining, None)

    symmetric = {"ActivationSymmetric": True, "QuantizeBias": False}
    quantization.quantize_static(floats, path, Reader(), per_channel=True, extra_options=symmetric)
    return feeds


@recipe("Classifier; dynamic batch", "timm's `convnext_atto`, untrained, by dynamo")
def convnext_dynamo(path: Path) -> Feeds:
    import timm

    module = untrained(lambda: timm.create_model("convnext_atto", ls_init_value=0.1), 224)
    return export(module, two_batches(224), path, ["logits"])


@recipe("Segmenter; dynamic size", "torchvision's LR-ASPP MobileNetV3, untrained, by TorchScript")
def lraspp(path: Path) -> Feeds:
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    module = untrained(lambda: lraspp_mobilenet_v3_large(weights_backbone=None), 192)
    feeds = [{"images": photos([0], 192, 192)}, {"images": photos([1, 2], 160, 224)}]
    return export(returning(module, "out"), feeds, path, ["scores"], 11)


@recipe("Detector, with its NMS", "torchvision's SSDlite, untrained, by TorchScript")
def ssdlite(path: Path) -> Feeds:
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    module = untrained(lambda: ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=5), 320)
    feeds = [{"images": photos([0], 320, 320, normalised=False)}]
    return export(module, feeds, path, ["boxes", "scores", "labels"], 13)


@recipe("Detector, a transformer", "`facebook/detr-resnet-50`, by TorchScript")
def detr(path: Path) -> Feeds:
    module = returning(pretrained("DetrForObjectDetection", "facebook/detr-resnet-50"), "logits", "pred_boxes")
    return export(module, [{"images": photos([0], 320, 320)}], path, ["logits", "boxes"], 17)


@recipe("Vision transformer; dynamic batch", "`facebook/dinov2-small`, by dynamo")
def dinov2_dynamo(path: Path) -> Feeds:
    module = returning(pretrained("Dinov2Model", "facebook/dinov2-small"), "last_hidden_state")
    return export(module, two_batches(224), path, ["features"])


@recipe("Language model; dynamic batch and length", "`distilbert/distilgpt2`, by dynamo")
def distilgpt2_dynamo(path: Path) -> Feeds:
    repository = "distilbert/distilgpt2"
    module = returning(pretrained("GPT2LMHeadModel", repository), "logits", use_cache=False)
    return export(module, [{"ids": tokens(repository, 1, 20)}, {"ids": tokens(repository, 2, 12)}], path, ["logits"])


def minilm_from(file: str, path: Path) -> Feeds:
    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(from_hub(repository, file), path)
    return [
        {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        for ids in (tokens(repository, 1, 20), tokens(repository, 2, 32))
    ]


@recipe("Text encoder; dynamic batch and length", "`Xenova/all-MiniLM-L6-v2`, as published")
def minilm(path: Path) -> Feeds:
    return minilm_from("onnx/model.onnx", path)


@recipe("The same, quantised at run time", "`Xenova/all-MiniLM-L6-v2`, as published")
def minilm_q8(path: Path) -> Feeds:
    return minilm_from("onnx/model_quantized.onnx", path)


@recipe("Speech encoder", "`openai/whisper-tiny`, by TorchScript")
def whisper_encoder(path: Path) -> Feeds:
    from transformers import WhisperFeatureExtractor

    features = WhisperFeatureExtractor()(sound(1, 80_000, 16_000)[0], sampling_rate=16_000, return_tensors="np")
    module = returning(pretrained("WhisperModel", "openai/whisper-tiny").encoder, "last_hidden_state")
    return export(module, [{"features": features["input_features"]}], path, ["encoded"], 14)


@recipe("Text to speech; the output's length depends on the data", "`rhasspy/piper-voices`, as published")
def piper(path: Path) -> Feeds:
    repository, file = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(from_hub(repository, file), path)
    numbers = json.loads(from_hub(repository, f"{file}.json").read_bytes())["phoneme_id_map"]
    without_noise = np.float32([0, 1, 0])
    feeds = []
    for phonemes in ("hɛloʊ", "ðə mɑdəl fɪts"):  # noqa: RUF001
        ids = np.array([[numbers[symbol][0] for symbol in "_".join(f"^{phonemes}$")]], np.int64)
        feeds.append({"input": ids, "input_lengths": np.array([ids.size], np.int64), "scales": without_noise})
    return feeds


@recipe("Voice detector; nested If", "The `silero-vad` package, as published")
def silero_vad(path: Path) -> Feeds:
    shutil.copyfile(from_wheel("silero-vad", "silero_vad/data/silero_vad.onnx"), path)
    return [
        {"input": sound(count, 576, 16_000), "state": np.zeros((2, count, 128), np.float32), "sr": np.array(16_000)}
        for count in (1, 3)
    ]


@recipe("Music transcription, from TensorFlow; dynamic batch", "The `basic-pitch` package, as published")
def basic_pitch(path: Path) -> Feeds:
    shutil.copyfile(from_wheel("basic-pitch", "basic_pitch/saved_models/icassp_2022/nmp.onnx"), path)
    return [{"serving_default_input_2:0": sound(count, 43_844, 22_050)[..., None]} for count in (1, 2)]


def built(name: str) -> Path:
    """Models are kept until a file that defines them changes."""
    digest = hashlib.sha256(b"".join((ROOT / file).read_bytes() for file in DEFINING_FILES)).hexdigest()
    path = CACHE / "models" / f"{name}.onnx"
    stamp = path.with_suffix(".stamp")
    if path.exists() and stamp.exists() and stamp.read_text() == digest:
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in path.parent.glob(f"{name}.*"):
        old.unlink()
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, ignoring_warnings():
        feeds = RECIPES[name].write(Path(scratch) / path.name)
        (Path(scratch) / path.name).rename(path)
    for suffix, feed in zip((".npz", ".2.npz"), feeds):
        np.savez(path.with_suffix(suffix), **feed)
    stamp.write_text(digest)
    return path


def build(tiny: bool) -> tuple[list[Path], Report]:
    import onnxfit

    models, rows = [built(name) for name in (TINY if tiny else sorted(RECIPES))], []
    for model in models:
        facts, described = onnxfit.inspect(model), RECIPES[model.stem]
        opset = facts.opsets.get("ai.onnx", facts.opsets.get(""))
        rows.append([model.stem, described.kind, described.origin, opset, f"{facts.bytes / 1e6:.1f}"])
    return models, Report({"corpus": markdown(["Model", "Kind", "Origin", "Opset", "MB"], rows)})
