from typing import Any

from onnxfit.deploy.engine_options import workspace_bytes
from onnxfit.pipeline.compile import ListedShapes, compile_module
from onnxfit.pipeline.options import FitOptions


def compile(
    module: Any,
    example_inputs: Any,
    *,
    fp16: bool = False,
    fp16_mode: bool = False,
    min_shapes: ListedShapes = None,
    opt_shapes: ListedShapes = None,
    max_shapes: ListedShapes = None,
    workspace: int | str | None = None,
    verify: bool = True,
) -> Any:
    """Export, build for the installed TensorRT, and return a module that runs the engine on CUDA tensors.

    Shapes are listed in the order of the inputs, as for torch2trt, or by name; `fp16_mode` is its name for `fp16`.
    The engine's outputs for the example are compared with PyTorch's. Any failure raises `UsageError`.
    """
    shapes = min_shapes, opt_shapes, max_shapes
    options, size = FitOptions.of(locals(), fp16=fp16 or fp16_mode), workspace_bytes(workspace)
    return compile_module(module, example_inputs, shapes, size, options)
