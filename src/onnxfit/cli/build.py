from typing import Any

import click

import onnxfit
from onnxfit.cli.options import (
    engine_options,
    fitting_options,
    one_target,
    output_options,
    plugin_libraries_option,
    with_images,
)
from onnxfit.cli.output import finish, progress
from onnxfit.cli.spellings import ListingCommand
from onnxfit.report.terminal.build import show_build


@click.command(cls=ListingCommand)
@click.argument("model")
@one_target("trt-rtx, which needs no GPU, or the TensorRT that is installed.")
@click.option(
    "--output", "-o", "--saveEngine", "output", required=True, metavar="OUT.engine", help="Where to write it."
)
@engine_options
@click.option(
    "--compute-capability",
    "compute_capabilities",
    multiple=True,
    metavar="8.6",
    help="For trt-rtx; may be repeated.  [default: the builder's, 8.0 and later]",
)
@click.option("--timing-cache", "--timingCacheFile", "timing_cache", metavar="FILE", help="Read, and then updated.")
@plugin_libraries_option
@click.option("--dla-core", "--useDLACore", "dla_core", type=int, help="Build for this DLA core.")
@click.option("--allow-gpu-fallback", "--allowGPUFallback", "gpu_fallback", is_flag=True, help="For what DLA lacks.")
@fitting_options(confirm=False)
@output_options
def build(model: str, target: str, output: str, as_json: bool, **options: Any) -> int:
    """Build an engine with the real TensorRT builder.

    A bare --fp16 is the builder's FP16 switch, or a converted file where there is none.

    Example: onnxfit build model.onnx --target trt-rtx --opt-shapes images:1x3x640x640 -o model.engine
    """
    with progress() as step:
        result = onnxfit.build(model, target, output, progress=step, **with_images(options))
    return finish(result, as_json, show_build)
