"""Each step reads its options, calls a pass or a check, and leaves the outcome in the `Fitting`.

What only an option needs is imported when it is given, since start-up is most of the time for a small model.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import Sample, load_samples, picture_paths
from onnxfit.passes import diagnose, diagnostics, pins, repair
from onnxfit.passes.cuts import tensor_named
from onnxfit.passes.job import Job
from onnxfit.pipeline.state import Fitting, Step
from onnxfit.verdicts import NOT_ASKED, Status, is_acceptable
from onnxfit.verify.results import Verification

_SAMPLES_BEFORE_QUANTISING = 2  # On which the float model is verified.


def rewrite(apply: Callable[[Job], None]) -> Step:
    """A pass that needs no options, as a step."""
    return lambda state: apply(state.job)


def repair_structure(state: Fitting) -> None:
    state.options.progress("repairing")
    state.remaining += repair.repair_structure(state.job)
    state.repaired = list(state.job.journal.repaired)


def pin(state: Fitting) -> None:
    pins.pin(state.job, state.options.pins)
    for name in state.options.bound.named:
        tensor_named(state.job.model.graph, name)


def read_samples(state: Fitting) -> None:
    """Before validity is repaired, since they may show that two axes of one name differ."""
    job, inputs = state.job, state.job.model.graph.inputs
    state.gone_inputs |= {declared.name for declared in job.source.skeleton.graph.input} - {x.name for x in inputs}
    given, images = state.options.inputs, state.options.images
    known: Sequence[Sample]
    if state.options.quantiser and given:
        from onnxfit.pipeline.calibration import read_calibration

        state.calibrating = found = read_calibration(job.source, inputs, given, images, state.gone_inputs)
        state.preparation, state.given = found.preparation, list(found.samples.seen[:_SAMPLES_BEFORE_QUANTISING])
        known = state.given if state.given[0].is_image else found.samples.some()  # Arrays may differ in size.
    else:
        state.preparation = _preparation(state)
        known = state.given = load_samples(given, inputs, state.gone_inputs, state.preparation)
    job.context.given = [sample.feeds for sample in known]
    job.context.seen_shapes = [{name: array.shape for name, array in feeds.items()} for feeds in job.context.given]


def _preparation(state: Fitting) -> Preparation:
    given, images = state.options.inputs, state.options.images
    if not picture_paths(given):
        return images or Preparation()
    from onnxfit.vision.detector import preparation_for

    return preparation_for(state.job.source, given, images)


def repair_validity(state: Fitting) -> None:
    state.remaining += repair.repair_validity(state.job)
    state.repaired = list(state.job.journal.repaired)


def keep_baseline(state: Fitting) -> None:
    if state.options.verify:
        from onnxfit.verify.job_baseline import baseline_of

        state.baseline = baseline_of(state.job, state.given, state.oracle)


def list_obstacles(state: Fitting) -> None:
    state.options.progress("rewriting")
    state.obstacles = diagnose.obstacles(state.job)


def list_what_remains(state: Fitting) -> None:
    state.remaining += diagnose.remaining_obstacles(state.job)
    state.cut_at = diagnostics.cut_points(state.job, state.remaining)
    if state.job.wanted:
        from onnxfit.pipeline.bounds import advise_a_bound

        advise_a_bound(state)


def validate(state: Fitting) -> None:
    snapshot = state.job.snapshot()
    state.remaining += diagnose.validate(state.job, snapshot)
    state.fitted = snapshot if state.ok else None


def verify(state: Fitting) -> None:
    assert state.fitted
    state.options.progress("writing")
    state.verification = Verification(Status.SKIPPED, NOT_ASKED)
    if state.baseline:
        from onnxfit.verify import verifier

        result = replace(state.fitted, path=state.written().path)
        state.options.progress("verifying")
        state.verification, state.samples = verifier.verify(state.baseline, result, state.job.journal)
    state.is_rejected = not is_acceptable(state.verification.status, state.options.strict)


def convert_precision(state: Fitting) -> None:
    if state.options.precision:
        from onnxfit.pipeline import precision

        precision.convert_precision(state)


def notes_on_building(state: Fitting) -> list[str]:
    if state.plan is None:
        return []
    from onnxfit.pipeline import precision

    return precision.notes_on_building(state)


def confirm(state: Fitting) -> None:
    if state.options.confirm:
        from onnxfit.pipeline.confirm import confirm as build_for_real

        state.options.progress("building with TensorRT")
        samples, job = state.given or state.samples, state.job
        state.confirmation = build_for_real(state.written().path, job.model.graph, samples, job.target)
        state.is_rejected = state.confirmation.is_target and not state.confirmation.built
