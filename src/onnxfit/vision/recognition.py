"""Finds a model's head from its shapes, structure and metadata. When unsure, it asks."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from onnxfit.data.preprocessing import Fit, Preparation
from onnxfit.errors import UsageError
from onnxfit.vision.head import Layout, ModelFacts
from onnxfit.vision.heads import heads

RECORD_KEY = "onnxfit.detector"  # In the metadata of an adapted model, which no longer shows its head.
CLASSIFIER_KEY = "onnxfit.classifier"  # Marks a classifier that takes its pictures as jetson-inference feeds them.


def recognise(facts: ModelFacts, name: str | None = None) -> Layout:
    """`name` is the head that the user says it has."""
    if name is not None and name not in heads():
        raise UsageError(f"there is no layout '{name}'; the layouts are {', '.join(heads())}")
    if (task := facts.metadata.get("task", "detect")) != "detect":
        raise UsageError(f"the model's metadata says that its task is {task}, and only detection is handled")
    if name is not None:
        if layout := heads()[name].match(replace(facts, is_named=True)):
            return layout
        raise UsageError(f"the outputs ({_shapes(facts)}) do not have the layout {name}")
    return _from_record(facts) if RECORD_KEY in facts.metadata else _from_structure(facts)


def record(
    family: str, preparation: Preparation, iou: float | None = None, *, built_in: Mapping[str, float] | None = None
) -> str:
    """`family` names a head, or a plugin. `iou` is for NMS that is still to do, `built_in` about that in the graph."""
    entry = {"version": 1, "family": family, "mean": preparation.mean, "std": preparation.std, "bgr": preparation.bgr}
    return json.dumps(entry | {"fit": preparation.fit, "iou": iou, "built_in": built_in or {}})


def _from_record(facts: ModelFacts) -> Layout:
    with suppress(ValueError, KeyError, TypeError):
        entry = json.loads(facts.metadata[RECORD_KEY])
        if layout := heads()[entry["family"]].match(replace(facts, is_named=True)):
            mean, std = tuple(entry["mean"]), tuple(entry["std"])
            preparation = Preparation(mean=mean, std=std, bgr=entry["bgr"], fit=Fit(entry["fit"]))
            return replace(layout, preparation=preparation, iou=entry["iou"])
    raise UsageError("this adapted model's outputs cannot be read here; use the model that it was made from")


def _from_structure(facts: ModelFacts) -> Layout:
    matches = [layout for head in heads().values() if (layout := head.match(facts))]
    if not matches:
        raise UsageError(
            f"the outputs ({_shapes(facts)}) are not those of a detector that onnxfit knows. "
            f"If it is one of {', '.join(heads())}, say which with --layout"
        )
    confirmed = [layout for layout in matches if layout.head.is_confirmed(layout, facts)]
    if len(confirmed) != 1:
        names = " or ".join(layout.head.name for layout in confirmed or matches)
        raise UsageError(
            f"cannot tell which detector has the outputs {_shapes(facts)}; it could be {names}. Say which with --layout"
        )
    return confirmed[0]


def _shapes(facts: ModelFacts) -> str:
    outputs = facts.outputs.items()
    return ", ".join(f"{name} {'?' if value.shape is None else list(value.shape)}" for name, value in outputs)
