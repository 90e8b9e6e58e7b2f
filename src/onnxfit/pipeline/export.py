"""From PyTorch to a fitted ONNX file that is verified against PyTorch."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from onnxfit.data.arrays import read_arrays
from onnxfit.data.pictures import is_image
from onnxfit.data.samples import InputsLike, each_input
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.exporters.options import EXPORTERS, ExportOptions
from onnxfit.extras import optional
from onnxfit.files.guard import Role, protect, reserve
from onnxfit.passes.job import require_writable_opset
from onnxfit.pipeline.fit import fit
from onnxfit.pipeline.given_files import protect_export_source, protect_imported_code
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.results import FixResult
from onnxfit.targets.names import Resolved
from onnxfit.verify.baseline import Oracle

if TYPE_CHECKING:
    from onnxfit.exporters.plan import Plan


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


def export_module(
    module: Any, resolved: Resolved, exporting: ExportOptions, options: FitOptions, output: Path | None
) -> ExportResult:
    """`module` is a `torch.nn.Module`, or the name of a source."""
    require_writable_opset(options.opset, resolved.target)
    if is_named := isinstance(module, str | os.PathLike):
        protect_export_source(module)
    protect(Role.CHECKPOINT, exporting.weights)
    reserve(Role.MODEL, output)
    options.progress("loading PyTorch")
    options.require_usable_on(resolved.target, output)
    torch = optional("torch", "torch")
    from onnxfit.exporters import sources
    from onnxfit.exporters.loaded import Loaded
    from onnxfit.exporters.plan import make_plan

    if not is_named and (exporting.weights or not isinstance(module, torch.nn.Module)):
        raise UsageError("export takes a torch.nn.Module with its weights loaded, or the name of a source")
    if exporting.example is None and not (exporting.shapes or exporting.image_size):
        is_stack = options.quantiser is not None and len(each_input(options.inputs)) == 1
        exporting = replace(exporting, example=_first_arrays(options.inputs, is_stack))
    folders = [*filter(None, [exporting.repository]), Path()] if is_named else []
    # What the user's code prints must not end up in a JSON document.
    with sources.importing_from(*folders), redirect_stdout(sys.stderr), torch.random.fork_rng([]):
        options.progress("loading the model")
        loaded = sources.load(os.fspath(module), exporting) if is_named else Loaded(module)
        plan = make_plan(loaded, exporting)
        protect_imported_code()
        is_half = options.precision and not options.quantiser
        if is_half and not options.inputs and exporting.example is not None and _is_informative(plan):
            options = replace(options, inputs=plan.samples[0].feeds)
        exporters = [exporting.exporter] if exporting.exporter else EXPORTERS
        return _try_each(exporters, plan, resolved, options, output)


def _try_each(
    exporters: Sequence[str],
    plan: "Plan",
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
            source = onnx_export.export(exporter, plan.subject, plan.axes, plan.metadata)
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
        if finding.is_obstacle:
            subject = f"{finding.op_type}: " if finding.op_type else ""
            return f"its model does not fit: {subject}{finding.message}"
    return f"its model was not verified: {fixed.verification.reason}"


def _is_informative(plan: "Plan") -> bool:
    """An example of zeros or ones says nothing about the ranges of real data."""
    return any(array.size and array.min() != array.max() for array in plan.samples[0].feeds.values())


def _first_arrays(inputs: InputsLike | None, is_stack: bool) -> Any:
    """Arrays among the sample inputs can serve as the example. Of a stack of samples, the first does."""
    for given in each_input(inputs):
        if isinstance(given, Mapping):
            return _first_of_stack(given) if is_stack else dict(given)
        if not Path(given).is_dir() and not is_image(Path(given)):
            arrays, *more = read_arrays(Path(given))
            arrays = _first_of_stack(arrays) if is_stack and not more else arrays
            narrowed = {name: x.astype("float32") if x.dtype == "float64" else x for name, x in arrays.items()}
            return narrowed.get("", narrowed)
    return None


def _first_of_stack(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: array[:1] if getattr(array, "ndim", 0) > 1 else array for name, array in arrays.items()}
