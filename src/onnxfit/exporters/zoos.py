"""Models by name: timm, torchvision and transformers."""

import difflib
from collections.abc import Callable, Mapping
from importlib.util import find_spec

import torch

from onnxfit.errors import UsageError
from onnxfit.exporters.loaded import Loaded
from onnxfit.extras import optional

Weights = Mapping[str, torch.Tensor] | None


def _timm(name: str, pretrained: bool, weights: Weights) -> Loaded:
    timm = optional("timm")
    if not name.startswith("hf-hub:") and not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())
    model = timm.create_model(name, pretrained=pretrained, exportable=True, **_classes_in(weights))
    return Loaded(model, shapes={"images": [1, *model.pretrained_cfg.get("input_size", (3, 224, 224))]})


def _torchvision(name: str, pretrained: bool, weights: Weights) -> Loaded:
    models = optional("torchvision.models")
    if name not in models.list_models():
        raise _unknown("torchvision", name, models.list_models())
    usual, options = models.get_model_weights(name).DEFAULT, dict[str, object]()
    if name in models.list_models(models):
        options |= _classes_in(weights)
    elif name in models.list_models(models.detection) + models.list_models(models.segmentation):
        options["weights_backbone"] = None
    model = models.get_model(name, weights=usual if pretrained else None, **options)
    side = getattr(usual.transforms(), "crop_size", [512])[0]
    return Loaded(model, shapes={"images": [1, 3, side, side]})


def _transformers(name: str, pretrained: bool, weights: Weights) -> Loaded:
    transformers = optional("transformers")
    config = transformers.AutoConfig.from_pretrained(name)
    config.use_cache = False
    kind = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
    model = kind.from_pretrained(name, config=config) if pretrained else getattr(kind, "from_config", kind)(config)
    side = getattr(config, "image_size", 224)
    shapes = {
        "input_ids": {"input_ids": [1, 16], "attention_mask": [1, 16]},
        "pixel_values": {"pixel_values": [1, getattr(config, "num_channels", 3), side, side]},
    }
    return Loaded(model, shapes=shapes.get(model.main_input_name, {}))


ZOOS: dict[str, Callable[[str, bool, Weights], Loaded]] = {
    "timm": _timm,
    "torchvision": _torchvision,
    "transformers": _transformers,
}


def zoo_of(name: str) -> str | None:
    """For a bare name such as resnet18."""
    if find_spec("timm") and optional("timm").is_model(name):
        return "timm"
    has_it = find_spec("torchvision") and name in optional("torchvision.models").list_models()
    return "torchvision" if has_it else None


def _classes_in(weights: Weights) -> dict[str, int]:
    """A fine-tuned classifier has its own number of classes, which is the length of its last layer."""
    heads = ("fc", "head", "heads", "classifier")
    found = [x for key, x in (weights or {}).items() if key.endswith("weight") and set(key.split(".")) & set(heads)]
    return {"num_classes": found[-1].shape[0]} if found and found[-1].ndim > 1 else {}


def _unknown(zoo: str, name: str, known: list[str]) -> UsageError:
    nearest = difflib.get_close_matches(name, known, n=3)
    hint = f"; the nearest are {', '.join(nearest)}" if nearest else ""
    return UsageError(f"{zoo} has no model '{name}'{hint}")
