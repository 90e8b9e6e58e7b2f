"""The protocol of a head: how a family of detectors is recognised, and how its outputs are decoded."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnxfit.data.preprocessing import Fit, Preparation, Size
from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """What a head is recognised by."""

    outputs: Mapping[str, Value]  # Inferred, for one picture of `size`.
    size: Size
    metadata: Mapping[str, str]
    is_named: bool = False  # The user or a record names this head, so shapes need not be the usual ones.


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A head as one model has it."""

    head: "Head"
    outputs: tuple[str, ...]  # In the order in which the head decodes them.
    classes: int | None  # Without a background class. None where each row names its class.
    size: Size
    preparation: Preparation
    iou: float | None
    strides: tuple[int, ...] = ()
    anchors: Array | None = None  # [level, anchor, width and height]
    warnings: tuple[str, ...] = ()
    multi_label: float | None = None  # A box is listed under each class above this score, not only under its best.

    def __str__(self) -> str:
        if self.classes is None:
            return self.head.title
        return f"{self.head.title}, {self.classes} {'class' if self.classes == 1 else 'classes'}"


class Candidates(NamedTuple):
    """Boxes in the graph, before NMS."""

    boxes: Value  # [batch, N, 4]: corners, in the input's pixels
    scores: Value  # [batch, N, classes]


class Head(ABC):
    """A subclass's docstring describes its outputs in the manual."""

    name: str  # For `--layout` and stored records.
    title: str
    preparation = Preparation(fit=Fit.LETTERBOX)
    iou: float | None = 0.45  # Its usual threshold, or None if it needs no NMS.

    @abstractmethod
    def match(self, facts: ModelFacts) -> Layout | None:
        """How this head would read the outputs, if their shapes allow it."""

    @abstractmethod
    def is_confirmed(self, layout: Layout, facts: ModelFacts) -> bool:
        """Whether the metadata or the last nodes bear out the match. Many heads share their shapes."""

    @abstractmethod
    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        """[N, 6]: every candidate as corners in the input's pixels, its best score and that class.

        A head whose boxes go through NMS follows the layout's `multi_label`.
        """

    @abstractmethod
    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        """The same as nodes, for a batch: with operators that TensorRT 7.1 has, and in numbers that half holds."""

    def with_anchors(self, layout: Layout, facts: ModelFacts, given: str | None) -> Layout:
        """For a head whose anchors are not in the file. `given` is the text of `--anchors`."""
        if given is not None:
            raise UsageError(f"--anchors is for raw heads, and this is {layout}")
        return layout

    def layout(
        self, facts: ModelFacts, outputs: Sequence[str], *, classes: int | None, strides: tuple[int, ...] = ()
    ) -> Layout:
        """A match, with this head's usual pre-processing and threshold."""
        return Layout(
            head=self,
            outputs=tuple(outputs),
            classes=classes,
            size=facts.size,
            preparation=self.preparation,
            iou=self.iou,
            strides=strides,
        )
