"""What `eval` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from onnxfit.documents import Document
from onnxfit.vision.scorer import Answer, Curve
from onnxfit.vision.task import Task, Thresholds


@dataclass(frozen=True, kw_only=True)
class ClassScore:
    index: int  # The data set's.
    name: str
    labels: int
    metrics: dict[str, float]


class Mistake(NamedTuple):
    picture: Path
    truth: Answer
    answer: Answer


@dataclass(frozen=True, kw_only=True)
class ModelScore:
    """Metrics are fractions. A noise is one standard deviation, and None where a single picture cannot show it."""

    name: str
    path: Path | None
    recognised: str
    half: bool  # It ran in emulated half precision.
    preprocessing: str
    thresholds: Thresholds | None
    classes_matched: str
    metrics: dict[str, float]
    noise: dict[str, float] | None
    difference: dict[str, float] | None  # From the first model.
    difference_noise: dict[str, float] | None
    agreement: float | None  # The main metric, with the first model's answers as labels.
    not_finite: int  # Pictures on which it gave NaN or an infinity.
    classes: list[ClassScore]
    worst_pictures: list[Path]  # For a later model, those on which it falls furthest behind the first.
    _mistakes: list[Mistake] = field(repr=False)
    _curves: list[Curve] = field(repr=False)
    _names: list[str] | None = field(repr=False)

    def differs(self, metric: str) -> bool:
        """From the first model, by more than twice the noise."""
        if self.difference is None or self.difference_noise is None:
            return False
        return abs(self.difference[metric]) > 2 * self.difference_noise[metric]


@dataclass(frozen=True, kw_only=True)
class EvalResult(Document):
    """Unless the pictures are `labelled`, the first model's answers stand in for labels."""

    ok: bool
    task: str
    data: Path
    data_kind: str
    labelled: bool
    pictures: int
    labels: int
    missing_labels: list[Path]
    models: list[ModelScore]
    warnings: list[str]
    notes: list[str]
    written: list[Path] = field(default_factory=list)
    _task: Task = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Each metric is a key of its model or class."""
        document = super().to_dict()
        for model in document["models"]:
            for entry in (model, *model["classes"]):
                entry.update(entry.pop("metrics"))
        return document
