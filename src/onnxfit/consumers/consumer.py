"""The protocol of a consumer: its contract, the wrapping that meets it, and its files and commands."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from onnxfit.data.pictures import image_files
from onnxfit.data.preprocessing import Preparation, Size
from onnxfit.data.samples import InputsLike, each_input
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph.node import Graph
from onnxfit.rewrite.rule import Severity
from onnxfit.targets.releases import Target
from onnxfit.vision.agreement import LEAST_SHARE, BoxReport
from onnxfit.vision.detector import Detector, Postprocess
from onnxfit.vision.image_model import ImageModel
from onnxfit.vision.nms import MOST_CANDIDATES, NmsOptions
from onnxfit.vision.options import VisionOptions

MODEL_FILE, LABELS_FILE = "model.onnx", "labels.txt"
Content: TypeAlias = bytes | Callable[[Source], bytes]  # A function, if the file describes the fitted model.


class Breach(NamedTuple):
    """One way in which a model breaks a consumer's contract."""

    message: str
    severity: Severity = Severity.ERROR


@dataclass(frozen=True, kw_only=True)
class ConsumerOptions:
    vision: VisionOptions = field(default_factory=VisionOptions)
    nms: NmsOptions = field(default_factory=NmsOptions)  # An `iou` of None leaves it to the head.
    nms_method: str | None = None
    camera: Size | None = None
    batch_axis: bool | None = None
    min_match: float = LEAST_SHARE
    bundle: bool = False

    def __post_init__(self) -> None:
        nms = self.nms
        if not (0 < nms.confidence < 1 and (nms.iou is None or 0 < nms.iou <= 1) and 0 <= self.min_match <= 1):
            raise UsageError("--conf-thres, --iou and --min-match have to be between 0 and 1")
        if not (0 < nms.candidates <= MOST_CANDIDATES and 0 < nms.max_detections <= MOST_CANDIDATES):
            raise UsageError(f"--candidates and --max-det have to be from 1 to {MOST_CANDIDATES}")


@dataclass(frozen=True, kw_only=True)
class Request:
    """One model that is to be adapted."""

    source: Source
    target: Target
    options: ConsumerOptions
    inputs: InputsLike | None
    image_model: Callable[[Size], ImageModel]  # Opens it with the user's pins, at this size if it leaves that open.

    @property
    def pictures(self) -> list[Path]:
        paths = each_input(self.inputs)
        if any(isinstance(entry, Mapping) for entry in paths):
            raise UsageError("an adapted model has another input than the original, so it is checked on pictures only")
        return [file for path in paths if not isinstance(path, Mapping) for file in image_files(Path(path))]


@dataclass(frozen=True, kw_only=True)
class Wrapped:
    """A model with the consumer's input and outputs, which is yet to be fitted to the target."""

    source: Source
    recognised: str | None = None
    labels: list[str] = field(default_factory=list)
    preparation: Preparation | None = None  # How the new input wants its pictures.
    nms: NmsOptions | None = None  # Of a detector.
    check: Callable[[Source], BoxReport] | None = None  # Compares the fitted model with the original.
    without_plugin: Source | None = None  # An equivalent that runs here.
    notes: list[str] = field(default_factory=list)


class Consumer(ABC):
    """A subclass's docstring describes the adapted model in the manual."""

    name: str  # For `--for`.
    special_flags: frozenset[str] = frozenset()  # Of those that only some consumers take.
    builds_in_half = False  # It turns on the builder's FP16 switch.
    why_no_bundle: str | None = None

    @abstractmethod
    def breaches(self, graph: Graph, target: Target | None) -> Iterator[Breach]:
        """The contract: why a model, as it is, would fail in this program."""

    @abstractmethod
    def wrap(self, request: Request) -> Wrapped: ...

    @abstractmethod
    def files(self, request: Request, wrapped: Wrapped) -> dict[str, Content]:
        """What goes beside the model, by its path in the folder."""

    @abstractmethod
    def commands(self, request: Request, fitted: Source) -> list[str]:
        """How to start the program, from inside the folder."""

    def model_path(self, request: Request) -> str:
        return MODEL_FILE


class Emulator(ABC):
    """A consumer that `detect --as` can stand in for."""

    @abstractmethod
    def emulate(self, detector: Detector, nms: NmsOptions, target: Target | None) -> tuple[Detector, Postprocess]:
        """The detector as the program would load it, and what the program does with its candidates."""
