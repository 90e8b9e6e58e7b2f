"""The options that `build`, `bundle` and `adapt` share, read against a model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TypeAlias

from onnxfit.arguments import ShapeLike, parse_shape
from onnxfit.data.samples import Sample
from onnxfit.deploy.profiles import KINDS, Asked, Profile, choose, unasked_note
from onnxfit.errors import UsageError
from onnxfit.graph.node import Graph
from onnxfit.passes import pins
from onnxfit.vision.head import Layout

Shapes: TypeAlias = Mapping[str, ShapeLike] | None
CACHE_FILE = "calib.table"


class Driver(Enum):
    """What drives the builder, and so which settings can reach it."""

    TRTEXEC = auto()
    API = auto()
    SWITCH = auto()  # A program that only turns the FP16 switch on.


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    driver: Driver = Driver.TRTEXEC
    shapes: tuple[Shapes, ...] = (None, None, None)  # The least, the usual and the greatest.
    fp16: bool = False
    calibration_cache: str | None = None  # Its path from the folder in which the engine is built.
    tf32: bool = True
    workspace: int | None = None
    timing_cache: Path | None = None
    plugin_libraries: Sequence[str] = ()
    dla_core: int | None = None
    gpu_fallback: bool = False
    compute_capabilities: Sequence[str] = ()


def asked_shapes(graph: Graph, *by_kind: Shapes) -> Asked:
    asked = []
    for kind, shapes in zip(KINDS, by_kind):
        lengths = {pins.input_named(graph, name).name: parse_shape(shape) for name, shape in (shapes or {}).items()}
        if not all(isinstance(length, int) for row in lengths.values() for length in row):
            raise UsageError(f"--{kind}-shapes takes numbers only, as in images:1x3x640x640")
        asked.append({name: [int(length) for length in row] for name, row in lengths.items()})
    return asked


def workspace_bytes(given: int | float | str | None) -> int | None:
    """A bare number is in MiB, as for trtexec."""
    if given is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMG])(?:I?B)?)?", str(given).strip().upper())
    size = int(float(found[1]) * 1024 ** ("KMG".index(found[2] or "M") + 1)) if found else 0
    if not 0 < size < 1 << 40:
        raise UsageError(f"--workspace takes a size such as 512M or 4G, or a number of MiB; '{given}' is not one")
    return size


def profile_for(
    graph: Graph, options: EngineOptions, samples: list[Sample], layout: Layout | None, batch_size: int | None = None
) -> tuple[Profile, list[str]]:
    """With a note on any size that had to be guessed."""
    asked, notes = asked_shapes(graph, *options.shapes), list[str]()
    if not any(asked) and not samples and (usual := detector_shapes(graph, layout, batch_size or 1)):
        asked, notes = usual
    profile = choose(graph, asked, samples, batch_size)
    return profile, notes + profile.warning()


def detector_shapes(graph: Graph, layout: Layout | None, batch_size: int = 1) -> tuple[Asked, list[str]] | None:
    """For a dynamic detector whose user gave no sizes, the usual one is a better guess than a made-up one."""
    if layout is None or len(graph.inputs) != 1 or (image := graph.inputs[0]).is_static or image.dims[1] != 3:
        return None
    shape = [image.dims[0] if isinstance(image.dims[0], int) else batch_size, 3, *layout.size]
    least = shape if isinstance(image.dims[0], int) else [1, *shape[1:]]
    is_guess = batch_size == 1 or not all(isinstance(size, int) for size in image.dims[1:])
    return [{}, {image.name: shape}, {}], [unasked_note({image.name: [least, shape, shape]})] if is_guess else []
