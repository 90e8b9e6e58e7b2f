"""The protocol of a head: how a family of detectors is recognised, and how its outputs are decoded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnxfit.backports import StrEnum
from onnxfit.data.preprocessing import Fit, Preparation, Size
from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.geometry.upright import UPRIGHT, Geometry


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """What a head is recognised by."""

    outputs: Mapping[str, Value]  # Inferred, for one picture of `size`.
    size: Size
    metadata: Mapping[str, str]
    channels_last: bool = False  # Of the picture's input.
    is_told_its_size: bool = False  # By a second input, which was pinned to `size`.
    is_adapted: bool = False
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
    geometry: Geometry = UPRIGHT
    prototypes: str | None = None  # The output from which masks are mixed.
    strides: tuple[int, ...] = ()
    anchors: Array | None = None  # [level, anchor, width and height]
    evidence: str = ""  # Why it is taken for this head.
    warnings: tuple[str, ...] = ()
    multi_label: float | None = None  # A box is listed under each class above this score, not only under its best.

    def __str__(self) -> str:
        parts = [self.head.title]
        if self.classes is not None:
            parts.append(f"{self.classes} {'class' if self.classes == 1 else 'classes'}")
        if self.geometry != UPRIGHT:
            parts.append(f"with {self.geometry}")
        return ", ".join(parts)


class Candidates(NamedTuple):
    """Boxes in the graph, before NMS."""

    boxes: Value  # [batch, N, 4]: corners, in the input's pixels
    scores: Value  # [batch, N, classes]
    extras: Value | None = None  # [batch, N, the geometry's extra columns]

    def each(self, change: Callable[[Value], Value]) -> "Candidates":
        return Candidates(change(self.boxes), change(self.scores), None if self.extras is None else change(self.extras))


class Listing(StrEnum):
    """How outputs list detections whose order rounding can change."""

    ROWS = "rows"  # Corners, score and class first.
    CENTRED_ROWS = "centred"  # A centre and a size in place of the corners.
    SCORES = "scores"  # Scores with a background, and corners.


class Head(ABC):
    """A subclass's docstring describes its outputs in the manual.

    Where models of one family differ, the head is a dataclass, and `match` returns a layout with a changed copy.
    """

    name: str  # For `--layout` and stored records.
    title: str
    task = Geometry.task  # A model whose metadata names another is not this head.
    preparation = Preparation(fit=Fit.LETTERBOX)
    iou: float | None = 0.45  # Its usual threshold, or None if it needs no NMS.
    names: tuple[str, ...] | None = None  # Of its classes, where every model of the family has the same.
    listing: Listing | None = None
    takes_a_plugin = True  # By default, where the target has one for NMS.

    @abstractmethod
    def match(self, facts: ModelFacts) -> Layout | None:
        """How this head would read the outputs, if their shapes allow it."""

    @abstractmethod
    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        """What in the metadata or the last nodes bears out the match, if anything. Many heads share their shapes."""

    def objection(self, layout: Layout, facts: ModelFacts) -> str | None:
        """What shows that the user is wrong to name this head."""
        return None

    @abstractmethod
    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        """Every candidate as corners in the input's pixels, its best score, that class, and the geometry's columns.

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
        self,
        facts: ModelFacts,
        outputs: Sequence[str],
        *,
        classes: int | None,
        strides: tuple[int, ...] = (),
        geometry: Geometry = UPRIGHT,
        prototypes: str | None = None,
    ) -> Layout:
        """A match, with this head's usual pre-processing and threshold."""
        return Layout(
            head=self,
            outputs=tuple(outputs),
            classes=classes,
            size=facts.size,
            preparation=self.preparation,
            iou=self.iou,
            geometry=geometry,
            prototypes=prototypes,
            strides=strides,
        )
