"""What a precision has to provide. Each folder here exports one `Scheme`, which is found on import."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cache

from onnxfit.data.samples import Sample
from onnxfit.discovery import discover
from onnxfit.files.read import Source
from onnxfit.graph.model import Model
from onnxfit.graph.node import Graph, Node
from onnxfit.precision.nodes import Hazard
from onnxfit.runtimes.base import Feeds
from onnxfit.targets.releases import Target
from onnxfit.verify.scratch import ScratchModels

DEFAULT_TOLERANCE = 0.01


@dataclass(frozen=True)
class Calibration:
    hazards: list[Hazard]  # The nodes that have to stay float32.
    scales: dict[str, float] = field(default_factory=dict)  # By tensor. A plan stores them.


@dataclass(frozen=True)
class Choice:
    """All that a conversion depends on, beside the model and the target."""

    kept: Container[str]  # The float32 nodes, by `key_of`.
    bindings: bool = False  # Whether the inputs and outputs are converted too.
    scales: Mapping[str, float] = field(default_factory=dict)


class Scheme(ABC):
    name: str  # In plans and reports, as in "half precision".
    flag: str  # The argument that asks for it. With `_io` appended, it asks for the inputs and outputs too.

    @abstractmethod
    def is_candidate(self, node: Node, target: Target) -> bool:
        """Whether the target can run the node in this precision."""

    @abstractmethod
    def calibrate(self, graph: Graph, samples: list[Sample], scratch: ScratchModels, source: Source) -> Calibration:
        """What runs of `source`, whose inferred graph is `graph`, show before the search starts."""

    @abstractmethod
    def convert(self, model: Model, target: Target, choice: Choice) -> None:
        """Change an inferred float32 model in place."""

    @abstractmethod
    def emulate(self, model: Model) -> None:
        """Change a converted model so that a CPU computes what a GPU would."""

    @abstractmethod
    def shares(self, graph: Graph, feeds: Feeds) -> tuple[float, float]:
        """How much of a converted graph's weights, and of its arithmetic, is in this precision."""


@cache
def schemes() -> dict[str, Scheme]:
    return discover("onnxfit.precision", Scheme)
