"""ONNX Runtime."""

import re
from pathlib import Path
from typing import Any

from onnxfit.errors import UsageError
from onnxfit.graph import dtypes
from onnxfit.runtimes.base import Feeds, MissingKernel, Outputs, RunFailure, one_line

_SILENT = 4
_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : |Load model from .*? failed:|/\S+\.(?:cc|h):\d+ ")


def library() -> Any:
    try:
        import onnxruntime

        onnxruntime.set_default_logger_severity(_SILENT)
    except (ImportError, AttributeError, OSError) as error:
        raise UsageError(
            f"ONNX Runtime cannot be imported ({one_line(error)}); see `onnxfit doctor`, or pass --no-verify"
        ) from error
    return onnxruntime


class OrtRunner:
    """The CPU provider with its optimiser off, so that it computes what the file says and nothing cleverer."""

    def __init__(self, path: Path) -> None:
        self.path, ort = path, library()
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _SILENT
        options.enable_mem_pattern = options.enable_cpu_mem_arena = False
        options.enable_mem_reuse = False  # It would take axes of one name to be equal.
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._open(path, options, ["CPUExecutionProvider"])

    def _open(self, path: Path, options: Any, providers: list[str]) -> None:
        try:
            self._session = library().InferenceSession(str(path), options, providers=providers)
        except Exception as error:  # Its exceptions share no base class.
            raise _failure(error) from error

    def run(self, feeds: Feeds) -> Outputs:
        """Feeds that the model does not take are left out, and the others converted to the types that it wants."""
        taken = {}
        for entry in self._session.get_inputs():
            if entry.name in feeds:
                dtype = dtypes.BY_NAME.get(entry.type.removeprefix("tensor(").removesuffix(")").upper())
                taken[entry.name] = (
                    feeds[entry.name].astype(dtypes.to_numpy(dtype), copy=False) if dtype else feeds[entry.name]
                )
        names = [entry.name for entry in self._session.get_outputs()]
        try:
            return dict(zip(names, self._session.run(names, taken)))
        except Exception as error:
            raise _failure(error) from error


def output_shapes(path: Path) -> dict[str, list[int]]:
    """As a session with the default optimiser reports them, which is more than the file declares. -1 is dynamic."""
    ort = library()
    try:
        session = ort.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    except Exception as error:
        raise _failure(error) from error
    return {x.name: [size if isinstance(size, int) else -1 for size in x.shape] for x in session.get_outputs()}


def _failure(error: Exception) -> RunFailure:
    kind = MissingKernel if type(error).__name__ == "NotImplemented" else RunFailure
    return kind(one_line(_NOISE.sub("", str(error))))
