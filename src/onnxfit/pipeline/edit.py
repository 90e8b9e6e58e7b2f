"""Surgery on a model's inputs, outputs, weights and metadata, and its check. Nothing is simplified."""

from dataclasses import replace
from pathlib import Path

from onnxfit.data.pixel_units import is_for_unit_pixels
from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import InputsLike, Sample, load_samples, notes_on_unused
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.files.write import write_model
from onnxfit.passes import diagnostics
from onnxfit.passes.diagnose import validate
from onnxfit.passes.job import Job, has_error
from onnxfit.passes.lower import convert_opset
from onnxfit.passes.repair import repair
from onnxfit.pipeline.fit import new_result, place_output
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.results import FixResult
from onnxfit.rewrite.editor import Editor
from onnxfit.rewrite.rule import Stage
from onnxfit.surgery import metadata as texts
from onnxfit.surgery.checks import check_bindings, check_cut
from onnxfit.surgery.steps import Cut, EditLog, Edits, Interface, apply_cut, apply_interface
from onnxfit.targets.names import Resolved
from onnxfit.targets.releases import no_target
from onnxfit.verdicts import NOT_ASKED, Status, is_acceptable
from onnxfit.verify.baseline import REPAIRED
from onnxfit.verify.job_baseline import baseline_of
from onnxfit.verify.results import Verification
from onnxfit.verify.verifier import verify as run_verification
from onnxfit.vision.detector import preparation_for
from onnxfit.vision.recognition import CLASSIFIER_KEY, RECORD_KEY

_FROZEN = "the graph holds the old sizes in its constants; export it again at the new size, or with --dynamic"


def edit_model(source: Source, edits: Edits, options: FitOptions, output: Path | None) -> FixResult:
    result, log = new_result(source, Resolved(no_target(), None), options.verify), EditLog()
    result.before = replace(result.before, sha256=source.sha256())
    options.progress("editing")
    job = Job(source, no_target())
    faults = repair(job)
    if has_error(seen for seen in faults if seen.rule.stage is Stage.STRUCTURE):
        result.findings = diagnostics.merge(job, [], faults)
        return result
    baseline = baseline_of(job, [])
    if job.model.opset != job.context.opset:
        convert_opset(job)  # It is too old for anything to be added to it.
    whole = job.snapshot()
    piece = apply_cut(whole, edits.cut, log) if edits.cuts else whole
    last = Job(apply_interface(piece, edits.interface, log), no_target())
    edited = None if has_error(remaining := repair(last)) else last.snapshot()
    remaining += validate(last, edited) if edited else []
    result.findings = diagnostics.merge(job, job.journal.repaired, []) + diagnostics.merge(last, [], remaining)
    result.remarks = log.remarks
    if edited is None or has_error(remaining):
        if edits.interface.shapes and not has_error(faults):
            result.remarks.append(_FROZEN)
        return result
    _edit_metadata(edited, edits)
    result.verification = Verification(Status.SKIPPED, NOT_ASKED)
    if options.verify:
        options.progress("verifying")
        checks = [check_cut(whole, piece, _samples(options.inputs, whole, log), log.pinned)] if edits.cuts else []
        if edits.changes_interface or not edits.cuts:
            samples = [] if edits.cuts else _samples(options.inputs, edited, log)
            checks.append(check_bindings(piece, edited, log.changes, samples))
        result.verification = _worst(checks)
        if job.journal.applied:
            result.verification = _with_repairs(result.verification, run_verification(baseline, whole, job.journal)[0])
    result.ok = is_acceptable(result.verification.status, options.strict)
    if result.ok:
        _write(result, source, edited, output, edits.external_data)
    return result


def free_batch(source: Source, options: FitOptions) -> tuple[Source, list[str]]:
    """`edit --dynamic-batch` as a step of another command. The notes say if it could not be checked."""
    edits = Edits(cut=Cut(), interface=Interface(dynamic_batch=True))
    checking = FitOptions(verify=options.verify, strict=options.strict, progress=options.progress)
    result = edit_model(source, edits, checking, None)
    verification = result.verification
    if result._source is None:
        cause = next((finding.message for finding in result.findings if finding.is_obstacle), verification.reason)
        raise UsageError(f"the model's batch is fixed and cannot be freed ({cause}); export it with a dynamic batch")
    is_checked = verification.status is Status.VERIFIED
    return result._source, [] if is_checked else [f"the batch was freed, and not verified: {verification.reason}"]


def _edit_metadata(edited: Source, edits: Edits) -> None:
    dropped, may_be_stale = list(edits.drop_metadata), edits.cuts or edits.interface.image or edits.interface.names
    if may_be_stale:
        dropped += [key for key in (RECORD_KEY, CLASSIFIER_KEY) if key in metadata_of(edited.skeleton)]
    texts.change(edited.skeleton, edits.metadata, dropped, edits.strip_metadata)


def _samples(given: InputsLike | None, source: Source, log: EditLog) -> list[Sample]:
    inputs = [value for value in Editor(source).graph.inputs if value.name not in log.pinned]
    as_pixels = any(
        feeding.normalises and not is_for_unit_pixels(feeding.mean, feeding.std)
        for feeding in log.changes.feedings.values()
    )
    preparation = preparation_for(source, given, Preparation(std=(1.0,)) if as_pixels else None)
    log.remarks += notes_on_unused(given)
    return load_samples(given, inputs, frozenset(log.pinned), preparation)


def _worst(checks: list[Verification]) -> Verification:
    worst = max(checks, key=lambda check: list(Status).index(check.status))
    return replace(worst, samples=[sample for check in checks for sample in check.samples])


def _with_repairs(edits: Verification, repairs: Verification) -> Verification:
    """The edits were compared with the repaired model, so they are only as right as that is."""
    if repairs.status is Status.MISMATCH:
        return repairs
    reference = repairs.samples[0].compared_with if repairs.samples else REPAIRED
    return replace(edits, samples=[replace(sample, compared_with=reference) for sample in edits.samples])


def _write(result: FixResult, source: Source, edited: Source, destination: Path | None, apart: bool | None) -> None:
    with staging_folder(destination) as folder:
        path = folder / (destination.name if destination else "model.onnx")
        written = write_model(edited.skeleton, edited.store, path, bool(source.data_files) if apart is None else apart)
        if apart is False and written.data_file:
            raise UsageError("the weights do not fit in one file, which holds 2 GB at most")
        if apart and not written.data_file:
            result.remarks.append("no tensor is large enough for an external data file")
        source.require_unchanged()
        place_output(result, edited, written, destination)
