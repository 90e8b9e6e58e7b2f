"""The scores of `eval` as sentences and rows, for the terminal and for the page. Figures are percentages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.text import counted

if TYPE_CHECKING:
    from onnxfit.pipeline.scores import EvalResult, ModelScore
    from onnxfit.vision.task import Thresholds

NOISE = "± is one standard deviation, from resampling the pictures. A difference within twice its own may be chance."
_THRESHOLDS = {
    "confidence": "confidence {:g}",
    "iou": "IoU {:g}",
    "candidates": "{:g} candidates",
    "max_detections": "{:g} boxes",
    "max_per_class": "{:g} boxes of a class",
}


def data_text(result: EvalResult) -> str:
    pictures, first = counted(result.pictures, "picture"), result.models[0]
    classes = f"{len(first.classes):,} {'class' if len(first.classes) == 1 else 'classes'}"
    labels = f"{counted(result.labels, result._task.label_word)} of {classes}"
    if result.labelled:
        return f"{pictures} with {labels}, from the {result.data_kind} of {result.data}"
    return f"{pictures} in {result.data} with no labels, so the scores are agreement with {first.name}: {labels}"


def setup_lines(model: ModelScore) -> list[str]:
    half = ", in emulated half precision" if model.half else ""
    lines = [f"{model.recognised}{half}; classes: {model.classes_matched}", f"pictures: {model.preprocessing}"]
    return [*lines, f"boxes: {_thresholds_text(model.thresholds)}"] if model.thresholds else lines


def summary_table(result: EvalResult) -> list[list[str]]:
    """With its heading as the first row."""
    titles, has_others = result._task.scorer.titles, len(result.models) > 1
    has_agreement = result.labelled and has_others
    heading = ["model"]
    for title in titles.values():
        heading += [title, "difference"] if has_agreement else [title]
    rows = [[*heading, "agreement"] if has_agreement else heading]
    for model in result.models if result.labelled else result.models[1:]:
        row = [model.name]
        for key in titles:
            row.append(_with_noise(f"{100 * model.metrics[key]:.2f}", model.noise, key))
            if has_agreement:
                row.append(_difference(model, key) if model.difference else "")
        agreement = "" if model.agreement is None else f"{100 * model.agreement:.1f}"
        rows.append([*row, agreement] if has_agreement else row)
    return rows


def class_table(result: EvalResult) -> list[list[str]]:
    """With its heading first, and then the worst classes: for several models, those that lose most."""
    (main, title), *others = result._task.scorer.titles.items()
    first, *later = result.models
    scores = [{entry.index: entry.metrics for entry in model.classes} for model in later]
    rows = []
    for entry in first.classes:
        own, row = entry.metrics[main], [entry.name, f"{entry.labels:,}"]
        values = [by_index[entry.index][main] for by_index in scores]
        row += [f"{100 * own:.1f}", *(f"{100 * value:.1f} ({100 * (value - own):+.1f})" for value in values)]
        row += [] if later else [f"{100 * entry.metrics[key]:.1f}" for key, _ in others]
        rows.append((min(values, default=own) - own, own, row))
    columns = [model.name for model in result.models] if later else [title, *(title for _, title in others)]
    heading = [f"{title} by class" if later else "class", f"{result._task.label_word}s", *columns]
    return [heading, *(row for *_, row in sorted(rows, key=lambda entry: entry[:2]))]


def verdicts(result: EvalResult) -> list[str]:
    """A sentence for each later model, or for the only one."""
    (main, title), (first, *later) = next(iter(result._task.scorer.titles.items())), result.models
    if not later:
        return [f"{title} is {100 * first.metrics[main]:.1f}"]
    if not result.labelled:
        return [f"{one.name} agrees with {first.name} at a {title} of {100 * one.metrics[main]:.1f}" for one in later]
    sentences = []
    for model in later:
        change = 100 * (model.metrics[main] - first.metrics[main])
        amount = f"{model.name} {'gains' if change > 0 else 'loses'} {abs(change):.2f} of {title}"
        if model.thresholds and first.thresholds and _in_effect(model.thresholds) != _in_effect(first.thresholds):
            amount += " at other thresholds"
        if change == 0:
            sentences.append(f"{model.name} has the same {title}")
        elif model.difference_noise is None:
            sentences.append(f"{amount}, on a single picture")
        else:
            sentences.append(f"{amount}, which is {'beyond' if model.differs(main) else 'within'} the noise")
    return sentences


def caveats(result: EvalResult) -> list[str]:
    """What makes a difference more than one of weights and precision."""
    settings = {_in_effect(model.thresholds) for model in result.models if model.thresholds}
    notes = []
    if len(settings) > 1:
        confidences, ious, counts, multi_label = zip(*settings)
        flags = [f"--conf-thres {max(confidences):g}"] if len(set(confidences)) > 1 else []
        flags += [f"--iou-thres {min(known):g}"] if len(known := set(ious) - {None}) > 1 else []
        flags += [f"--max-det {min(counts):g}"] if len(set(counts)) > 1 else []
        flags += ["--single-label"] if len(set(multi_label)) > 1 else []
        advice = f"; {' '.join(flags)} brings them closer" if flags else ""
        notes.append(f"the models' thresholds differ, and that is part of the difference{advice}")
    if len({model.preprocessing for model in result.models}) > 1:
        notes.append("the models' pre-processing differs, and any change of resizing is part of the difference")
    return notes


def _in_effect(thresholds: Thresholds) -> tuple[float, float | None, float, bool]:
    built_in = thresholds.built_in or {}
    return (
        max(thresholds.confidence, built_in.get("confidence", 0)),
        built_in.get("iou", thresholds.iou),
        min(thresholds.max_detections, built_in.get("max_detections", thresholds.max_detections)),
        thresholds.multi_label,
    )


def _thresholds_text(thresholds: Thresholds) -> str:
    built_in = thresholds.built_in or {}
    applied = {"confidence": thresholds.confidence, "iou": thresholds.iou, "max_detections": thresholds.max_detections}
    own = [_THRESHOLDS[key].format(value) for key, value in applied.items() if value not in (None, built_in.get(key))]
    text = ", ".join([*own, "every likely class" if thresholds.multi_label else "the best class"])
    if thresholds.built_in is None:
        return f"{text}; the model does not record its own NMS"
    fixed = [pattern.format(built_in[key]) for key, pattern in _THRESHOLDS.items() if key in built_in]
    return f"{text}; fixed in the model: {', '.join(fixed)}" if fixed else text


def _difference(model: ModelScore, key: str) -> str:
    assert model.difference
    return _with_noise(f"{100 * model.difference[key]:+.2f}", model.difference_noise, key)


def _with_noise(text: str, noise: dict[str, float] | None, key: str) -> str:
    return text if noise is None else f"{text} ± {100 * noise[key]:.2f}"
