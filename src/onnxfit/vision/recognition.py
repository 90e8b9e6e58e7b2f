"""Finds a model's head: from its metadata, then from its last nodes, and never from shapes alone."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from onnxfit.data.preprocessing import PADDING_PIXEL, Fit, Preparation
from onnxfit.errors import UsageError
from onnxfit.vision.head import Layout, ModelFacts
from onnxfit.vision.heads import heads
from onnxfit.vision.structure import raw_levels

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
        if RECORD_KEY in facts.metadata:
            return _from_record(facts)
        return _naming_the_rest(_from_evidence(facts, task), facts)
    if task not in (None, heads()[name].task):
        raise UsageError(
            f"the model's metadata says that its task is {task}, and {name} is a layout for {heads()[name].task}; "
            "if the metadata is wrong, remove it with `onnxfit edit --drop-metadata task`"
        )
    facts = replace(facts, is_adapted=RECORD_KEY in facts.metadata)
    if (layout := heads()[name].match(replace(facts, is_named=True))) is None:
        raise UsageError(f"the outputs ({_shapes(facts)}) do not have the layout {name}")
    others = [] if layout.head.evidence(layout, facts) else _borne_out(_matches(facts, task), facts)
    advice = "".join(f"; it reads as --layout {other.head.name}, since {other.evidence}" for other in others[:1])
    if objection := layout.head.objection(layout, facts):
        raise UsageError(f"--layout {name} would misread this model: {objection}{advice}")
    warnings = (*layout.warnings, f"nothing bears out --layout {name}{advice}") if others else layout.warnings
    return replace(layout, evidence="it was named so", warnings=warnings)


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
        if layout := heads()[entry["family"]].match(replace(facts, is_named=True, is_adapted=True)):
            preparation = Preparation(
                mean=tuple(entry["mean"]),
                std=tuple(entry["std"]),
                bgr=entry["bgr"],
                fit=Fit(entry["fit"]),
                padding=int(entry.get("padding", PADDING_PIXEL)),
            )
            return replace(layout, preparation=preparation, iou=entry["iou"], evidence="`adapt` recorded that in it")
    raise UsageError("this adapted model's outputs cannot be read here; use the model that it was made from")


def _matches(facts: ModelFacts, task: str | None) -> list[Layout]:
    return [layout for head in heads().values() if task in (None, head.task) and (layout := head.match(facts))]


def _borne_out(matches: list[Layout], facts: ModelFacts) -> list[Layout]:
    return [replace(layout, evidence=why) for layout in matches if (why := layout.head.evidence(layout, facts))]


def _from_evidence(facts: ModelFacts, task: str | None) -> Layout:
    if not (matches := _matches(facts, task)):
        stated = "" if task is None else f" for the task {task}, which its metadata names"
        names = ", ".join(head.name for head in heads().values() if task in (None, head.task))
        raise UsageError(
            f"the outputs ({_shapes(facts)}) are not those of a detector that onnxfit knows{stated}. "
            f"If it is one of {names}, say which with --layout"
        )
    if len(borne_out := _borne_out(matches, facts)) == 1:
        return borne_out[0]
    readings = " or ".join(f"--layout {one.head.name} ({one.head.__doc__})" for one in borne_out or matches)
    doubt = "the graph fits each of them" if borne_out else "only their shapes fit, so it may be none of them"
    raise UnsureLayout(f"cannot tell which detector has the outputs {_shapes(facts)}. Give {readings}; {doubt}")


def _naming_the_rest(layout: Layout, facts: ModelFacts) -> Layout:
    """Exporters leave the raw levels beside decoded rows, and those hold nothing more."""
    read = {*layout.outputs, layout.prototypes, *raw_levels(facts)}
    rest = [name for name in facts.outputs if name not in read]
    if not rest:
        return layout
    return replace(layout, warnings=(*layout.warnings, f"these outputs are not read: {', '.join(rest)}"))


def _shapes(facts: ModelFacts) -> str:
    outputs = facts.outputs.items()
    return ", ".join(f"{name} {'?' if value.shape is None else list(value.shape)}" for name, value in outputs)
