"""`edit`: surgery on a model's inputs, outputs, weights and metadata. Nothing is simplified."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxfit.api import pins, reporting
from onnxfit.api.fixing import new_result, passes
from onnxfit.api.inspecting import facts_of
from onnxfit.api.job import Job, has_error
from onnxfit.api.options import Options, PathLike, ShapeLike, names, parse_shape
from onnxfit.api.results import FixResult
from onnxfit.detectors.layout import METADATA_KEY
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import ModelLike, Source, open_model
from onnxfit.files.texts import metadata_of
from onnxfit.files.write import publish, write_model
from onnxfit.graph import dtypes
from onnxfit.graph.value import Value
from onnxfit.progress import Progress, quiet
from onnxfit.rewrite.rule import Stage
from onnxfit.surgery import batch, bindings, cuts
from onnxfit.surgery import metadata as texts
from onnxfit.surgery.bindings import Feeding
from onnxfit.surgery.checks import Changes, check_bindings, check_cut
from onnxfit.surgery.cuts import Point
from onnxfit.surgery.table import Table
from onnxfit.targets.names import Resolved
from onnxfit.targets.releases import no_target, releases
from onnxfit.verify.images import Preparation
from onnxfit.verify.samples import Sample
from onnxfit.verify.user_inputs import InputsLike, load_samples
from onnxfit.verify.verifier import REPAIRED, Verification
from onnxfit.verify.verifier import verify as run_verification


@dataclass(frozen=True)
class _Cut:
    set_inputs: Mapping[str, Any]
    inputs: Sequence[str]
    outputs: Sequence[str]
    add_inputs: Sequence[str]
    add_outputs: Sequence[str]
    drop_inputs: Sequence[str]
    drop_outputs: Sequence[str]


@dataclass(frozen=True)
class _Outside:
    shapes: Mapping[str, ShapeLike]
    dynamic_batch: bool
    input_types: Mapping[str, str]
    output_types: Mapping[str, str]
    image: Feeding | None  # Its type is UNDEFINED where that stays.
    names: Mapping[str, str]


@dataclass
class _Work:
    remarks: list[str] = field(default_factory=list)
    changes: Changes = field(default_factory=Changes)
    pinned: dict[str, Any] = field(default_factory=dict)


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
    cut = _Cut(set_inputs or {}, *map(names, (inputs, outputs, add_inputs, add_outputs, drop_inputs, drop_outputs)))
    image = _image_feeding(nhwc, uint8, bgr, mean, std)
    outside = _Outside(input_shapes or {}, dynamic_batch, input_types or {}, output_types or {}, image, rename or {})
    is_cut, is_reshaped = any(vars(cut).values()), any(vars(outside).values())
    if not (is_cut or is_reshaped or metadata or names(drop_metadata) or strip_metadata or external_data is not None):
        raise UsageError("no edit was asked for; `onnxfit edit --help` lists them")
    source, destination, work = open_model(model), None if output is None else Path(output), _Work()
    result = new_result(source, Resolved(no_target(), None), destination, verify)
    result.before = replace(result.before, sha256=source.sha256())
    progress("editing")
    job = Job(source, no_target(), Options())
    faults = job.repair()
    if has_error([seen for seen in faults if seen.rule.stage is Stage.STRUCTURE]):
        result.findings = reporting.merge(job, [], faults)
        return result
    baseline = job.baseline()
    if job.model.opset != job.context.opset:
        job.fit()  # It is too old for anything to be added to it.
    whole = job.snapshot()
    piece = _cut(whole, cut, work) if is_cut else whole
    edited = _reshape(piece, outside, work)
    last = Job(edited, no_target(), Options())
    remaining = last.repair()
    edited, complaints = (edited, []) if has_error(remaining) else last.checked_snapshot()
    result.findings = reporting.merge(job, job.driver.journal.repaired, []) + reporting.merge(
        last, [], remaining + complaints
    )
    result.remarks = work.remarks
    if has_error(remaining + complaints):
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
        if job.driver.journal.applied:
            result.verification = _with_repairs(
                result.verification, run_verification(baseline, whole, job.driver.journal)[0]
            )
    result.ok = passes(result.verification.status, strict)
    if result.ok:
        _write(result, source, edited, destination, external_data)
    return result


def _image_feeding(
    nhwc: bool, uint8: bool, bgr: bool, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Feeding | None:
    if std is not None and (0 in std or not all(map(math.isfinite, (*std, *(mean or ()))))):
        raise UsageError("--mean and --std have to be finite, and --std cannot be 0")
    if uint8 and std and max(std) < 1:
        raise UsageError(
            "--mean and --std apply to pixels of 0 to 255, and these look like 0 to 1; multiply them by 255"
        )
    std = (255.0,) if uint8 and mean is None and std is None else std
    feeding = Feeding(
        dtypes.UINT8 if uint8 else dtypes.UNDEFINED,
        nhwc,
        bgr,
        tuple(mean) if mean else None,
        tuple(std) if std else None,
    )
    return feeding if feeding != Feeding(dtypes.UNDEFINED) else None


def _point(text: str, table: Table) -> Point:
    """Polygraphy's NAME:SHAPE:TYPE, where `auto` is the default and the name may hold colons itself."""
    name, shape, dtype = text, None, None
    while True:
        try:
            table.tensor(name)
            return Point(name, shape, dtype)
        except UsageError as error:
            name, colon, last = name.rpartition(":")
            if colon and bindings.type_named(last) and dtype is None:
                dtype = bindings.type_named(last)
            elif colon and shape is None and (last.startswith("[") or "x" in last or "," in last):
                shape = parse_shape(last)
            elif not colon or last != "auto":
                raise error from None


