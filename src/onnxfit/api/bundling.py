"""`bundle`: a folder that builds, checks and times a model on the board."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from onnxfit.api.engine_options import Shapes, workspace_bytes
from onnxfit.api.inspecting import detector_layout
from onnxfit.api.packing import BundleResult, Packing, pack, recorded_pixels, trtexec_of
from onnxfit.arguments import PathLike, ShapeLike
from onnxfit.deploy.package import FIXED_FILES
from onnxfit.errors import UsageError
from onnxfit.files.guard import Role, guarded, protect, reserve
from onnxfit.files.read import ModelLike, open_protected
from onnxfit.files.write import write_folder
from onnxfit.pipeline.fit import fit
from onnxfit.pipeline.given_files import protect_inputs
from onnxfit.pipeline.options import FitOptions
from onnxfit.progress import Progress, quiet
from onnxfit.targets.names import resolve_target
from onnxfit.verify.images import Preparation
from onnxfit.verify.user_inputs import InputsLike


@guarded
def bundle(
    model: ModelLike,
    target: str,
    output: PathLike,
    *,
    inputs: InputsLike | None = None,
    images: Preparation | None = None,
    expected: PathLike | None = None,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    min_shapes: Shapes = None,
    opt_shapes: Shapes = None,
    max_shapes: Shapes = None,
    fp16: bool = False,
    workspace: int | str | None = None,
    plugins: Iterable[str] = (),
    progress: Progress = quiet,
) -> BundleResult:
    """Fit a model to a target, and write it with samples, their outputs and a script for the board."""
    trtexec, resolved, source = trtexec_of(target), resolve_target(target), open_protected(model)
    folder, saved = Path(output), None if expected is None else Path(expected)
    protect_inputs(inputs)
    protect(Role.EXPECTED, saved)
    reserve(Role.IN_FOLDER, *(folder / name for name in ("model.onnx", *FIXED_FILES)))
    if saved and not inputs:
        raise UsageError("--load-outputs needs the --inputs that they were made from")
    images = images if images not in (None, Preparation()) else recorded_pixels(detector_layout(source))
    packing = Packing(target, fp16, inputs, images, (min_shapes, opt_shapes, max_shapes), workspace_bytes(workspace))
    options = FitOptions.of(locals())
    fixed = reference = fit(source, resolved, replace(options, precision=None))
    if reference._source and fp16 and not trtexec.has_fp16_switch:
        fixed = fit(source, resolved, options)
    if fixed._source is None or reference._source is None:
        return BundleResult(False, fixed)
    progress("computing what the board should")
    result, package = pack(fixed._source, reference._source, replace(packing, expected=saved))
    result.fix = fixed
    if result.ok and fixed.after:
        result.written = write_folder(folder, "model.onnx", fixed._source.skeleton, fixed._source.vault, package.files)
        fixed.after = replace(fixed.after, path=result.written[0])
    return result
