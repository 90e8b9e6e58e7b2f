"""Which builder a target means, and what it says when it cannot take an order."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from onnxfit.deploy.engine_options import EngineOptions
from onnxfit.deploy.settings import BuildSettings
from onnxfit.deploy.trtexec import builders_of
from onnxfit.errors import ModelFileError, UsageError
from onnxfit.extras import install_command
from onnxfit.files.read import Source
from onnxfit.files.write import write_model
from onnxfit.progress import Progress
from onnxfit.runtimes import tensorrt
from onnxfit.runtimes.environment import TEGRA_RELEASE
from onnxfit.targets.names import resolve_target
from onnxfit.targets.releases import Target


def installed_release(target: str) -> Target:
    """The release of a target that is to build here. A board that has several is taken at the one that it runs."""
    releases = builders_of(resolve_target(target).target)
    if not releases:
        raise UsageError("build needs a TensorRT target; ONNX Runtime loads the ONNX file itself")
    newest = releases[-1]
    if newest.is_rtx:
        if not tensorrt.is_installed(tensorrt.RTX):
            raise UsageError(f"TensorRT-RTX is not installed; run: {install_command('rtx')}")
        return newest
    if newest.jetpack and not TEGRA_RELEASE.exists():
        raise UsageError(f"an engine for {target} has to be built on the board; {_bundling(target)}")
    if not tensorrt.is_installed(tensorrt.CLASSIC):
        raise UsageError(f"TensorRT {newest.tensorrt} is not installed here; {_bundling(target)}")
    if newest.version and newest.version < (8, 0):
        raise UsageError(f"build drives TensorRT 8 and later; {_bundling(target)}")
    if len(releases) == 1:
        return newest
    version = tensorrt.installed_version(tensorrt.CLASSIC)
    return next((release for release in releases if f"{version}.".startswith(f"{release.tensorrt}.")), newest)


def _bundling(target: str) -> str:
    return f"`onnxfit bundle MODEL --target {shlex.quote(target)} -o DIR` writes a folder that builds it where it is"


def capability_of(text: str) -> str:
    """From 8.6, 86 or sm_86."""
    digits = str(text).lower().removeprefix("sm").strip("_ ").replace(".", "")
    if not digits.isdecimal() or len(digits) < 2:
        raise UsageError(f"'{text}' is not a compute capability; write it like 8.6")
    return f"{digits[:-1]}.{digits[-1]}"


def order_for(release: Target, options: EngineOptions) -> tensorrt.Order:
    """Still without a model, and the settings that follow from it."""
    order = tensorrt.Order(
        tensorrt.RTX if release.is_rtx else tensorrt.CLASSIC,
        model="",
        shapes={},
        values={},
        release=release.tensorrt,
        dla_core=options.dla_core,
        gpu_fallback=options.gpu_fallback,
        compute_capabilities=[capability_of(text) for text in options.compute_capabilities],
    )
    _require_consistent(order, options.fp16)
    return order


def with_settings(order: tensorrt.Order, settings: BuildSettings) -> tensorrt.Order:
    return replace(
        order,
        shapes=settings.profile.shapes,
        values=settings.profile.values,
        switches=settings.switches,
        strongly_typed=settings.strongly_typed or settings.trtexec.strong_typing == "always",
        float32_layers=settings.float32_layers,
        tf32=settings.tf32,
        workspace=settings.workspace,
        plugin_libraries=[str(Path(path).absolute()) for path in settings.plugin_libraries],
    )


def _require_consistent(order: tensorrt.Order, fp16: bool) -> None:
    if order.compute_capabilities and order.library != tensorrt.RTX:
        raise UsageError("--compute-capability is for trt-rtx; classic TensorRT builds for the GPU that it runs on")
    if order.dla_core is None and order.gpu_fallback:
        raise UsageError("--allow-gpu-fallback goes with --dla-core")
    if order.dla_core is not None and (order.library == tensorrt.RTX or order.dla_core < 0 or not fp16):
        raise UsageError("--dla-core takes 0 or 1, and needs --fp16 and the classic TensorRT of a Xavier or an Orin")


def run_builder(
    order: tensorrt.Order, built: Source, folder: Path, cache: Path | None, progress: Progress
) -> tensorrt.BuildReport:
    if cache and cache.exists():
        try:
            shutil.copyfile(cache, folder / "cache")
        except OSError as error:
            raise ModelFileError(f"cannot read {cache}: {error.strerror}") from error
    model = built.path or write_model(built.skeleton, built.store, folder / "model.onnx").path
    files = replace(
        order, model=str(model), engine=str(folder / "engine"), timing_cache=str(folder / "cache") if cache else None
    )
    report = tensorrt.build(files, progress)
    said = " ".join(report.errors)
    if report.stage == "release":
        raise UsageError(
            f"TensorRT {order.release} is not installed here, but {report.version}; {_bundling(f'trt-{order.release}')}"
        )
    if report.stage == "start":
        raise UsageError(f"{order.library} cannot start; classic TensorRT needs a GPU. {said}")
    if report.stage in ("options", "write"):
        raise UsageError(said if report.stage == "options" else f"cannot write the engine: {said}")
    return report
