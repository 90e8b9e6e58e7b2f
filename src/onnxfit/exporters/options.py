"""What to load and how to call it. This file does not import PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxfit.errors import UsageError

EXPORTERS = ("dynamo", "torchscript")


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    weights: Path | None = None
    allow_pickle: bool = False
    pretrained: bool = True
    repository: Path | None = None  # A checkout whose code a checkpoint names.
    example: Any = None
    shapes: Mapping[str, list[int | str]] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    image_size: tuple[int, int] | None = None
    batch_size: int | None = None
    dynamic: bool | Mapping[str, Mapping[int, str]] = False
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    device: str = "cpu"
    exporter: str | None = None  # None tries each in turn.

    def __post_init__(self) -> None:
        if self.exporter not in (None, *EXPORTERS):
            raise UsageError(f"the exporters are {' and '.join(EXPORTERS)}")
        if self.batch_size is not None and self.batch_size < 1:
            raise UsageError("--batch-size has to be 1 or more")

    @property
    def is_dynamic(self) -> bool:
        return bool(self.dynamic) or any(isinstance(size, str) for dims in self.shapes.values() for size in dims)
