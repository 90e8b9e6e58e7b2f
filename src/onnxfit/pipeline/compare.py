"""Compares two models, two backends, or a model and saved outputs: in numbers, by layer or in detections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from onnxfit.arguments import ShapeLike
from onnxfit.backends.layers import arrays_beside, compare_layers, plot_of, reduce_to_piece
from onnxfit.backends.outputs import as_an_output, saved_outputs, thin_spots, usual_tolerance
from onnxfit.backends.subject import Subject
from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import InputsLike, Sample, notes_on_unused
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder, write_atomically
from onnxfit.files.facts import operator_counts
from onnxfit.files.guard import Role, protect, reserve
from onnxfit.files.read import ModelLike
from onnxfit.pipeline.compare_detectors import compare_detectors
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.runtimes.engine_file import engine_path
from onnxfit.verdicts import Status
from onnxfit.verify.compare import flattened
from onnxfit.verify.metrics import Agreement, Tolerance, agreement
from onnxfit.vision.agreement import BoxReport
from onnxfit.vision.detector import preparation_for


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    backends: tuple[str, str]
    providers: tuple[str, str]
    plugin_libraries: Sequence[str]
    expected: Path | None
    inputs: InputsLike | None
    input_shapes: Mapping[str, ShapeLike]
    images: Preparation | None
    atol: float | None
    rtol: float | None
    detections: bool | None
    layers: bool
    plot: Path | None
    reduce: Path | None
    picture: Path | None
    for_report: bool

    @property
    def looks_inside(self) -> bool:
        return self.layers or self.plot is not None or self.reduce is not None

    @property
    def may_compare_boxes(self) -> bool:
        """Unless the user asks about numbers."""
        if self.detections is not None:
            return self.detections
        are_default = (self.atol, self.rtol, self.expected) == (None, None, None) and self.providers == ("cpu", "cpu")
        return are_default and not self.looks_inside

    def tolerance(self, has_engine: bool) -> Tolerance:
        atol, rtol = usual_tolerance(in_half="half" in self.backends or has_engine)
        tolerance = Tolerance(atol if self.atol is None else self.atol, rtol if self.rtol is None else self.rtol)
        if not all(number >= 0 for number in tolerance):
            raise UsageError("--atol and --rtol have to be zero or more")
        return tolerance

    def declare_files(self) -> None:
        protect_inputs(self.inputs)
        protect(Role.EXPECTED, self.expected)
        reserve(Role.PLOT, self.plot)
        reserve(Role.DRAWING, self.picture)
        if self.reduce:
            reserve(Role.REDUCED, self.reduce)  # First, since a folder has no name to make the others from.
            reserve(Role.REDUCED, *arrays_beside(self.reduce))


@dataclass
class CompareResult(Document):
    """`status` is verified, mismatch or inconclusive, and `ok` only the first. `notes` say where the basis is thin."""

    ok: bool
    first: str
    second: str
    atol: float
    rtol: float
    outputs: list[Agreement]
    layers: list[Agreement] = field(default_factory=list)
    first_difference: str | None = None
    detections: BoxReport | None = None
    written: list[Path] = field(default_factory=list)
    status: Status = Status.VERIFIED
    samples: int = 0
    elements: int = 0  # Those that were compared: not the ones that are NaN on both sides.
    notes: list[str] = field(default_factory=list)
    _operators: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)  # Of each side.
    _plot: bytes | None = field(default=None, repr=False)

    @property
    def verdict(self) -> str:
        return {Status.VERIFIED: "They match", Status.MISMATCH: "They differ"}.get(self.status, "Not proved")


def compare_models(model: ModelLike, other: ModelLike | None, options: CompareOptions) -> CompareResult:
    backends, providers, expected = options.backends, options.providers, options.expected
    if expected is not None and (other is not None or options.looks_inside):
        raise UsageError("saved outputs are compared with one model, and have no layers to look at")
    if expected is None and other is None and backends[0] == backends[1] and providers[0] == providers[1]:
        raise UsageError("give a second model, another --backend or --provider, or --load-outputs")
    has_engine = any(engine_path(side) for side in (model, other) if side is not None)
    tolerance = options.tolerance(has_engine)
    options.declare_files()
    with staging_folder(None) as folder:
        side = partial(Subject, plugin_libraries=options.plugin_libraries)
        second = side(model if other is None else other, folder / "second", backend=backends[1], provider=providers[1])
        first = second if expected else side(model, folder / "first", backend=backends[0], provider=providers[0])
        result = _in_detections(first, second, options, tolerance)
        if result is None:
            result, sample = _in_numbers(first, second, options, tolerance)
            if options.looks_inside or (options.for_report and expected is None and not has_engine):
                _look_inside(first, second, sample, options, result)
    result._operators = {"First": operator_counts(first.source), "Second": operator_counts(second.source)}
    return result


def _in_detections(
    first: Subject, second: Subject, options: CompareOptions, tolerance: Tolerance
) -> CompareResult | None:
    """None where numbers would say more."""
    if not options.may_compare_boxes:
        return None
    boxes = compare_detectors(first, second, options.inputs, options.images, bool(options.detections))
    if not boxes or (
        boxes.status == Status.INCONCLUSIVE and not options.detections and _names(first) == _names(second)
    ):
        return None
    result = _result(Status(boxes.status), first.label, second.label, tolerance)
    result.detections, result.samples = boxes, boxes.pictures
    _keep(options.picture, boxes._drawing, result)
    return result


def _in_numbers(
    first: Subject, second: Subject, options: CompareOptions, tolerance: Tolerance
) -> tuple[CompareResult, Sample]:
    """The result, and the first sample on which they differ, or else the first of all."""
    usual = second.engine.usual_shapes if second.engine and not options.inputs else {}
    runner = first.runner()
    preparation = preparation_for(first.source, options.inputs, options.images)
    samples = first.samples(runner, options.inputs, options.input_shapes or usual, preparation)
    right = [flattened(first.run(runner, sample)) for sample in samples]
    if options.expected:
        right, got = saved_outputs(options.expected, right, inputs_given=bool(options.inputs)), right
    else:
        del runner  # One session at a time.
        runner = second.runner()
        got = [flattened(second.run(runner, sample)) for sample in samples]
    by_sample = [
        [agreement(name, sample.label, a.get(name), b.get(name), tolerance) for name in a | b]
        for sample, a, b in zip(samples, right, got)
    ]
    failing = [sample for sample, rows in zip(samples, by_sample) if not all(row.matches for row in rows)]
    rows = [row for rows in by_sample for row in rows]
    status = Status.INCONCLUSIVE if any(row.is_only_nan for row in rows) else Status.VERIFIED
    label = options.expected.name if options.expected else first.label
    result = _result(Status.MISMATCH if failing else status, label, second.label, tolerance)
    result.outputs, result.notes = [as_an_output(row) for row in rows], thin_spots(rows, tolerance)
    result.notes += notes_on_unused(options.inputs)
    result.samples, result.elements = len(samples), sum(row.elements - row.nans for row in rows)
    return result, (failing or samples)[0]


def _look_inside(
    first: Subject, second: Subject, sample: Sample, options: CompareOptions, result: CompareResult
) -> None:
    tolerance = Tolerance(result.atol, result.rtol)
    result.layers = compare_layers(first, second, sample, tolerance)
    wrong = next((index for index, row in enumerate(result.layers) if not row.matches), None)
    caption = "Every tensor is within the tolerance"
    if wrong is not None:
        result.first_difference = result.layers[wrong].name
        caption = f"They first part at {result.first_difference}"
    if options.plot or options.for_report:
        result._plot = plot_of(result.layers, wrong, caption)
    _keep(options.plot, result._plot, result)
    if options.reduce and wrong is not None:
        result.written += reduce_to_piece(first, second, sample, result.layers, tolerance, options.reduce)


def _result(status: Status, first: str, second: str, tolerance: Tolerance) -> CompareResult:
    ok, (atol, rtol) = status is Status.VERIFIED, tolerance
    return CompareResult(ok=ok, first=first, second=second, atol=atol, rtol=rtol, outputs=[], status=status)


def _keep(path: Path | None, data: bytes | None, result: CompareResult) -> None:
    if path and data:
        write_atomically(path, data)
        result.written.append(path)


def _names(subject: Subject) -> list[str]:
    return [declared.name for declared in subject.source.skeleton.graph.output]
