"""The protocol of a consumer: its contract, the wrapping that meets it, and its files and commands."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from onnxfit.data.pictures import image_files
from onnxfit.data.preprocessing import Preparation, Size
from onnxfit.data.samples import InputsLike, each_input
from onnxfit.deploy.engine_options import Driver, EngineOptions
from onnxfit.deploy.settings import BuildSettings
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph.node import Graph
from onnxfit.limits import MOST_BATCH
from onnxfit.rewrite.rule import Severity
from onnxfit.targets.releases import Target
from onnxfit.vision.agreement import LEAST_SHARE, BoxReport
from onnxfit.vision.detector import Detector, Postprocess
from onnxfit.vision.image_model import ImageModel
from onnxfit.vision.nms import MOST_CANDIDATES, NmsOptions
from onnxfit.vision.options import VisionOptions

MODEL_FILE, LABELS_FILE = "model.onnx", "labels.txt"


class Breach(NamedTuple):
    """One way in which a model breaks a consumer's contract."""

    message: str
    severity: Severity = Severity.ERROR
    advice: str | None = None  # Where `adapt` is not the cure.


@dataclass(frozen=True, kw_only=True)
class ConsumerOptions:
    vision: VisionOptions = field(default_factory=VisionOptions)
    nms: NmsOptions = field(default_factory=NmsOptions)  # An `iou` of None leaves it to the head.
    nms_method: str | None = None
    camera: Size | None = None
    batch_axis: bool | None = None
    batch_size: int | None = None  # The greatest.
    engine: EngineOptions = field(default_factory=EngineOptions)
    min_match: float = LEAST_SHARE
    bundle: bool = False

    def __post_init__(self) -> None:
        nms = self.nms
        if not (0 < nms.confidence < 1 and (nms.iou is None or 0 < nms.iou <= 1) and 0 <= self.min_match <= 1):
            raise UsageError("--conf-thres, --iou and --min-match have to be between 0 and 1")
        if not (0 < nms.candidates <= MOST_CANDIDATES and 0 < nms.max_detections <= MOST_CANDIDATES):
            raise UsageError(f"--candidates and --max-det have to be from 1 to {MOST_CANDIDATES}")
        if self.batch_size is not None and not (isinstance(self.batch_size, int) and 0 < self.batch_size <= MOST_BATCH):
            raise UsageError(f"--batch-size has to be from 1 to {MOST_BATCH}")

    @property
    def is_batched(self) -> bool:
        return (self.batch_size or 1) > 1


@dataclass(frozen=True, kw_only=True)
class Request:
    """One model that is to be adapted."""

    source: Source
    target: Target
    options: ConsumerOptions
    inputs: InputsLike | None
    image_model: Callable[[Size], ImageModel]  # Opens it with the user's pins, at this size if it leaves that open.
    free_batch: Callable[[Source], Source]  # Makes a fixed first axis dynamic, and checks that row by row.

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
    keeps_bindings: bool = False  # The user's pins and sample inputs still apply to it.
    recognised: str | None = None
    labels: list[str] = field(default_factory=list)
    preparation: Preparation | None = None  # How the new input wants its pictures.
    nms: NmsOptions | None = None  # Of a detector.
    check: Callable[[Source], BoxReport] | None = None  # Compares the fitted model with the original.
    without_plugin: Source | None = None  # An equivalent that runs here.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """The model that goes into the folder, and how its engine is built."""

    source: Source
    settings: list[BuildSettings]  # For each release that the machine may have. None for ONNX Runtime.


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to start the program, from inside the folder."""

    commands: list[str]  # Lines for a POSIX shell.
    configs: dict[str, bytes] = field(default_factory=dict)  # By their paths in the folder.
    notes: list[str] = field(default_factory=list)


class Consumer(ABC):
    """A subclass's docstring describes the adapted model in the manual."""

    name: str  # For `--for`.
    special_flags: frozenset[str] = frozenset()  # Of those that only some consumers take.
    builds_in_half = False  # It turns on the builder's FP16 switch.
    reads_calibration_caches = False  # It builds an INT8 engine from one by itself.
    driver = Driver.TRTEXEC  # What builds its engine.
    why_no_bundle: str | None = None
    editable_files: tuple[str, ...] = ()  # Of its files, those that a user may have written or changed.

    @abstractmethod
    def breaches(self, graph: Graph, target: Target | None) -> Iterator[Breach]:
        """The contract: why a model, as it is, would fail in this program."""

    @abstractmethod
    def wrap(self, request: Request) -> Wrapped: ...

    @abstractmethod
    def files(self, request: Request, wrapped: Wrapped) -> dict[str, bytes]:
        """What goes beside the model whatever its engine, by its path in the folder."""

    @abstractmethod
    def launch(self, request: Request, wrapped: Wrapped, fitted: Fitted) -> Launch: ...

    def config_paths(self, request: Request) -> list[str]:
        """Those that `launch` always writes, so that a clash with an input is refused before the work."""
        return []

    def rebind(self, request: Request, fitted: Source) -> Source | None:
        """The model with other inputs or outputs, if the program cannot take those that fitting left."""
        return None

    def batch_size(self, request: Request, fitted: Source) -> int | None:
        """The greatest batch that the program forms, from 1 on. None if it forms none."""
        return request.options.batch_size

    def model_path(self, request: Request) -> str:
        return MODEL_FILE


class Emulator(ABC):
    """A consumer that `detect --as` can stand in for."""

    @abstractmethod
    def emulate(self, detector: Detector, nms: NmsOptions, target: Target | None) -> tuple[Detector, Postprocess]:
        """The detector as the program would load it, and what the program does with its candidates."""
