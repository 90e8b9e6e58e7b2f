"""The protocol of a task: what its models answer, how its data sets are read, and how an answer is scored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxfit.data.datasets.dataset import DataOptions, DataSet, Example
from onnxfit.data.preprocessing import Size
from onnxfit.files.read import Source
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.base import Runner
from onnxfit.runtimes.engine_file import EngineFile
from onnxfit.vision.image_model import ImageModel
from onnxfit.vision.nms import NmsOptions
from onnxfit.vision.options import VisionOptions
from onnxfit.vision.scorer import Answer, Scorer


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    vision: VisionOptions
    size: Size | None  # For a model that leaves it open.
    nms: NmsOptions  # An `iou` of None leaves it to the model.
    multi_label: bool
    crop: float  # The share of the short side that a classifier sees.


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """What is applied to a detector's outputs, and what its graph has applied already."""

    confidence: float
    iou: float | None
    max_detections: int
    multi_label: bool
    built_in: dict[str, float] | None = field(default_factory=dict)  # None if an adapted model does not record them.


class Predictor(ABC):
    """One model of a task."""

    task: "Task"
    model: ImageModel
    recognised: str
    preprocessing: str
    classes: int | None
    names: list[str] | None
    thresholds: Thresholds | None = None
    warnings: tuple[str, ...] = ()

    @abstractmethod
    def answer(self, runner: Runner, picture: Array) -> tuple[Answer, bool]:
        """What the task's scorer takes, and whether the model's numbers were all finite."""


class Task(ABC):
    name: str
    scorer: type[Scorer]
    label_word: str
    has_empty_pictures: bool  # A picture with no label can still be scored.

    @abstractmethod
    def open(self, model: Source | EngineFile, options: PredictOptions) -> Predictor | None:
        """None if the model is for another task."""

    def shared_with(self, other: "Task") -> "Task | None":
        """That in which models of both can be scored."""
        return self if other.name == self.name else None

    @abstractmethod
    def read(self, options: DataOptions) -> DataSet: ...

    @abstractmethod
    def as_truth(self, answer: Answer) -> Answer:
        """A reference model's answer in the place of labels."""

    @abstractmethod
    def on_picture(self, example: Example, picture: Array) -> Answer:
        """A data set's labels in the terms of an answer."""

    @abstractmethod
    def renumbered(self, truth: Answer, classes: Mapping[int, int]) -> Answer:
        """With another number for each of these classes."""

    @abstractmethod
    def confusions(self, truth: Answer, answer: Answer) -> list[tuple[int, int]]:
        """For each labelled thing that the model saw: its class, and what the model calls it."""

    @abstractmethod
    def illustrate(self, picture: Array, truth: Answer, answer: Answer, names: list[str] | None) -> tuple[bytes, str]:
        """A JPEG and its caption."""


def with_classes(rows: Array, classes: Mapping[int, int]) -> Array:
    """For rows that end in their class."""
    result = rows.copy()
    result[:, -1] = [classes.get(int(number), number) for number in rows[:, -1]]
    return result
