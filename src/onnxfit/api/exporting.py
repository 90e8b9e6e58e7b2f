"""`export`: from PyTorch to a fitted, verified ONNX file."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from onnxfit.api.vision import parse_size
from onnxfit.arguments import PathLike, ShapeLike, names, optional_path, parse_shape
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.extras import optional
from onnxfit.files.guard import Role, guarded, protect, reserve
from onnxfit.passes.job import require_writable_opset
from onnxfit.pipeline.fit import fit
from onnxfit.pipeline.given_files import RulesLike, protect_export_source, protect_imported_code
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.results import FixResult
from onnxfit.progress import Progress, quiet
from onnxfit.targets.names import Resolved, resolve_targets
from onnxfit.targets.releases import no_target
from onnxfit.verify.array_files import read_arrays
from onnxfit.verify.baseline import Oracle
from onnxfit.verify.images import Preparation, is_image
from onnxfit.verify.user_inputs import InputsLike, each_input

if TYPE_CHECKING:
    from onnxfit.exporters.plan import Plan

EXPORTERS = ("dynamo", "torchscript")


@dataclass(frozen=True)
class Attempt:
    """An exporter that was tried and gave no right model."""

    exporter: str
    error: str


@dataclass
class ExportResult(Document):
    """`fix` is about the last model that an exporter made, and None if neither made one."""

    ok: bool = False
    exporter: str | None = None
    failures: list[Attempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fix: FixResult | None = None
    _plan: "Plan | None" = field(default=None, repr=False)

    @property
    def model(self) -> ModelProto:
        """The result, with all its weights in memory."""
        if self.fix is None:
            raise UsageError(f"there is no result: {self.failures}")
        return self.fix.model


@guarded
def export(
    module: Any = None,
    example_inputs: Any = None,
    target: str | Iterable[str] | None = None,
    output: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    allow_pickle: bool = False,
    repository: PathLike | None = None,
    pretrained: bool = True,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    input_types: Mapping[str, str] | None = None,
    imgsz: str | int | Sequence[int] | None = None,
    batch_size: int | None = None,
    dynamic: bool | Mapping[str, Mapping[int, str]] = False,
    input_names: Iterable[str] = (),
    output_names: Iterable[str] = (),
    set_inputs: Mapping[str, Any] | None = None,
    outputs: Iterable[str] = (),
    drop_outputs: Iterable[str] = (),
    inputs: InputsLike | None = None,
    images: Preparation | None = None,
    opset: int | None = None,
    skip: Iterable[str] = (),
    apply: Iterable[str] = (),
    rules: RulesLike = (),
    plugins: Iterable[str] = (),
    confirm: bool = False,
    half: bool = False,
    half_io: bool = False,
    keep_fp32: Iterable[str] = (),
    tolerance: float | None = None,
    plan: PathLike | None = None,
    save_plan: PathLike | None = None,
    device: str = "cpu",
    exporter: str | None = None,
    verify: bool = True,
    strict: bool = False,
    progress: Progress = quiet,
) -> ExportResult:
    """Export a module, or a source by name, fit it to a target, and check it against PyTorch's own outputs.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. `dynamic` is True, or names
    axes as in `{"x": {0: "batch"}}`. The caller's module is not changed.
    """
    options = FitOptions.of(locals(), fp16=half, fp16_io=half_io)
    resolved = resolve_targets(names(target)) if target else Resolved(no_target(), None)
    if exporter not in (None, *EXPORTERS):
        raise UsageError(f"the exporters are {' and '.join(EXPORTERS)}")
    require_writable_opset(opset, resolved.target)
    if batch_size is not None and batch_size < 1:
        raise UsageError("--batch-size has to be 1 or more")
    if module is None and weights is None:
        raise UsageError("name a source, or a YOLO checkpoint with --weights")
    module, weights = (weights, None) if module is None else (module, weights)
    destination = optional_path(output)
    if _is_path(module):
        protect_export_source(module)
    protect(Role.CHECKPOINT, weights)
    reserve(Role.MODEL, destination)
    progress("loading PyTorch")
    torch = optional("torch", "torch")
    from onnxfit.exporters import sources
    from onnxfit.exporters.loaded import Loaded, Loading
    from onnxfit.exporters.plan import Wishes, make_plan

    if not _is_path(module) and (weights or not isinstance(module, torch.nn.Module)):
        raise UsageError("export takes a torch.nn.Module with its weights loaded, or the name of a source")
    shapes = {name: parse_shape(shape) for name, shape in (input_shapes or {}).items()}
    is_dynamic = bool(dynamic) or any(isinstance(size, str) for dims in shapes.values() for size in dims)
    checkout = None if repository is None else Path(repository)
    loading = Loading(None if weights is None else Path(weights), allow_pickle, pretrained, checkout, is_dynamic)
    wishes = Wishes(
        example_inputs if example_inputs is not None or shapes or imgsz else _first_arrays(inputs),
        shapes,
        input_types or {},
        None if imgsz is None else parse_size(imgsz, "--imgsz"),
        batch_size,
        dynamic,
        names(input_names),
        names(output_names),
        device,
    )
    folders = [*filter(None, [checkout]), Path()] if _is_path(module) else []
    # What the user's code prints must not end up in a JSON document.
    with sources.importing_from(*folders), redirect_stdout(sys.stderr), torch.random.fork_rng([]):
        progress("loading the model")
        loaded = sources.load(os.fspath(module), loading) if _is_path(module) else Loaded(module)
        made = make_plan(loaded, wishes)
        protect_imported_code()
        if options.precision and not inputs and wishes.example is not None and _is_informative(made):
            options = replace(options, inputs=made.samples[0].feeds)
        return _try_each([exporter] if exporter else EXPORTERS, made, loaded.metadata, resolved, options, destination)


def _try_each(
    exporters: Sequence[str],
    plan: "Plan",
    metadata: dict[str, str],
    resolved: Resolved,
    options: FitOptions,
    output: Path | None,
) -> ExportResult:
    from onnxfit.exporters import onnx_export

    result = ExportResult(notes=plan.notes, _plan=plan)
    oracle = Oracle("PyTorch", plan.subject, plan.subject.wavering, plan.samples)
    for exporter in exporters:
        options.progress(f"exporting with {exporter}")
        try:
            source = onnx_export.export(exporter, plan.subject, plan.axes, metadata)
        except onnx_export.ExportFailure as failure:
            result.failures.append(Attempt(exporter, str(failure)))
            continue
        kept = {entry.name for entry in source.skeleton.graph.input}  # An exporter may drop an unused one.
        shapes = {name: dims for name, dims in plan.shapes.items() if name in kept}
        fixed = fit(source, resolved, replace(options, input_shapes=shapes), output=output, oracle=oracle)
        result.ok, result.exporter, result.fix = fixed.ok, exporter, fixed
        if fixed.ok or fixed.half:  # Another exporter would do no better in half precision.
            break
        result.failures.append(Attempt(exporter, _fault(fixed)))
    return result


def _fault(fixed: FixResult) -> str:
    for finding in fixed.findings:
        if finding.severity == "error" and not finding.fixed:
            return f"its model does not fit: {f'{finding.op_type}: ' * bool(finding.op_type)}{finding.message}"
    return f"its model was not verified: {fixed.verification.reason}"


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_informative(plan: "Plan") -> bool:
    """An example of zeros or ones says nothing about the ranges of real data."""
    return any(array.size and array.min() != array.max() for array in plan.samples[0].feeds.values())


def _first_arrays(inputs: InputsLike | None) -> Any:
    """Arrays among the sample inputs can serve as the example."""
    for given in each_input(inputs):
        if isinstance(given, Mapping):
            return dict(given)
        if not Path(given).is_dir() and not is_image(Path(given)):
            arrays = read_arrays(Path(given))[0]
            narrowed = {name: x.astype("float32") if x.dtype == "float64" else x for name, x in arrays.items()}
            return narrowed.get("", narrowed)
    return None
