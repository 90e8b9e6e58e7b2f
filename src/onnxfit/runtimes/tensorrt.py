"""Builds with the TensorRT that is installed, in a child process, because a native library can abort."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from onnxfit.errors import UsageError
from onnxfit.extras import install_command
from onnxfit.progress import Progress, Step, quiet
from onnxfit.runtimes.base import Feeds, one_line
from onnxfit.runtimes.children import script_command
from onnxfit.runtimes.tensorrt_child import MARK

RTX, CLASSIC = "tensorrt_rtx", "tensorrt"
Range: TypeAlias = list[list[int]]  # The least, the usual and the greatest.

_CHILD = Path(__file__).with_name("tensorrt_child.py")
_LONGEST_SHAPE_TENSOR = 64


@dataclass(frozen=True)
class Order:
    library: str
    model: str
    shapes: dict[str, Range]
    values: dict[str, Range]  # Used for the inputs that turn out to hold a shape.
    engine: str | None = None
    release: str | None = None  # The library's version has to start with this.
    switches: Sequence[str] = ()  # The lower precisions that the builder may use, such as fp16.
    calibration_cache: str | None = None  # Its text.
    float32_layers: Sequence[tuple[str, Sequence[str]]] = ()  # Each node's name, and its outputs if they are float32.
    tf32: bool = True
    strongly_typed: bool = False
    workspace: int | None = None
    timing_cache: str | None = None  # Read if it exists, and written in place.
    plugin_libraries: Sequence[str] = ()
    dla_core: int | None = None
    gpu_fallback: bool = False
    compute_capabilities: Sequence[str] = ()


@dataclass
class BuildReport:
    version: str = "unknown"
    stage: str = "start"  # Where it stopped: start, release, options, parse, build or write; or done.
    errors: list[str] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)  # The parser's culprits, by position in the main graph.
    share: float = 0.0


def title_of(library: str, version: str) -> str:
    return f"{'TensorRT-RTX' if library == RTX else 'TensorRT'} {version}"


def is_installed(library: str) -> bool:
    return library in sys.modules or find_spec(library) is not None


def installed_library(prefer_rtx: bool) -> str:
    found = next(filter(is_installed, [RTX, CLASSIC] if prefer_rtx else [CLASSIC, RTX]), None)
    if found is None:
        raise UsageError(f"no TensorRT is installed; onnxfit[rtx] builds with no GPU. Run: {install_command('rtx')}")
    return found


def installed_version(library: str) -> str:
    """Asked of a child, like all else. No release has the number 0, so it stops once it has told its own."""
    return build(Order(library, model="", shapes={}, values={}, release="0")).version


def spanning(samples: list[Feeds]) -> tuple[dict[str, Range], dict[str, Range]]:
    """The ranges of shapes, and of the values of small integer inputs, that cover some samples."""

    def span(rows: list[list[int]]) -> Range:
        return [[*map(min, zip(*rows))], rows[0], [*map(max, zip(*rows))]]

    first = samples[0] if samples else {}
    small = [name for name, x in first.items() if x.dtype.kind == "i" and x.size <= _LONGEST_SHAPE_TENSOR]
    return (
        {name: span([list(feeds[name].shape) for feeds in samples]) for name in first},
        {name: span([feeds[name].reshape(-1).tolist() for feeds in samples]) for name in small},
    )


def build(order: Order, progress: Progress = quiet) -> BuildReport:
    report, command = BuildReport(), script_command(_CHILD)
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as log:
        request.write(json.dumps(asdict(order)).encode())
        request.seek(0)
        with subprocess.Popen(command, stdin=request, stdout=subprocess.PIPE, stderr=log) as child:
            try:
                for line in child.stdout or ():
                    if line.startswith(MARK.encode()):
                        _take(json.loads(line[len(MARK) :]), report, progress)
            except BaseException:
                child.kill()  # The builder would not notice an interrupt for minutes.
                raise
        if child.returncode:
            log.seek(0)
            said = one_line(log.read().decode(errors="replace"))
            report.errors.append(f"TensorRT stopped with status {child.returncode}: {said}")
    return report


def _take(event: dict[str, Any], report: BuildReport, progress: Progress) -> None:
    report.version, report.stage = event.get("version", report.version), event.get("stage", report.stage)
    if "error" in event:
        report.errors.append(" ".join(event["error"].split()))
    elif event.get("parser_errors"):  # They say what the log said, once and with the node.
        report.errors = [" ".join(text.split()) for text in event["parser_errors"]]
        report.nodes = event["nodes"]
    elif "share" in event:
        report.share = max(report.share, event["share"])  # A phase may start again.
        progress(Step(event["phase"].lower(), report.share))
    elif event.get("stage") in ("parse", "build"):
        progress(Step("parsing" if report.stage == "parse" else "building", 0))
