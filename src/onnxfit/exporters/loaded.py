"""What a source gives."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from onnxfit.exporters.examples import Axes

# What a file has to say about its input, given the example's shape and the axes that are dynamic.
SizedMetadata: TypeAlias = Callable[[Sequence[int], Collection[int]], dict[str, str]]


@dataclass
class Loaded:
    module: torch.nn.Module
    example: Any = None
    shapes: dict[str, list[int]] = field(default_factory=dict)  # Of its usual inputs, where it has no example.
    axes: Axes = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    stride: int = 1  # An image's sides are multiples of this.
    metadata: dict[str, str] = field(default_factory=dict)
    sized_metadata: SizedMetadata | None = None
    notes: list[str] = field(default_factory=list)
