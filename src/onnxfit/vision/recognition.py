"""Finds a model's head: from its metadata, then from its last nodes, and never from shapes alone."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from onnxfit.data.preprocessing import PADDING_PIXEL, Fit, Preparation
from onnxfit.errors import UsageError
from onnxfit.vision.head import Layout, ModelFacts
from onnxfit.vision.heads import heads

RECORD_KEY = "onnxfit.detector"  # In the metadata of an adapted model, which no longer shows its head.
CLASSIFIER_KEY = "onnxfit.classifier"  # Marks a classifier that takes its pictures as jetson-inference feeds them.


class UnsureLayout(UsageError):
    """The outputs are those of some heads, and nothing says which."""


def recognise(facts: ModelFacts, name: str | None = None) -> Layout:
    """`name` is the head that the user says it has."""
    if name is not None and name not in heads():
        raise UsageError(f"there is no layout '{name}'; the layouts are {', '.join(heads())}")
    task = facts.metadata.get("task")
    if task is not None and all(head.task != task for head in heads().values()):
        raise UsageError(f"the model's metadata says that its task is {task}, which has no detections")
    if name is None:
        return _from_record(facts) if RECORD_KEY in facts.metadata else _from_evidence(facts, task)
    if task not in (None, heads()[name].task):
        raise UsageError(
            f"the model's metadata says that its task is {task}, and {name} is a layout for {heads()[name].task}; "
            "if the metadata is wrong, remove it with `onnxfit edit --drop-metadata task`"
        )
    if layout := heads()[name].match(replace(facts, is_named=True)):
        return replace(layout, evidence="it was named so")
    raise UsageError(f"the outputs ({_shapes(facts)}) do not have the layout {name}")


def record(
    family: str, preparation: Preparation, iou: float | None = None, *, built_in: Mapping[str, float] | None = None
) -> str:
    """`family` names a head, or a plugin. `iou` is for NMS that is still to do, `built_in` about that in the graph."""
    entry = {"version": 1, "family": family, "mean": preparation.mean, "std": preparation.std, "bgr": preparation.bgr}
    padding = {} if preparation.padding == PADDING_PIXEL else {"padding": preparation.padding}
    return json.dumps(entry | {"fit": preparation.fit, **padding, "iou": iou, "built_in": built_in or {}})


def _from_record(facts: ModelFacts) -> Layout:
    with suppress(ValueError, KeyError, TypeError):
        entry = json.loads(facts.metadata[RECORD_KEY])
        if layout := heads()[entry["family"]].match(replace(facts, is_named=True)):
            preparation = Preparation(
                mean=tuple(entry["mean"]),
                std=tuple(entry["std"]),
                bgr=entry["bgr"],
                fit=Fit(entry["fit"]),
                padding=int(entry.get("padding", PADDING_PIXEL)),
            )
            return replace(layout, preparation=preparation, iou=entry["iou"], evidence="`adapt` recorded that in it")
    raise UsageError("this adapted model's outputs cannot be read here; use the model that it was made from")


def _from_evidence(facts: ModelFacts, task: str | None) -> Layout:
    possible = [head for head in heads().values() if task in (None, head.task)]
    matches = [layout for head in possible if (layout := head.match(facts))]
    if not matches:
        stated = "" if task is None else f" for the task {task}, which its metadata names"
        raise UsageError(
            f"the outputs ({_shapes(facts)}) are not those of a detector that onnxfit knows{stated}. "
            f"If it is one of {', '.join(head.name for head in possible)}, say which with --layout"
        )
    borne_out = [replace(one, evidence=why) for one in matches if (why := one.head.evidence(one, facts))]
    if len(borne_out) != 1:
        readings = " or ".join(f"--layout {layout.head.name} ({layout})" for layout in borne_out or matches)
        raise UnsureLayout(
            f"cannot tell which detector has the outputs {_shapes(facts)}; if it is one, give {readings}"
        )
    return borne_out[0]


def _shapes(facts: ModelFacts) -> str:
    outputs = facts.outputs.items()
    return ", ".join(f"{name} {'?' if value.shape is None else list(value.shape)}" for name, value in outputs)
