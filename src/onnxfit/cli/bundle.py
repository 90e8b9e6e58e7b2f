from functools import partial
from typing import Any

import click

import onnxfit
from onnxfit.cli.options import (
    engine_options,
    fitting_options,
    one_target,
    output_options,
    with_images,
)
from onnxfit.cli.output import finish, progress
from onnxfit.cli.spellings import ListingCommand
from onnxfit.report.terminal.bundle import show_bundled


@click.command(cls=ListingCommand)
@click.argument("model")
@one_target("Such as jetpack-4.6.1 or trt-10.3.")
@click.option("--output", "-o", required=True, metavar="DIR", help="The folder to write.")
@fitting_options()
@engine_options
@click.option("--load-outputs", "expected", metavar="FILE", help="The right outputs, for a model with your own plugin.")
@output_options
def bundle(model: str, target: str, output: str, as_json: bool, **options: Any) -> int:
    """Write a folder that builds and checks a model on a board.

    A bare --fp16 is the builder's FP16 switch, or a converted file where there is none.

    Example: onnxfit bundle model.onnx --target jetpack-4.6.1 --inputs photos -o bundle
    """
    with progress() as step:
        result = onnxfit.bundle(model, target, output, progress=step, **with_images(options))
    return finish(result, as_json, partial(show_bundled, folder=output))
