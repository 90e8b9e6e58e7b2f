"""`edit`: surgery on a model's inputs, outputs, weights and metadata. Nothing is simplified."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxfit.api.edit_steps import Cut, Outside, Work, apply_cut, apply_outside
from onnxfit.arguments import PathLike, ShapeLike, names, optional_path
from onnxfit.detectors.layout import METADATA_KEY
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.guard import Role, guarded, reserve
from onnxfit.files.read import ModelLike, Source, open_protected
from onnxfit.files.texts import metadata_of
from onnxfit.files.write import write_model
from onnxfit.passes import diagnostics
from onnxfit.passes.diagnose import validate
from onnxfit.passes.job import Job, has_error
from onnxfit.passes.lower import convert_opset
from onnxfit.passes.repair import repair
from onnxfit.pipeline.fit import deliver, new_result
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.pipeline.results import FixResult
from onnxfit.progress import Progress, quiet
from onnxfit.rewrite.rule import Stage
from onnxfit.rewrite.table import Table
from onnxfit.surgery import metadata as texts
from onnxfit.surgery.checks import check_bindings, check_cut
from onnxfit.surgery.images import image_feeding
from onnxfit.targets.names import Resolved
from onnxfit.targets.releases import no_target
from onnxfit.verify.baseline import REPAIRED
from onnxfit.verify.images import Preparation
from onnxfit.verify.job_baseline import baseline_of
from onnxfit.verify.pixel_units import is_for_unit_pixels
from onnxfit.verify.samples import Sample
from onnxfit.verify.status import is_acceptable
from onnxfit.verify.user_inputs import InputsLike, load_samples
from onnxfit.verify.verifier import Verification
from onnxfit.verify.verifier import verify as run_verification


@guarded
def edit(
    model: ModelLike,
    output: PathLike | None = None,
    *,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    add_inputs: Iterable[str] = (),
    add_outputs: Iterable[str] = (),
    drop_inputs: Iterable[str] = (),
    drop_outputs: Iterable[str] = (),
    set_inputs: Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    dynamic_batch: bool = False,
    input_types: Mapping[str, str] | None = None,
    output_types: Mapping[str, str] | None = None,
    nhwc: bool = False,
    uint8: bool = False,
    bgr: bool = False,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    rename: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
    drop_metadata: Iterable[str] = (),
    strip_metadata: bool = False,
    external_data: bool | None = None,
    samples: InputsLike | None = None,
    verify: bool = True,
    strict: bool = False,
    progress: Progress = quiet,
) -> FixResult:
    """Edit a model, in the order of these arguments, and check it against the original. `remarks` lists the edits.

    `inputs` and `outputs` are tensors to cut at, as `NAME`, `NAME:TYPE` or `NAME:SHAPE:TYPE`. Every name is the
    original's. `samples` are inputs of the original if the model is cut, and otherwise of the result.
    """
    cut = Cut(set_inputs or {}, *map(names, (inputs, outputs, add_inputs, add_outputs, drop_inputs, drop_outputs)))
    image = image_feeding(nhwc, uint8, bgr, mean, std)
    outside = Outside(input_shapes or {}, dynamic_batch, input_types or {}, output_types or {}, image, rename or {})
    is_cut, is_reshaped = any(vars(cut).values()), any(vars(outside).values())
    if not (is_cut or is_reshaped or metadata or names(drop_metadata) or strip_metadata or external_data is not None):
        raise UsageError("no edit was asked for; `onnxfit edit --help` lists them")
    source, destination, work = open_protected(model), optional_path(output), Work()
    protect_inputs(samples)
    reserve(Role.MODEL, destination)
    result = new_result(source, Resolved(no_target(), None), verify)
    result.before = replace(result.before, sha256=source.sha256())
    progress("editing")
    job = Job(source, no_target())
    faults = repair(job)
    if has_error([seen for seen in faults if seen.rule.stage is Stage.STRUCTURE]):
        result.findings = diagnostics.merge(job, [], faults)
        return result
    baseline = baseline_of(job, [])
    if job.model.opset != job.context.opset:
        convert_opset(job)  # It is too old for anything to be added to it.
    whole = job.snapshot()
    piece = apply_cut(whole, cut, work) if is_cut else whole
    edited = apply_outside(piece, outside, work)
    last = Job(edited, no_target())
    remaining = repair(last)
    if not has_error(remaining):
        edited = last.snapshot()
        remaining += validate(last, edited)
    result.findings = diagnostics.merge(job, job.journal.repaired, []) + diagnostics.merge(last, [], remaining)
    result.remarks = work.remarks
    if has_error(remaining):
        frozen = "the graph holds the old sizes in its constants; export it again at the new size, or with --dynamic"
        result.remarks += [frozen] * bool(input_shapes and not has_error(faults))
        return result
    is_stale = (is_cut or image or rename) and METADATA_KEY in metadata_of(whole.skeleton)
    texts.change(
        edited.skeleton, metadata or {}, [*names(drop_metadata), *[METADATA_KEY] * bool(is_stale)], strip_metadata
    )
    result.verification = Verification("skipped", "--no-verify was given")
    if verify:
        progress("verifying")
        checks = [check_cut(whole, piece, _samples(samples, whole, work), work.pinned)] if is_cut else []
        if is_reshaped or not is_cut:
            checks.append(
                check_bindings(piece, edited, work.changes, [] if is_cut else _samples(samples, edited, work))
            )
        result.verification = _worst(checks)
        if job.journal.applied:
            result.verification = _with_repairs(result.verification, run_verification(baseline, whole, job.journal)[0])
    result.ok = is_acceptable(result.verification.status, strict)
    if result.ok:
        _write(result, source, edited, destination, external_data)
    return result


def _samples(given: InputsLike | None, source: Source, work: Work) -> list[Sample]:
    inputs = [value for value in Table(source).graph.inputs if value.name not in work.pinned]
    as_pixels = any(
        feeding.normalises and not is_for_unit_pixels(feeding.mean, feeding.std)
        for feeding in work.changes.feedings.values()
    )
    return load_samples(given, inputs, frozenset(work.pinned), Preparation(std=(1.0 if as_pixels else 255.0,)))


def _worst(checks: list[Verification]) -> Verification:
    worst = max(checks, key=lambda check: ("verified", "inconclusive", "unverified", "mismatch").index(check.status))
    return replace(worst, samples=[sample for check in checks for sample in check.samples])


def _with_repairs(edits: Verification, repairs: Verification) -> Verification:
    """The edits were compared with the repaired model, so they are only as right as that is."""
    if repairs.status == "mismatch":
        return repairs
    reference = repairs.samples[0].compared_with if repairs.samples else REPAIRED
    return replace(edits, samples=[replace(sample, compared_with=reference) for sample in edits.samples])


def _write(result: FixResult, source: Source, edited: Source, destination: Path | None, apart: bool | None) -> None:
    with staging_folder(destination) as folder:
        path = folder / (destination.name if destination else "model.onnx")
        written = write_model(edited.skeleton, edited.vault, path, bool(source.side_files) if apart is None else apart)
        if apart is False and written.side_file:
            raise UsageError("the weights do not fit in one file, which holds 2 GB at most")
        if apart and not written.side_file:
            result.remarks.append("no tensor is large enough for a side file")
        source.require_unchanged()
        deliver(result, edited, written, destination)