def _cut(whole: Source, cut: _Cut, work: _Work) -> Source:
    table = Table(whole)
    used = {value for value in table.graph.inputs if value.uses}
    only, fed, ends, more = (
        [_point(text, table) for text in texts] for texts in (cut.inputs, cut.add_inputs, cut.outputs, cut.add_outputs)
    )
    cuts.choose_outputs(table, ends, more, cut.drop_outputs)
    own = {value.name for value in table.graph.inputs}
    pins.pin_shapes(table.graph, {point.name: point.shape for point in only if point.shape and point.name in own})
    cuts.add_inputs(table, only + fed)
    work.pinned = pins.pin_values(table.context, cut.set_inputs)
    work.remarks += [f"input '{name}' is now a constant" for name in work.pinned]
    work.remarks += cuts.settle_inputs(table, used, only + fed, cut.drop_inputs, bool(only))
    if any(point.shape for point in only + fed):
        bindings.redeclare_outputs(table)
    return table.snapshot()


def _reshape(piece: Source, outside: _Outside, work: _Work) -> Source:
    table, changes = Table(piece), work.changes
    shapes = {pins.input_named(table.graph, name): parse_shape(shape) for name, shape in outside.shapes.items()}
    rebatched = [x for x, dims in shapes.items() if dims and len(x.shape or ()) > 1 and x.dims[0] != dims[0]]
    if outside.dynamic_batch and not batch.frozen_inputs(table):
        work.remarks.append("no input has a fixed first axis, so the batch is left as it is")
    elif outside.dynamic_batch or any(isinstance(x.dims[0], int) for x in rebatched):
        table = Table(_without_assignments(piece, work))
        thaw = batch.Thaw(table)
        changes.batched = dict.fromkeys((value.name for value in thaw.inputs), thaw.length)
        thaw.run()
    pins.pin_shapes(table.graph, outside.shapes)
    if changes.batched or shapes:
        bindings.redeclare_outputs(table)
    types = {pins.input_named(table.graph, name): _type(text) for name, text in outside.input_types.items()}
    feedings = {value: Feeding(dtype) for value, dtype in types.items()}
    if outside.image:
        image = _image_input(table, outside.image)
        feedings[image] = replace(outside.image, dtype=outside.image.dtype or types.get(image, image.dtype))
        work.remarks.append(_described(image, feedings[image]))
    for value, feeding in feedings.items():
        bindings.feed(table, value, feeding)
        changes.feedings[value.name] = feeding
    for name, text in outside.output_types.items():
        index = table.output_index(name)
        changes.output_types[table.graph.declared_outputs[index].name] = _type(text)
        bindings.retype_output(table, index, _type(text))
    bindings.rename(table, outside.names)
    changes.names = dict(outside.names)
    return table.snapshot()


