"""Tries a choice of float32 nodes in emulation, against the float32 model."""

from dataclasses import dataclass, replace

import numpy as np

from onnxfit.analysis.cuts import tensors_before
from onnxfit.data.samples import Sample
from onnxfit.files.read import Source
from onnxfit.graph.dtypes import Array
from onnxfit.graph.model import Model
from onnxfit.precision.nodes import after_a_selection
from onnxfit.precision.scheme import Choice, Scheme
from onnxfit.runtimes.base import Outputs, RunFailure
from onnxfit.targets.releases import Target
from onnxfit.verify import stand_ins
from onnxfit.verify.compare import distance, envelope, flattened
from onnxfit.verify.noise import run_all
from onnxfit.verify.scratch import ScratchModels

_LARGEST_BORROWED_SCALE = 16.0
_OUTLIER_SHARE, _OUTLIER_FACTOR = 0.001, 4  # One element in a thousand may be this much further off.


@dataclass(frozen=True)
class Outcome:
    error: float  # Relative to each element's own size and its channel's.
    error_of_range: float
    where: str


def relative_error(right: Array, got: Array) -> tuple[float, float]:
    if right.shape != got.shape:
        return np.inf, np.inf
    if right.dtype.kind != "f" or not right.size:
        wrong = float(np.mean(right != got)) if right.size else 0.0  # A label may flip where two classes tie.
        return wrong, wrong
    gap, size = (
        np.where(np.isnan(right), 0, distance(right, got)),
        np.nan_to_num(np.abs(right.astype(np.float32)), posinf=0),
    )
    top = float(size.max()) or 1.0
    scale = np.maximum(size, np.minimum(envelope(size), _LARGEST_BORROWED_SCALE)) + 0.25 * min(top, 1)
    errors = gap / scale
    typical = np.quantile(errors, 1 - _OUTLIER_SHARE, method="higher")
    return float(max(typical, errors.max() / _OUTLIER_FACTOR)), float(gap.max() / top)


class Trial:
    """Where a TopK or a threshold picks among near ties, the tensors before it are judged and not the outputs."""

    def __init__(
        self, scheme: Scheme, source: Source, *, target: Target, samples: list[Sample], scratch: ScratchModels
    ) -> None:
        self._scratch, self._source, self._target, self._samples = scratch, source, target, samples
        self._scheme = scheme
        graph = scratch.runnable(source).graph
        steps, _ = after_a_selection(graph)
        self.judged_at = tensors_before(graph, steps, most=None) if steps else []
        self._right = {cut: self._run(scratch.runnable(source), cut) for cut in {bool(self.judged_at), False}}
        self.runs = 0

    def outcome(self, choice: Choice, at_outputs: bool = False) -> Outcome:
        self.runs += 1
        model, cut = self._scratch.runnable(self._source), bool(self.judged_at) and not at_outputs
        if cut:
            self._cut(model)
        self._scheme.convert(model, self._target, replace(choice, bindings=False) if cut else choice)
        self._scheme.emulate(model)
        try:
            results = self._run(model, cut=False)
        except RunFailure as failure:
            return Outcome(np.inf, np.inf, f"it does not run: {failure}")
        worst = Outcome(0.0, 0.0, "")
        for sample, right, got in zip(self._samples, self._right[cut], results):
            actual = flattened(got)
            for name, array in flattened(right).items():
                error, of_range = relative_error(array, actual.get(name, np.empty(0)))
                where = f"'{name}' on {sample.label}" if error > worst.error else worst.where
                worst = Outcome(max(error, worst.error), max(of_range, worst.error_of_range), where)
        return worst

    def _run(self, model: Model, cut: bool) -> list[Outputs]:
        if cut:
            self._cut(model)
        path = self._scratch.write(model)
        try:
            return run_all(path, [sample.feeds for sample in self._samples])
        finally:
            self._scratch.discard(path)

    def _cut(self, model: Model) -> None:
        values = {value.name: value for node in model.graph.nodes for value in node.outputs}
        stand_ins.expose(model.graph, [(name, values[name]) for name in self.judged_at if name in values])
