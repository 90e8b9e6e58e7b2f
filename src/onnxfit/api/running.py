"""`run`: execute a model and describe what comes out."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onnxfit.arguments import PathLike, ShapeLike, names
from onnxfit.backends.subject import Subject
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.guard import Role, guarded, reserve
from onnxfit.files.read import ModelLike
from onnxfit.graph.dtypes import Array
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.verify.array_files import write_arrays
from onnxfit.verify.compare import flattened
from onnxfit.verify.images import Preparation
from onnxfit.verify.user_inputs import InputsLike


@dataclass(frozen=True)
class OutputStatistics:
    """The four statistics are of the finite elements, and None if there are none."""

    sample: str
    name: str
    type: str
    shape: list[int]
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nans: int
    infinities: int


@dataclass(frozen=True)
class RunResult(Document):
    ok: bool
    ran: str
    statistics: list[OutputStatistics]
    runs: int
    latency_ms: dict[str, float]  # On the first sample.
    _outputs: list[dict[str, Array]] = field(repr=False)

    @property
    def outputs(self) -> list[dict[str, Array]]:
        """For each sample, the arrays by name."""
        return self._outputs


@guarded
def run(
    model: ModelLike,
    backend: str = "onnxruntime",
    *,
    provider: str = "cpu",
    inputs: InputsLike | None = None,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    images: Preparation | None = None,
    repeat: int = 10,
    validate: bool = False,
    save_inputs: PathLike | None = None,
    save_outputs: PathLike | None = None,
    plugin_libraries: Iterable[PathLike] = (),
) -> RunResult:
    """Run a model on `onnxruntime`, `reference`, `half` or `tensorrt`, or run an engine.

    With `validate`, NaN or infinity makes `ok` false.
    """
    if provider != "cpu" and backend != "onnxruntime":
        raise UsageError(f"--provider is for the onnxruntime backend, and not for {backend}")
    protect_inputs(inputs)
    reserve(Role.SAVED_INPUTS, save_inputs)
    reserve(Role.SAVED_OUTPUTS, save_outputs)
    with staging_folder(None) as folder:
        subject = Subject(model, backend, provider, folder / "model", names(plugin_libraries))
        runner = subject.runner()
        samples = subject.samples(runner, inputs, input_shapes or {}, images or Preparation())
        if len(samples) > 1 and (save_inputs or save_outputs):
            raise UsageError(f"a file holds one sample's arrays, and there are {len(samples)} samples")
        outputs = [flattened(subject.run(runner, sample)) for sample in samples]
        times = []
        for _ in range(repeat):
            start = time.perf_counter()
            subject.run(runner, samples[0])
            times.append((time.perf_counter() - start) * 1000)
    for path, arrays in ((save_inputs, samples[0].feeds), (save_outputs, outputs[0])):
        if path is not None:
            write_arrays(Path(path), arrays)
    statistics = [
        _describe(s.label, name, array) for s, arrays in zip(samples, outputs) for name, array in arrays.items()
    ]
    latency = {f"p{share}": float(np.percentile(times, share)) for share in (50, 90, 99) if times}
    ok = not (validate and any(entry.nans or entry.infinities for entry in statistics))
    return RunResult(ok, subject.label, statistics, len(times), latency, outputs)


def _describe(sample: str, name: str, array: Array) -> OutputStatistics:
    numbers = array.astype(np.float64) if array.dtype.kind in "biuf" else np.zeros(0)
    finite = numbers[np.isfinite(numbers)]
    low, high, mean, std = (float(f(finite)) if finite.size else None for f in (np.min, np.max, np.mean, np.std))
    counts = int(np.isnan(numbers).sum()), int(np.isinf(numbers).sum())
    return OutputStatistics(sample, name, array.dtype.name, list(array.shape), low, high, mean, std, *counts)
