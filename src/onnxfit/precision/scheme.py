"""What a precision has to provide. Each folder here exports its `Scheme`, which is found on import."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from onnxfit.data.samples import Sample
from onnxfit.discovery import discover
from onnxfit.files.read import Source
from onnxfit.graph.dtypes import Array
from onnxfit.graph.model import Model
from onnxfit.graph.node import Graph, Node
from onnxfit.precision.nodes import Hazard
from onnxfit.progress import Progress
from onnxfit.runtimes.base import Feeds
from onnxfit.targets.releases import Target
from onnxfit.verify.scratch import ScratchModels


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """The numbers that calibration measured. A plan stores them."""

    ranges: str = ""  # The method that chose the scales.
    scales: Mapping[str, float] = field(default_factory=dict)  # By activation.
    gains: Mapping[str, Array] = field(default_factory=dict)  # By activation: the factors that equalise its channels.
    roundings: Mapping[str, Array] = field(default_factory=dict)  # By layer: each weight's steps from the nearest.
    shifts: Mapping[str, Array] = field(default_factory=dict)  # By layer: what is added to its bias.


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What a scheme calibrates on."""

    source: Source
    graph: Graph  # The source's, inferred.
    target: Target
    samples: Sequence[Sample]
    scratch: ScratchModels
    kept: Container[str]  # The nodes that are left out in any case.
    progress: Progress


@dataclass(frozen=True)
class Calibration:
    hazards: list[Hazard]  # The nodes that cannot be converted.
    alternatives: list[Parameters] = field(default_factory=list)  # The usual one first.
    float32: list[Hazard] = field(default_factory=list)  # See `Choice`.


@dataclass(frozen=True)
class Choice:
    """All that a conversion depends on, beside the model and the target."""

    kept: Container[str]  # The nodes that are not converted, by `key_of`.
    bindings: bool = False  # Whether the inputs and outputs are converted too.
    parameters: Parameters = field(default_factory=Parameters)
    float32: Container[str] = ()  # Where what is not quantised is half: the nodes that are neither.


class Scheme(ABC):
    name: str  # In plans and reports, as in "half precision".
    flag: str  # The argument that asks for it. With `_io` appended, it asks for the inputs and outputs too.

    @abstractmethod
    def is_candidate(self, node: Node, target: Target) -> bool:
        """Whether the target can run the node in this precision."""

    @abstractmethod
    def calibrate(self, evidence: Evidence) -> Calibration:
        """What runs of the float32 model show before the search starts."""

    @abstractmethod
    def convert(self, model: Model, target: Target, choice: Choice) -> None:
        """Change an inferred float32 model in place."""

    @abstractmethod
    def emulate(self, model: Model, target: Target, choice: Choice) -> None:
        """Change a converted model so that a CPU computes what a GPU would."""

    @abstractmethod
    def shares(self, graph: Graph, feeds: Feeds, choice: Choice) -> tuple[float, float]:
        """How much of a converted graph's weights, and of its arithmetic, is in this precision."""


@dataclass(frozen=True)
class Quantiser(Scheme):
    """A precision of a few bits. It needs real samples, and is judged in the task's terms on some that it never saw."""

    half: bool = False  # Whether what is not quantised may run in half precision.

    @abstractmethod
    def least_opset(self, target: Target) -> int: ...

    @abstractmethod
    def require_hardware(self, target: Target) -> None:
        """Refuses a board that cannot run it, or would gain nothing."""

    @abstractmethod
    def require_support(self, target: Target, opset: int | None) -> None:
        """Refuses a release that cannot build it. `opset` is the user's."""

    @abstractmethod
    def units(self, layers: Iterable[Node]) -> list[list[Node]]:
        """The groups in which layers are worth sparing."""

    @abstractmethod
    def notes(self, target: Target) -> list[str]:
        """What the user has to know about the result."""

    def calibration_cache(self, graph: Graph, target: Target, choice: Choice) -> bytes | None:
        """The file that holds the scales, if the model does not."""
        return None


@cache
def schemes() -> dict[str, Scheme]:
    return discover("onnxfit.precision", Scheme)
