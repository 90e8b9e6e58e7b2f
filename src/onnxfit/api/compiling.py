"""`compile`: a PyTorch module in, a callable engine out. It has never run on hardware, only against fakes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from onnxfit.api.building import build
from onnxfit.api.exporting import export
from onnxfit.arguments import ShapeLike, parse_shape
from onnxfit.errors import UsageError
from onnxfit.extras import optional
from onnxfit.files.atomic import staging_folder
from onnxfit.runtimes import tensorrt
from onnxfit.runtimes.cuda import NO_GPU
from onnxfit.runtimes.engine import Engine
from onnxfit.verify.compare import HALF_TOLERANCE, Verdict, compare_outputs

Shapes: TypeAlias = Sequence[ShapeLike] | Mapping[str, ShapeLike] | None
_HALF_MARGIN = 5  # The conversion's own tolerance holds in emulation, and a GPU may also sum in half.


def compile(
    module: Any,
    example_inputs: Any,
    *,
    fp16: bool = False,
    fp16_mode: bool = False,
    min_shapes: Shapes = None,
    opt_shapes: Shapes = None,
    max_shapes: Shapes = None,
    workspace: int | str | None = None,
    verify: bool = True,
) -> Any:
    """Export, build for the installed TensorRT, and return a module that runs the engine on CUDA tensors.

    Shapes are listed in the order of the inputs, as for torch2trt, or by name; `fp16_mode` is its name for `fp16`.
    The engine's outputs for the example are compared with PyTorch's. Any failure raises `UsageError`.
    """
    device = _current_gpu()
    from onnxfit.exporters import copies, nesting
    from onnxfit.exporters.engine_module import EngineModule
    from onnxfit.exporters.signature import Arguments
    from onnxfit.exporters.subject import as_feeds

    library, half, module = tensorrt.installed_library(prefer_rtx=False), fp16 or fp16_mode, copies.unwrapped(module)
    target = "trt-rtx" if library == tensorrt.RTX else f"trt-{optional(library).__version__.split('.post')[0]}"
    arguments = Arguments.of(example_inputs, module)
    inputs = arguments.paths(module)
    usual = {name: list(tensor.shape) for name, tensor in zip(inputs.values(), arguments.tensors)}
    least, best, most = (_by_name(shapes, usual) for shapes in (min_shapes, opt_shapes, max_shapes))
    with staging_folder(None) as folder:
        onnx_file, engine_file = folder / "model.onnx", folder / "model.engine"
        exported = export(module, arguments, target, onnx_file, dynamic=_axes(least, most), half=half, verify=verify)
        if not (exported.ok and exported._plan and exported.fix and exported.fix.after):
            reasons = [f"{attempt.exporter}: {attempt.error}" for attempt in exported.failures]
            reasons += [exported.fix.half.reason] if exported.fix and exported.fix.half else []
            raise UsageError(f"the module cannot be exported for {target}: {'; '.join(reasons)}")
        kept = [binding.name for binding in exported.fix.after.inputs]
        least, best, most = ({name: shapes[name] for name in kept} for shapes in (least, best, most))
        built = build(
            onnx_file, target, engine_file, min_shapes=least, opt_shapes=best, max_shapes=most, workspace=workspace
        )
        if not built.ok:
            raise UsageError(
                f"TensorRT builds no engine: {' '.join(built.errors + [f.message for f in built.findings])}"
            )
        plan = engine_file.read_bytes()
    subject = exported._plan.subject
    engine, names = Engine(library, plan), arguments.positional_names(module)
    compiled = EngineModule(engine, plan, device, names, inputs, subject.outputs, subject.structure)
    if verify:
        results = nesting.tensors(compiled(*arguments.positional, **arguments.named))
        got = as_feeds({name: tensor for name, (_, tensor) in zip(subject.outputs, results)})
        feeds, tolerance = exported._plan.samples[0].feeds, HALF_TOLERANCE * (_HALF_MARGIN if half else 1)
        for difference in compare_outputs(subject.run(feeds), got, tolerance, list(subject.wavering(feeds))):
            if difference.verdict is Verdict.DIFFERENT:
                raise UsageError(f"the engine differs from PyTorch: '{difference.name}' {difference.detail}")
    return compiled


def _current_gpu() -> Any:
    torch = optional("torch", "torch")
    if not torch.cuda.is_available():
        raise UsageError(f"{NO_GPU}; `onnxfit.export` and `onnxfit.build` need none")
    return torch.device("cuda", torch.cuda.current_device())


def _by_name(shapes: Shapes, usual: dict[str, list[int]]) -> dict[str, list[Any]]:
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
