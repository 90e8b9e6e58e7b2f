from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from onnxfit.arguments import PathLike, ShapeLike, names, optional_path
from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import InputsLike
from onnxfit.errors import UsageError
from onnxfit.files.atomic import write_atomically
from onnxfit.files.guard import Role, guarded, reserve
from onnxfit.files.read import ModelLike
from onnxfit.pipeline.compare import CompareOptions, CompareResult, compare_models
from onnxfit.report import pages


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
    options = CompareOptions(
        backends=_pair(backends, "onnxruntime"),
        providers=_pair(providers, "cpu"),
        plugin_libraries=names(plugin_libraries),
        expected=optional_path(expected),
        inputs=inputs,
        input_shapes=input_shapes or {},
        images=images,
        atol=atol,
        rtol=rtol,
        detections=detections,
        layers=layers,
        plot=optional_path(plot),
        reduce=optional_path(reduce),
        picture=optional_path(picture),
        for_report=report is not None,
    )
    reserve(Role.REPORT, report)
    result = compare_models(model, other, options)
    if report is not None:
        write_atomically(Path(report), pages.compare_page(result))
        result.written.append(Path(report))
    return result


def _pair(given: str | Sequence[str], default: str) -> tuple[str, str]:
    *first, second = names(given) or (default,)
    if len(first) > 1:
        raise UsageError("a comparison has two sides; give --backend and --provider at most twice")
    return first[0] if first else default, second
