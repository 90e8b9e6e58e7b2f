"""The advice to give `--bound`, with a number from the samples."""

import math
from contextlib import suppress

from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.pipeline.state import Fitting
from onnxfit.rewrite.bounds import MOST_CAPACITY, BoundAdvice
from onnxfit.runtimes.base import RunFailure
from onnxfit.verify.baseline import Baseline, expect
from onnxfit.verify.scratch import ScratchModels
from onnxfit.verify.tracing import Tracer

_HEADROOM = 2
_USUAL_CAPACITY = 100


def advise_a_bound(state: Fitting) -> None:
    job = state.job
    most = max(wanted.most for wanted in job.wanted)
    seen = _longest(state) if state.options.verify or state.given else None
    capacity = 2 ** math.ceil(math.log2(_HEADROOM * seen)) if seen else _USUAL_CAPACITY
    capacity = max(int(min(capacity, most, MOST_CAPACITY)), 1)
    job.advice = BoundAdvice(capacity, seen, is_given=bool(state.given), is_enough=capacity >= most)


def _longest(state: Fitting) -> int | None:
    """The model still computes what the original does, since nothing was cut."""
    source = state.job.snapshot()
    with staging_folder(None) as folder, suppress(RunFailure, UsageError):
        scratch = ScratchModels(folder, source)
        samples = state.given or [
            e.sample for e in expect(scratch, Baseline(None, source, False, [], {}))[0].found.values()
        ]
        tracer = Tracer(scratch, source)
        wanted = [one for one in state.job.wanted if one.tensor in tracer.values]
        if wanted and samples:
            runner = tracer.runner(list(dict.fromkeys(one.tensor for one in wanted)))
            runs = (runner.run(sample.feeds) for sample in samples)
            return max(outputs[one.tensor].shape[one.axis] for outputs in runs for one in wanted)
    return None
