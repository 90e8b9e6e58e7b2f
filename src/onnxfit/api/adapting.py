"""`adapt`: `fix`, plus the contract of the program that will load the model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from onnxfit.api import adaptations
from onnxfit.api.adaptations import Adaptation, Brief
from onnxfit.api.box_checks import LEAST_SHARE, BoxReport
from onnxfit.api.vision import ImageModel, Reading, parse_size
from onnxfit.arguments import PathLike, ShapeLike, names, optional_path
from onnxfit.consumers import contracts, triton
from onnxfit.consumers.wrapping import MOST_CANDIDATES, Suppression
from onnxfit.deploy.package import FIXED_FILES, Package
from onnxfit.detectors.layout import IMAGENET
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import write_atomically
from onnxfit.files.guard import Role, guarded, reserve
from onnxfit.files.read import ModelLike, Source, open_protected
from onnxfit.files.write import write_folder
from onnxfit.pipeline.bundle import BundleOptions, BundleResult, pack, trtexec_of
from onnxfit.pipeline.fit import fit
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.results import FixResult
from onnxfit.progress import Progress, quiet
from onnxfit.report import pages
from onnxfit.report.figures import Figures
from onnxfit.targets.names import resolve_target
from onnxfit.targets.releases import Target
from onnxfit.verdicts import is_acceptable
from onnxfit.verify.images import Preparation, image_files

_ADAPTERS: dict[str, Callable[[Brief], Adaptation]] = {
    "detectnet": adaptations.for_detectnet,
    "deepstream": adaptations.for_deepstream,
    "tensorrt": adaptations.for_tensorrt,
    "triton": adaptations.for_tensorrt,
    "imagenet": partial(adaptations.for_classifier, "imagenet"),
    "segnet": partial(adaptations.for_classifier, "segnet"),
}
_DYNAMIC_SIDE = {"imagenet": 224, "segnet": 512}
_COMPARISON, _LAUNCH = "comparison.jpg", "launch.txt"


@dataclass
class AdaptResult(Document):
    """`fix` is about the wrapped model, and `check` about the wrapping. If `ok` is false, no model was written."""

    ok: bool
    consumer: str
    recognised: str | None
    fix: FixResult
    notes: list[str]
    check: BoxReport | None = None
    commands: list[str] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)
    bundle: BundleResult | None = None


@dataclass(frozen=True)
class _Contents:
    """What goes into the folder, as far as that is known before the model is fitted."""

    model: str
    files: dict[str, bytes]
    commands: list[str]
    repository: str | None = None  # The model's name in Triton.

    @classmethod
    def of(cls, consumer: str, source: Source, adaptation: Adaptation | None) -> Self:
        files, commands = (adaptation.files, adaptation.commands) if adaptation else ({}, [])
        if consumer != "triton":
            return cls("model.onnx", files, commands)
        name = adaptations.repository_name(source)
        return cls(f"{name}/1/model.onnx", {f"{name}/{file}": data for file, data in files.items()}, [], name)

    @property
    def triton_config(self) -> str:
        return f"{self.repository}/config.pbtxt"

    @property
    def names(self) -> list[str]:
        return [self.model, *self.files, _LAUNCH, *([self.triton_config] if self.repository else [])]


@guarded
def adapt(
    model: ModelLike,
    consumer: str,
    target: str,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    layout: str | None = None,
    anchors: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
    camera: str | Sequence[int] | None = None,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    outputs: Iterable[str] = (),
    confidence: float = 0.25,
    iou: float | None = None,
    candidates: int = MOST_CANDIDATES,
    max_det: int = 100,
    agnostic_nms: bool = False,
    nms: str | None = None,
    batch_axis: bool | None = None,
    inputs: PathLike | None = None,
    min_match: float = LEAST_SHARE,
    verify: bool = True,
    strict: bool = False,
    confirm: bool = False,
    bundle: bool = False,
    report: PathLike | None = None,
    progress: Progress = quiet,
) -> AdaptResult:
    """Write a folder that a consumer loads as it is: the fitted model, its labels or config, and launch commands."""
    consumer, resolved, folder = contracts.consumer_named(consumer), resolve_target(target), Path(output)
    if not (0 < confidence < 1 and 0 < (0.5 if iou is None else iou) <= 1 and 0 <= min_match <= 1):
        raise UsageError("--conf-thres, --iou and --min-match have to be between 0 and 1")
    if not (0 < candidates <= MOST_CANDIDATES and 0 < max_det <= MOST_CANDIDATES):
        raise UsageError(f"--candidates and --max-det have to be from 1 to {MOST_CANDIDATES}")
    if (nms and consumer not in ("tensorrt", "triton")) or (camera and consumer != "detectnet"):
        raise UsageError("--nms goes with tensorrt and triton, and --camera with detectnet")
    if bundle and consumer == "triton":
        raise UsageError("a Triton repository cannot hold a bundle; run `onnxfit bundle` on its model.onnx")
    trtexec = trtexec_of(target) if bundle else None
    source, adaptation, figures = open_protected(model), None, None if report is None else Figures()
    page, reading = optional_path(report), Reading(layout, optional_path(labels), anchors, mean, std, bgr)
    reading.protect_files()
    protect_inputs(inputs)
    reserve(Role.REPORT, page)
    options = FitOptions.of(locals(), strict=False)
    if consumer != "triton" or nms:
        progress("recognising")
        frame = parse_size(camera, "--camera")[::-1] if camera else None
        side = _DYNAMIC_SIDE.get(consumer, 640)
        size = (round(side * frame[0] / max(frame)), round(side * frame[1] / max(frame))) if frame else (side, side)
        rules = Suppression(iou, candidates, agnostic_nms, confidence, max_det)
        pictures = [] if inputs is None else image_files(Path(inputs))
        image_model = ImageModel(source, size, input_shapes, names(outputs))
        adaptation = _ADAPTERS[consumer](
            Brief(image_model, resolved.target, reading, rules, frame, batch_axis, nms, pictures, min_match)
        )
        options = replace(options.without_pins(), inputs=None)
    contents = _Contents.of(consumer, source, adaptation)
    reserve(Role.IN_FOLDER, *(folder / name for name in (*contents.names, *(FIXED_FILES if bundle else ()))))
    if adaptation and verify and inputs is not None and consumer not in _DYNAMIC_SIDE:
        reserve(Role.DRAWING, folder / _COMPARISON)
    fixed = fit(
        adaptation.wrapped if adaptation else source,
        resolved,
        options,
        observer=figures.of_fit if figures else None,
    )
    if figures and adaptation:  # So far it has seen only the model with the consumer's wrapping.
        figures.describe("Original", source, FitOptions())
    result = AdaptResult(
        fixed.ok, consumer, adaptation.recognised if adaptation else None, fixed, adaptation.notes if adaptation else []
    )
    if fixed._source is None:
        return _reported(result, page, figures, source)
    status = fixed.verification.status
    if adaptation and verify:
        progress("checking what the consumer will see")
        result.check = adaptation.check(fixed._source)
        status = result.check.status
        if result.check._drawing:
            write_atomically(folder / _COMPARISON, result.check._drawing)
            result.written.append(folder / _COMPARISON)
    result.ok = is_acceptable(status, strict)
    package = None
    if result.ok and trtexec and adaptation:
        progress("computing what the board should")
        # jetson-inference and DeepStream's config switch half precision on.
        half = consumer != "tensorrt" and trtexec.has_fp16_switch
        images = Preparation(IMAGENET.mean, IMAGENET.std) if consumer in _DYNAMIC_SIDE else None
        packing = BundleOptions(
            target=target,
            fp16=half,
            inputs=inputs,
            images=images,
            plugin_floor=confidence if adaptation.equivalent else 0,
        )
        result.bundle, package = pack(fixed._source, adaptation.equivalent or fixed._source, packing)
        result.ok = result.bundle.ok
    if result.ok:
        _write(result, fixed._source, contents, package, folder, resolved.target)
    return _reported(result, page, figures, source)


def _reported(result: AdaptResult, page: Path | None, figures: Figures | None, source: Source) -> AdaptResult:
    if page and figures:
        write_atomically(page, pages.adapt_page(result, figures, source.path))
        result.written.append(page)
    return result


def _write(
    result: AdaptResult, fitted: Source, contents: _Contents, package: Package | None, folder: Path, target: Target
) -> None:
    files, commands, path = dict(contents.files), contents.commands, contents.model
    if name := contents.repository:
        files[contents.triton_config] = triton.config(name, fitted.skeleton.graph, target)
        build = f"trtexec --onnx={path} --saveEngine={name}/1/model.plan{triton.profile_flags(fitted.skeleton.graph)}"
        commands = [*([build] if target.is_tensorrt else []), "tritonserver --model-repository=."]
    files[_LAUNCH] = "".join(f"{command}\n" for command in commands).encode()
    result.written += write_folder(
        folder, path, fitted.skeleton, fitted.vault, lambda model: files | (package.files(model) if package else {})
    )
    assert result.fix.after
    result.commands, result.fix.after = commands, replace(result.fix.after, path=folder / path)
