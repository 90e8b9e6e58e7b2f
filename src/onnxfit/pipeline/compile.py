"""A PyTorch module in, a callable engine out. It has never run on hardware, only against fakes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from onnxfit.arguments import ShapeLike, parse_shape
from onnxfit.deploy.engine_options import EngineOptions
from onnxfit.errors import UsageError
from onnxfit.exporters.options import ExportOptions
from onnxfit.extras import optional
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import open_model
from onnxfit.pipeline.build import build_engine
from onnxfit.pipeline.export import export_module
from onnxfit.pipeline.options import FitOptions
from onnxfit.runtimes import tensorrt
from onnxfit.runtimes.cuda import NO_GPU
from onnxfit.runtimes.engine import Engine
from onnxfit.targets.names import resolve_target
from onnxfit.targets.releases import rtx
from onnxfit.verify.compare import HALF_TOLERANCE, Verdict, compare_outputs

ListedShapes: TypeAlias = Sequence[ShapeLike] | Mapping[str, ShapeLike] | None
_HALF_MARGIN = 5  # The conversion's own tolerance holds in emulation, and a GPU may also sum in half.


def compile_module(
    module: Any, example_inputs: Any, shapes: Sequence[ListedShapes], workspace: int | None, options: FitOptions
) -> Any:
    """`shapes` are the least, the usual and the greatest."""
    device = _current_gpu()
    from onnxfit.exporters import copies, nesting
    from onnxfit.exporters.engine_module import EngineModule
    from onnxfit.exporters.signature import Arguments
    from onnxfit.exporters.subject import as_feeds

    library, module = tensorrt.installed_library(prefer_rtx=False), copies.unwrapped(module)
    target = rtx().name if library == tensorrt.RTX else f"trt-{optional(library).__version__.split('.post')[0]}"
    arguments = Arguments.of(example_inputs, module)
    inputs = arguments.paths(module)
    usual = {name: list(tensor.shape) for name, tensor in zip(inputs.values(), arguments.tensors)}
    least, best, most = (_by_name(given, usual) for given in shapes)
    with staging_folder(None) as folder:
        onnx_file, engine_file = folder / "model.onnx", folder / "model.engine"
        exporting = ExportOptions(example=arguments, dynamic=_axes(least, most))
        exported = export_module(module, resolve_target(target), exporting, options, onnx_file)
        if not (exported.ok and exported._plan and exported.fix and exported.fix.after):
            reasons = [f"{attempt.exporter}: {attempt.error}" for attempt in exported.failures]
            reasons += [exported.fix.half.reason] if exported.fix and exported.fix.half else []
            raise UsageError(f"the module cannot be exported for {target}: {'; '.join(reasons)}")
        kept = [binding.name for binding in exported.fix.after.inputs]
        profile = tuple({name: sizes[name] for name in kept} for sizes in (least, best, most))
        building = EngineOptions(shapes=profile, workspace=workspace)
        built = build_engine(open_model(onnx_file), target, building, FitOptions(), engine_file)
        if not built.ok:
            raise UsageError(
                f"TensorRT builds no engine: {' '.join(built.errors + [f.message for f in built.findings])}"
            )
        plan = engine_file.read_bytes()
    subject = exported._plan.subject
    engine, names = Engine(library, plan), arguments.positional_names(module)
    compiled = EngineModule(
        engine, plan, device, arguments=names, inputs=inputs, outputs=subject.outputs, structure=subject.structure
    )
    if options.verify:
        results = nesting.tensors(compiled(*arguments.positional, **arguments.named))
        got = as_feeds({name: tensor for name, (_, tensor) in zip(subject.outputs, results)})
        feeds, tolerance = exported._plan.samples[0].feeds, HALF_TOLERANCE * (_HALF_MARGIN if options.precision else 1)
        for difference in compare_outputs(subject.run(feeds), got, tolerance, list(subject.wavering(feeds))):
            if difference.verdict is Verdict.DIFFERENT:
                raise UsageError(f"the engine differs from PyTorch: '{difference.name}' {difference.detail}")
    return compiled


def _current_gpu() -> Any:
    torch = optional("torch", "torch")
    if not torch.cuda.is_available():
        raise UsageError(f"{NO_GPU}; `onnxfit.export` and `onnxfit.build` need none")
    return torch.device("cuda", torch.cuda.current_device())


def _by_name(shapes: ListedShapes, usual: dict[str, list[int]]) -> dict[str, list[Any]]:
    given = dict(shapes) if isinstance(shapes, Mapping) else dict(zip(usual, shapes or ()))
    if len(given) != len(shapes or ()) or not given.keys() <= usual.keys():
        raise UsageError(f"the shapes have to be those of the inputs {', '.join(usual)}")
    return usual | {name: parse_shape(shape) for name, shape in given.items()}


def _axes(least: dict[str, list[Any]], most: dict[str, list[Any]]) -> dict[str, dict[int, str]]:
    """Axes in one position with one range are taken to be one axis, such as the batch."""
    labels: dict[tuple[int, int, int], str] = {}
    return {
        name: {
            axis: labels.setdefault((axis, low, high), f"{name}_{axis}")
            for axis, (low, high) in enumerate(zip(least[name], most[name]))
            if low != high
        }
        for name in least
    }
