"""What a source gives."""

from dataclasses import dataclass, field
from typing import Any

import torch

from onnxfit.exporters.examples import Axes


@dataclass
class Loaded:
    module: torch.nn.Module
    example: Any = None
    shapes: dict[str, list[int]] = field(default_factory=dict)  # Of its usual inputs, where it has no example.
    axes: Axes = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    stride: int = 1  # An image's sides are multiples of this.
    metadata: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