def _without_assignments(source: Source, work: _Work) -> Source:
    """A traced `x[..., :2] = y` holds the index of every row. As slices and a Concat it holds none."""
    if not any(node.op_type == "ScatterND" for node in source.skeleton.graph.node):
        return source
    job = Job(source, releases()["trt-7.2"], Options())
    job.repair()
    job.driver.run(Stage.LOWER, only=lambda node: node.op == "ScatterND")
    job.driver.run(Stage.SIMPLIFY)
    work.remarks.append("the graph is simplified, because the indices of its slice assignments held the batch")
    return job.snapshot()


def _type(text: str) -> int:
    dtype = bindings.type_named(text)
    if dtype is None:
        raise UsageError(f"'{text}' is not a type; write it like float32, float16, int32, uint8 or bool")
    return dtype


def _image_input(table: Table, feeding: Feeding) -> Value:
    images = [value for value in table.graph.inputs if len(value.shape or ()) == 4]
    images = [value for value in images if value.dims[bindings.channel_axis(value)] in (1, 3, 4)] or images
    if len(images) != 1:
        raise UsageError(f"this needs one input of 4 axes for the image, and the model takes {table.graph.inputs}")
    (image,), axis = images, bindings.channel_axis(images[0])
    channels = image.dims[axis]
    if feeding.channels_last and axis == 3:
        raise UsageError(f"{image} has its channels last already")
    if feeding.normalises and image.dtype not in dtypes.FLOATS:
        raise UsageError(f"{image} takes whole numbers already, so there is nothing to normalise")
    if isinstance(channels, int) and feeding.swaps_colours and channels != 3:
        raise UsageError(f"--bgr needs three channels, and the model takes {image}")
    if isinstance(channels, int) and {len(feeding.mean or (0,)), len(feeding.std or (1,))} - {1, channels}:
        raise UsageError(f"--mean and --std take one number, or one for each channel of {image}")
    return image


def _described(image: Value, feeding: Feeding) -> str:
    form = [dtypes.to_numpy(feeding.dtype).name, *["NHWC"] * feeding.channels_last, *["BGR"] * feeding.swaps_colours]
    mean, std = (
        ",".join(f"{number:g}" for number in numbers) for numbers in (feeding.mean or (0,), feeding.std or (1,))
    )
    formula = f", and the graph computes (pixel - {mean}) / {std}" * feeding.normalises
    return f"input '{image.name}' now takes {' '.join(form)}{formula}"


def _samples(given: InputsLike | None, source: Source, work: _Work) -> list[Sample]:
    inputs = [value for value in Table(source).graph.inputs if value.name not in work.pinned]
    as_pixels = any(feeding.normalises for feeding in work.changes.feedings.values())
    return load_samples(given, inputs, frozenset(work.pinned), Preparation(std=(1.0 if as_pixels else 255.0,)))


def _worst(checks: list[Verification]) -> Verification:
    worst = max(checks, key=lambda check: ("verified", "unverified", "mismatch").index(check.status))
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
        result.after, result._source = replace(facts_of(edited, written.sha256), bytes=written.nbytes), edited
        if destination:
            written = publish(written, destination)
            result.after = replace(result.after, path=destination, side_files=[*filter(None, [written.side_file])])
