from typing import Any

import click

import onnxfit
from onnxfit.cli.options import feeding_options, output_options, plugin_libraries_option, with_images
from onnxfit.cli.output import finish, progress
from onnxfit.cli.spellings import ListingCommand
from onnxfit.report.terminal.run import show_run


@click.command(cls=ListingCommand)
@click.argument("model")
@click.option("--backend", default="onnxruntime", help="onnxruntime, reference, half (emulated), or tensorrt on a GPU.")
@click.option("--provider", default="cpu", help="cpu, cuda or tensorrt. There is never a fallback.")
@feeding_options
@click.option("--repeat", default=10, type=click.IntRange(0), help="Timed runs.  [default: 10]")
@click.option("--validate", is_flag=True, help="Exit with 1 if an output holds NaN or infinity.")
@click.option("--save-inputs", metavar="FILE.npz")
@click.option("--save-outputs", metavar="FILE.npz")
@plugin_libraries_option
@output_options
def run(model: str, as_json: bool, **options: Any) -> int:
    """Run a model or an engine, and show statistics and latency.

    Example: onnxfit run model.onnx --backend half --inputs photos
    """
    with progress() as step:
        step("running")
        result = onnxfit.run(model, **with_images(options))
    return finish(result, as_json, show_run)
