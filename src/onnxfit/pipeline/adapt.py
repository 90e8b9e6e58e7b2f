"""`adapt`: wrap a model for its consumer, fit it, check what the consumer will see, and write the folder."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from onnxfit.consumers import require_own_flags
from onnxfit.consumers.consumer import Consumer, ConsumerOptions, Request
from onnxfit.data.preprocessing import Size
from onnxfit.deploy.engine_options import EngineOptions
from onnxfit.deploy.package import FIXED_FILES, Package
from onnxfit.deploy.trtexec import has_fp16_switch, require_checking
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import write_atomically
from onnxfit.files.guard import Role, reserve
from onnxfit.files.read import Source
from onnxfit.files.write import write_folder
from onnxfit.passes.job import Job
from onnxfit.pipeline.bundle import BundleOptions, BundleResult, pack
from onnxfit.pipeline.fit import fit, save_plan
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.results import FixResult
from onnxfit.pipeline.state import Observer
from onnxfit.targets.names import Resolved
from onnxfit.verdicts import Status, is_acceptable
from onnxfit.verify.stand_ins import infer_all, plugin_nodes
from onnxfit.vision.agreement import BoxReport
from onnxfit.vision.image_model import ImageModel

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


class Adaptation:
    """One model, wrapped for one consumer."""

    def __init__(
        self, source: Source, consumer: Consumer, resolved: Resolved, *, options: ConsumerOptions, fitting: FitOptions
    ) -> None:
        half_bindings = fitting.precision is not None and fitting.precision.bindings
        require_own_flags(
            consumer, {"--nms": options.nms_method, "--camera": options.camera, "--fp16-io": half_bindings}
        )
        if options.bundle and consumer.why_no_bundle:
            raise UsageError(consumer.why_no_bundle)
        if options.bundle:
            require_checking(resolved.target)
        self._consumer, self._resolved, self._fitting = consumer, resolved, fitting
        self._request = Request(
            source=source,
            target=resolved.target,
            options=options,
            inputs=fitting.inputs,
            image_model=partial(self._image_model, source),
        )
        self._wrapped = consumer.wrap(self._request)
        self._files = consumer.files(self._request, self._wrapped)

    def run(self, folder: Path, observer: Observer | None = None) -> AdaptResult:
        self._reserve(folder)
        fixed = fit(self._wrapped.source, self._resolved, self._options_after_wrapping(), observer=observer)
        result = AdaptResult(
            ok=fixed.ok,
            consumer=self._consumer.name,
            recognised=self._wrapped.recognised,
            fix=fixed,
            notes=self._wrapped.notes,
        )
        if (fitted := fixed._source) is None:
            return result
        self._check(result, fitted, folder)
        package = self._pack(result, fitted) if result.ok else None
        if result.ok:
            self._write(result, fitted, package, folder)
        return result

    def _image_model(self, source: Source, usual_size: Size) -> ImageModel:
        fitting = self._fitting
        fitting.progress("recognising")
        new_job = partial(Job, skip=fitting.skip, apply=fitting.apply, plugins=fitting.plugins)
        return ImageModel(source, usual_size, pins=fitting.pins, new_job=new_job)

    def _reserve(self, folder: Path) -> None:
        names = [
            self._consumer.model_path(self._request),
            *self._files,
            _LAUNCH,
            *(FIXED_FILES if self._request.options.bundle else ()),
        ]
        reserve(Role.IN_FOLDER, *(folder / name for name in names))
        if self._wrapped.nms and self._fitting.verify and self._fitting.inputs:
            reserve(Role.DRAWING, folder / _COMPARISON)

    def _options_after_wrapping(self) -> FitOptions:
        """The verdict of `--strict`, and with it the saving of a plan, waits for the consumer's check."""
        options, wrapped = replace(self._fitting, strict=False, save_plan=None), self._wrapped
        if wrapped.source is self._request.source:
            return options
        # That check runs the pictures, so here they serve only to find the ranges of a lower precision.
        inputs = options.inputs if options.precision else None
        return replace(options.without_pins(), inputs=inputs, images=wrapped.preparation)

    def _check(self, result: AdaptResult, fitted: Source, folder: Path) -> None:
        fitting, check = self._fitting, self._wrapped.check
        if check and fitting.verify:
            fitting.progress("checking what the consumer will see")
            if plugin_nodes(infer_all((self._wrapped.without_plugin or fitted).load())):
                result.check = BoxReport(Status.INCONCLUSIVE, "the model has a plugin, which cannot run here")
            else:
                result.check = check(fitted)
            if result.check._drawing:
                write_atomically(folder / _COMPARISON, result.check._drawing)
                result.written.append(folder / _COMPARISON)
        verdicts = [result.check or result.fix.verification, result.fix.half]
        result.ok = all(is_acceptable(verdict.status, fitting.strict) for verdict in verdicts if verdict)

    def _pack(self, result: AdaptResult, fitted: Source) -> Package | None:
        if not self._request.options.bundle:
            return None
        self._fitting.progress("computing what the board should")
        wrapped = self._wrapped
        bundling = BundleOptions(
            resolved=self._resolved,
            engine=EngineOptions(fp16=self._consumer.builds_in_half and has_fp16_switch(self._resolved.target)),
            inputs=self._fitting.inputs,
            images=wrapped.preparation,
            plugin_floor=wrapped.nms.confidence if wrapped.nms and wrapped.without_plugin else 0,
        )
        in_float32 = wrapped.source if self._fitting.precision else fitted
        result.bundle, package = pack(fitted, wrapped.without_plugin or in_float32, bundling)
        result.ok = result.bundle.ok
        return package

    def _write(self, result: AdaptResult, fitted: Source, package: Package | None, folder: Path) -> None:
        path, result.commands = self._consumer.model_path(self._request), self._consumer.commands(self._request, fitted)
        files = {name: data if isinstance(data, bytes) else data(fitted) for name, data in self._files.items()}
        files[_LAUNCH] = "".join(f"{command}\n" for command in result.commands).encode()
        save_plan(result.fix, self._fitting.save_plan)
        result.written += write_folder(
            folder, path, fitted.skeleton, fitted.store, lambda model: files | (package.files(model) if package else {})
        )
        assert result.fix.after
        result.fix.after = replace(result.fix.after, path=folder / path)
