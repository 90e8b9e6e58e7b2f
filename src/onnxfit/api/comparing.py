"""`compare`: two models, two backends, or a model against saved outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from onnxfit.api import pages
from onnxfit.api.box_checks import BoxReport, compare_detectors
from onnxfit.arguments import PathLike, ShapeLike, names, optional_path
from onnxfit.backends.layers import arrays_beside, compare_layers, plot_of
from onnxfit.backends.layers import reduce as reduce_to_piece
from onnxfit.backends.subject import Subject
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder, write_atomically
from onnxfit.files.guard import Role, guarded, protect, reserve
from onnxfit.files.read import ModelLike
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.report.figures import Figures
from onnxfit.runtimes.base import Feeds
from onnxfit.runtimes.engine_file import engine_path
from onnxfit.verify.array_files import read_arrays
from onnxfit.verify.compare import flattened
from onnxfit.verify.images import Preparation
from onnxfit.verify.metrics import Agreement, Tolerance, agreement
from onnxfit.verify.samples import Sample
from onnxfit.verify.user_inputs import InputsLike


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
    status: str = "verified"
    samples: int = 0
    elements: int = 0  # Those that were compared: not the ones that are NaN on both sides.
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return {"verified": "They match", "mismatch": "They differ", "inconclusive": "Not proved"}[self.status]


class _Files(NamedTuple):
    plot: Path | None
    reduce: Path | None
    picture: Path | None
    report: Path | None

    def reserve(self) -> None:
        reserve(Role.PLOT, self.plot)
        reserve(Role.DRAWING, self.picture)
        reserve(Role.REPORT, self.report)
        if self.reduce:
            reserve(Role.REDUCED, self.reduce)  # First, since a folder has no name to make the others from.
            reserve(Role.REDUCED, *arrays_beside(self.reduce))


@guarded
def compare(
    model: ModelLike,
    other: ModelLike | None = None,
    *,
    backends: str | Sequence[str] = (),
    providers: str | Sequence[str] = (),
    expected: PathLike | None = None,
    inputs: InputsLike | None = None,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    images: Preparation | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    layers: bool = False,
    plot: PathLike | None = None,
    reduce: PathLike | None = None,
    detections: bool | None = None,
    picture: PathLike | None = None,
    plugin_libraries: Iterable[PathLike] = (),
    report: PathLike | None = None,
) -> CompareResult:
    """Elements match if `|second - first| <= atol + rtol * |first|`.

    They are 1e-4 and 1e-3 by default, or 1e-2 each with `half` or an engine.
    One backend or provider is the second side's, against ONNX Runtime on the CPU; two are one for each side.
    Detectors on pictures are compared in detections, unless a tolerance or `detections=False` is given.
    """
    backend, provider = _pair(backends, "onnxruntime"), _pair(providers, "cpu")
    looks_inside = layers or plot is not None or reduce is not None
    if expected is not None and (other is not None or looks_inside):
        raise UsageError("saved outputs are compared with one model, and have no layers to look at")
    has_engine = any(engine_path(side) for side in (model, other) if side is not None)
    if expected is None and other is None and backend[0] == backend[1] and provider[0] == provider[1]:
        raise UsageError("give a second model, another --backend or --provider, or --load-outputs")
    defaults = Tolerance(1e-2, 1e-2) if "half" in backend or has_engine else Tolerance(1e-4, 1e-3)
    tolerance = Tolerance(defaults.atol if atol is None else atol, defaults.rtol if rtol is None else rtol)
    if not all(number >= 0 for number in tolerance):
        raise UsageError("--atol and --rtol have to be zero or more")
    if detections is None and (
        looks_inside or (atol, rtol, expected) != (None, None, None) or provider != ("cpu", "cpu")
    ):
        detections = False  # The user is asking about numbers.
    files, figures = _Files(*map(optional_path, (plot, reduce, picture, report))), Figures()
    protect_inputs(inputs)
    protect(Role.EXPECTED, expected)
    files.reserve()
    with staging_folder(None) as folder:
        plugins = names(plugin_libraries)
        first = second = Subject(model if other is None else other, backend[1], provider[1], folder / "second", plugins)
        if expected is None:
            first = Subject(model, backend[0], provider[0], folder / "first", plugins)
        for column, subject in (("First", first), ("Second", second)):
            figures.describe(column, subject.source)
        images = images or Preparation()
        boxes = None if detections is False else compare_detectors(first, second, inputs, images, bool(detections))
        if boxes and (boxes.status != "inconclusive" or detections or _names(first) != _names(second)):
            result = CompareResult(
                boxes.status == "verified",
                first.label,
                second.label,
                *tolerance,
                [],
                detections=boxes,
                status=boxes.status,
                samples=boxes.pictures,
            )
            _keep(files.picture, boxes._drawing, result)
        else:
            usual = second.engine.usual_shapes if second.engine and not inputs else {}
            feeding = inputs, input_shapes or usual, images
            result, sample = _in_numbers(first, second, feeding, optional_path(expected), tolerance)
            if looks_inside or (files.report and expected is None and not has_engine):
                figures.plot = _look_inside(first, second, sample, result, files)
    _keep(files.report, pages.compare_page(result, figures) if files.report else None, result)
    return result


def _in_numbers(
    first: Subject,
    second: Subject,
    feeding: tuple[InputsLike | None, Mapping[str, ShapeLike], Preparation],
    expected: Path | None,
    tolerance: Tolerance,
) -> tuple[CompareResult, Sample]:
    """The result, and the first sample on which they differ, or else the first of all."""
    runner = first.runner()
    samples = first.samples(runner, *feeding)
    right = [flattened(first.run(runner, sample)) for sample in samples]
    if expected is not None:
        right, got = saved_outputs(expected, right, inputs_given=bool(feeding[0])), right
    else:
        del runner  # One session at a time.
        runner = second.runner()
        got = [flattened(second.run(runner, sample)) for sample in samples]
    rows = [
        agreement(name, s.label, a.get(name), b.get(name), tolerance)
        for s, a, b in zip(samples, right, got)
        for name in a | b
    ]
    label, failing = expected.name if expected else first.label, {row.sample for row in rows if not row.matches}
    status = "mismatch" if failing else "inconclusive" if any(row.is_only_nan for row in rows) else "verified"
    result = CompareResult(
        status == "verified",
        label,
        second.label,
        *tolerance,
        [_judged(row) for row in rows],
        status=status,
        samples=len(samples),
        elements=sum(row.elements - row.nans for row in rows),
        notes=_thin_spots(rows, tolerance),
    )
    return result, next((sample for sample in samples if sample.label in failing), samples[0])


def _judged(row: Agreement) -> Agreement:
    """Two layers that are both NaN do not part there, but two such outputs are no match."""
    return replace(row, matches=False, problem="only NaN on both sides") if row.matches and row.is_only_nan else row


def _thin_spots(rows: list[Agreement], tolerance: Tolerance) -> list[str]:
    """Outputs that agree, and would also have agreed with a wrong model."""
    by_name: dict[str, list[Agreement]] = {}
    for row in rows:
        by_name.setdefault(row.name, []).append(row)
    notes = []
    for name, group in by_name.items():
        if not all(row.matches for row in group):
            continue
        elements, nans = sum(row.elements for row in group), sum(row.nans for row in group)
        largest = max((row.largest for row in group if row.largest is not None), default=None)
        if not elements:
            notes.append(f"'{name}' is empty on every input, so only its shape was compared")
        elif nans:
            notes.append(f"{nans:,} of the {elements:,} elements of '{name}' are NaN on both sides")
        elif largest == 0:
            notes.append(f"'{name}' is zero on every input")
        elif largest is not None and largest < min(tolerance.atol, 1):  # Integers are compared exactly.
            notes.append(f"'{name}' stays below atol, at {largest:.2g}, so zeros would match it too; lower --atol")
    return notes


def _keep(path: Path | None, data: bytes | None, result: CompareResult) -> None:
    if path and data:
        write_atomically(path, data)
        result.written.append(path)


def _names(subject: Subject) -> list[str]:
    return [declared.name for declared in subject.source.skeleton.graph.output]


def _pair(given: str | Sequence[str], default: str) -> tuple[str, str]:
    *first, second = names(given) or (default,)
    if len(first) > 1:
        raise UsageError("a comparison has two sides; give --backend and --provider at most twice")
    return first[0] if first else default, second


def saved_outputs(path: Path, actual: Sequence[Mapping[str, object]], inputs_given: bool) -> list[Feeds]:
    saved = read_arrays(path)
    if len(saved) != len(actual):
        hint = "" if inputs_given else "; give the inputs that they were made from with --inputs"
        raise UsageError(f"{path} holds the outputs of {len(saved)} samples, and there are {len(actual)}{hint}")
    return [
        dict(zip(got, arrays.values())) if list(arrays) == [""] and len(got) == 1 else arrays
        for arrays, got in zip(saved, actual)
    ]


def _look_inside(first: Subject, second: Subject, sample: Sample, result: CompareResult, files: _Files) -> bytes | None:
    """Returns the plot, if a file wants it."""
    tolerance = Tolerance(result.atol, result.rtol)
    result.layers = compare_layers(first, second, sample, tolerance)
    wrong = next((index for index, row in enumerate(result.layers) if not row.matches), None)
    result.first_difference = None if wrong is None else result.layers[wrong].name
    caption = (
        "Every tensor is within the tolerance" if wrong is None else f"They first part at {result.first_difference}"
    )
    plot = plot_of(result.layers, wrong, caption) if files.plot or files.report else None
    _keep(files.plot, plot, result)
    if files.reduce and wrong is not None:
        result.written += reduce_to_piece(first, second, sample, result.layers, tolerance, files.reduce)
    return plot
