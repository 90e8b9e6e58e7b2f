"""What a model gives on some samples, and how long it takes."""

import time
from dataclasses import dataclass, field

import numpy as np

from onnxfit.backends.subject import Subject
from onnxfit.data.samples import Sample
from onnxfit.documents import Document
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.base import Runner
from onnxfit.verify.compare import flattened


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
    notes: list[str] = field(default_factory=list)

    @property
    def outputs(self) -> list[dict[str, Array]]:
        """For each sample, the arrays by name."""
        return self._outputs


def measure_run(subject: Subject, runner: Runner, samples: list[Sample], *, repeat: int, validate: bool) -> RunResult:
    outputs = [flattened(subject.run(runner, sample)) for sample in samples]
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        subject.run(runner, samples[0])
        times.append((time.perf_counter() - start) * 1000)
    statistics = [
        _describe(s.label, name, array) for s, arrays in zip(samples, outputs) for name, array in arrays.items()
    ]
    return RunResult(
        ok=not (validate and any(entry.nans or entry.infinities for entry in statistics)),
        ran=subject.label,
        statistics=statistics,
        runs=len(times),
        latency_ms={f"p{share}": float(np.percentile(times, share)) for share in (50, 90, 99) if times},
        _outputs=outputs,
    )


def _describe(sample: str, name: str, array: Array) -> OutputStatistics:
    numbers = array.astype(np.float64) if array.dtype.kind in "biuf" else np.zeros(0)
    finite = numbers[np.isfinite(numbers)]
    low, high, mean, std = (float(f(finite)) if finite.size else None for f in (np.min, np.max, np.mean, np.std))
    return OutputStatistics(
        sample=sample,
        name=name,
        type=array.dtype.name,
        shape=list(array.shape),
        min=low,
        max=high,
        mean=mean,
        std=std,
        nans=int(np.isnan(numbers).sum()),
        infinities=int(np.isinf(numbers).sum()),
    )
