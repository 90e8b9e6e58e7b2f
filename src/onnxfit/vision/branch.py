"""What the Ultralytics heads of one task have beside boxes and classes, whatever the form of their outputs."""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.geometry.upright import UPRIGHT, Geometry
from onnxfit.vision.head import Layout, ModelFacts
from onnxfit.vision.tracing import Makers


class Extra(NamedTuple):
    width: int  # The columns after the classes.
    geometry: Geometry = UPRIGHT
    prototypes: str | None = None


class Cells(NamedTuple):
    """Those of an undecoded head."""

    places: Array  # [N, 2]: column and row
    strides: Array  # [N, 1]
    has_bins: bool  # YOLO26 has none, and decodes points and angles in another way.


class Branch:
    """A plain detector's, which has nothing. Boxes pass as their corners before any rotation."""

    has_centred_rows = False
    has_prototypes = False

    def read(self, facts: ModelFacts, seen: Makers | None) -> Extra | None:
        """`seen` are the extra columns, if the graph shows where they start."""
        return Extra(0)

    def evidence(self, layout: Layout, facts: ModelFacts, seen: Makers) -> str | None:
        """What bears out the task in a model that has no metadata."""
        return None if seen else "nothing follows the classes"

    def units(self, layout: Layout, width: int) -> list[float]:
        """What turns the extra columns into pixels, where the boxes are fractions."""
        return [1] * width

    def from_cells(self, layout: Layout, corners: Array, raw: Array, cells: Cells) -> tuple[Array, Array]:
        """The boxes and the extra columns as a decoded head gives them."""
        return corners, raw

    def emit_from_cells(
        self, op: Builder, layout: Layout, corners: Value, raw: Value, cells: Cells
    ) -> tuple[Value, Value]:
        return corners, raw

    def finish(self, layout: Layout, corners: Array, columns: Array) -> tuple[Array, Array]:
        """Those as a candidate has them."""
        return corners, columns

    def emit_finish(self, op: Builder, layout: Layout, corners: Value, columns: Value) -> tuple[Value, Value]:
        return corners, columns


def stated_task(facts: ModelFacts, task: str) -> str | None:
    return f"its metadata names the task {task}" if facts.metadata.get("task") == task else None


def literal(metadata: Mapping[str, str], key: str) -> Any:
    """Ultralytics writes Python's literals. None if the entry is missing or is none."""
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
