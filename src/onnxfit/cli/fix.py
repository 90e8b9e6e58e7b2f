from typing import Any

import click

import onnxfit
from onnxfit.cli.findings import show_fix
from onnxfit.cli.options import (
    ListingCommand,
    model_options,
    output_options,
    target_options,
    with_images,
    writing_options,
)
from onnxfit.cli.terminal import print_json, progress


@click.command(cls=ListingCommand)
@click.argument("model")
@click.option("--target", "-t", required=True, help="Such as trt-8.2, jetpack-4.6.1, jetson-nano or onnxruntime.")
@click.option("--output", "-o", required=True, metavar="OUT", help="Where to write the result.")
@model_options
@writing_options
@target_options
@output_options
def fix(model: str, target: str, output: str, as_json: bool, **options: Any) -> int:
    """Repair, simplify and lower a model to a target, verify it, and write it.

    Example: onnxfit fix model.onnx --target jetson-nano -o fitted.onnx
    """
    with progress() as step:
        result = onnxfit.fix(model, target, output, progress=step, **with_images(options))
    if as_json:
        print_json(result.to_dict())
    else:
        show_fix(result)
    return int(not result.ok)
