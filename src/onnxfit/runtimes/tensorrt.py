"""Asks the TensorRT that is installed, in a child process, because a native library can abort."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from onnxfit.errors import UsageError
from onnxfit.runtimes.base import Feeds, one_line

_CHILD = Path(__file__).with_name("tensorrt_child.py")


@dataclass(frozen=True)
class BuildReport:
    library: str  # tensorrt or tensorrt_rtx
    version: str
    stage: str  # Where it stopped: start, parse or build; or done.
    errors: tuple[str, ...]


def installed_library(prefer_rtx: bool) -> str:
    names = ["tensorrt_rtx", "tensorrt"] if prefer_rtx else ["tensorrt", "tensorrt_rtx"]
    found = next((name for name in names if find_spec(name)), None)
    if found is None:
        raise UsageError("no TensorRT is installed; `pip install tensorrt-rtx-cu12` brings one that needs no GPU")
    return found


def try_build(library: str, model: Path, samples: list[Feeds]) -> BuildReport:
    """Parse and build, with a profile that spans the samples."""
    inputs = {
        name: [
            {
                "shape": list(feeds[name].shape),
                "values": feeds[name].reshape(-1)[:64].tolist() if feeds[name].dtype.kind == "i" else None,
            }
            for feeds in samples
        ]
        for name in (samples[0] if samples else ())
    }
    return run_child({"library": library, "model": str(model), "inputs": inputs})


def run_child(request: dict[str, Any]) -> BuildReport:
    with tempfile.TemporaryDirectory(prefix="onnxfit-") as folder:
        answer = Path(folder) / "answer.json"
        done = subprocess.run(
            [sys.executable, "-P", str(_CHILD), str(answer)], input=json.dumps(request).encode(), capture_output=True
        )
        state = json.loads(answer.read_text(encoding="utf-8")) if answer.exists() else {}
    errors = state.get("errors", [])
    if done.returncode:
        errors.append(
            f"TensorRT stopped with status {done.returncode}: {one_line(done.stderr.decode(errors='replace'))}"
        )
    return BuildReport(request["library"], state.get("version", "unknown"), state.get("stage", "start"), tuple(errors))
