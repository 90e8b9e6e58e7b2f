"""`compare`: two models, two backends, or a model against saved outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnxfit.api.backends import Subject
from onnxfit.api.box_checks import BoxReport, compare_detectors
from onnxfit.api.engines import engine_path
from onnxfit.api.layers import compare_layers
from onnxfit.api.layers import reduce as reduce_to_piece
from onnxfit.api.options import PathLike, ShapeLike, names
from onnxfit.api.results import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder, write_atomically
from onnxfit.files.read import ModelLike
from onnxfit.runtimes.base import Feeds
from onnxfit.verify.array_files import read_arrays
from onnxfit.verify.compare import flattened
from onnxfit.verify.error_plot import error_plot
from onnxfit.verify.images import Preparation
from onnxfit.verify.metrics import Agreement, Tolerance, agreement
from onnxfit.verify.samples import Sample
from onnxfit.verify.user_inputs import InputsLike


@dataclass
class CompareResult(Document):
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
    with staging_folder(None) as folder:
        plugins = names(plugin_libraries)
        first = second = Subject(model if other is None else other, backend[1], provider[1], folder / "second", plugins)
        if expected is None:
            first = Subject(model, backend[0], provider[0], folder / "first", plugins)
        for subject in (first, second):
            subject.source.require_apart(*(Path(path) for path in (plot, reduce, picture) if path))
        boxes = None if detections is False else compare_detectors(first, second, inputs, required=bool(detections))
        if boxes and (boxes.status != "inconclusive" or detections or _names(first) != _names(second)):
            result = CompareResult(
                boxes.status == "verified", first.label, second.label, *tolerance, [], detections=boxes
            )
            if picture is not None and boxes._drawing:
                write_atomically(Path(picture), boxes._drawing)
                result.written.append(Path(picture))
            return result
        runner, usual = first.runner(), second.engine.usual_shapes if second.engine and not inputs else {}
        samples = first.samples(runner, inputs, input_shapes or usual, images or Preparation())
        right = [flattened(first.run(runner, sample)) for sample in samples]
        if expected is not None:
            right, got = saved_outputs(Path(expected), right, inputs_given=bool(inputs)), right
        else:
            del runner  # One session at a time.
            runner = second.runner()
            got = [flattened(second.run(runner, sample)) for sample in samples]
        rows = [
            agreement(name, s.label, a.get(name), b.get(name), tolerance)
            for s, a, b in zip(samples, right, got)
            for name in a | b
        ]
        label = first.label if expected is None else Path(expected).name
        result = CompareResult(all(row.matches for row in rows), label, second.label, *tolerance, rows)
        if looks_inside:
            failing = next((row.sample for row in rows if not row.matches), samples[0].label)
            _look_inside(first, second, next(s for s in samples if s.label == failing), result, plot, reduce)
    return result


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


def _look_inside(
    first: Subject,
    second: Subject,
    sample: Sample,
    result: CompareResult,
    plot: PathLike | None,
    reduce: PathLike | None,
) -> None:
    tolerance = Tolerance(result.atol, result.rtol)
    result.layers = compare_layers(first, second, sample, tolerance)
    wrong = next((index for index, row in enumerate(result.layers) if not row.matches), None)
    result.first_difference = None if wrong is None else result.layers[wrong].name
    if plot is not None:
        errors = [
            (0.0 if row.matches else float("inf")) if row.error_of_range is None else row.error_of_range
            for row in result.layers
        ]
        caption = (
            f"They first part at {result.first_difference}"
            if wrong is not None
            else "Every tensor is within the tolerance"
        )
        write_atomically(Path(plot), error_plot(errors, wrong, caption))
        result.written.append(Path(plot))
    if reduce is not None and wrong is not None:
        result.written += reduce_to_piece(first, second, sample, result.layers, tolerance, Path(reduce))
