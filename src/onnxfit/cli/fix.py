from typing import Any

import click

import onnxfit
from onnxfit.cli.findings import show_fix
from onnxfit.cli.options import (
    model_options,
    output_options,
    report_option,
    target_options,
    with_images,
    writing_options,
)
from onnxfit.cli.spellings import ListingCommand
from onnxfit.cli.terminal import print_json, progress, show_report


@click.command(cls=ListingCommand)
@click.argument("model")
@click.option(
    "--target",
    "-t",
    required=True,
    multiple=True,
    help="Such as trt-8.2, jetson-nano or onnxruntime. Repeat it for one model that fits all.",
)
@click.option("--output", "-o", required=True, metavar="OUT", help="Where to write the result.")
@model_options
@writing_options
@target_options
@click.option("--fp16", is_flag=True, help="Convert to half precision, keeping float32 where it is needed.")
@click.option("--fp16-io", is_flag=True, help="Make the inputs and outputs half too.")
@click.option(
    "--keep-fp32", multiple=True, metavar="NODE", help="Keep a node, an operator type or a pattern in float32."
)
@click.option("--tolerance", type=float, help="The relative error allowed in half precision.  [default: 0.01]")
@click.option("--plan", metavar="FILE.json", help="Replay a saved choice of float32 nodes.")
@click.option("--save-plan", metavar="FILE.json", help="Save the choice of float32 nodes.")
@report_option
@output_options
def fix(model: str, target: tuple[str, ...], output: str, as_json: bool, **options: Any) -> int:
    """Repair, simplify and lower a model, verify it, and write it.

    Example: onnxfit fix model.onnx --target jetson-nano -o fitted.onnx
    """
    with progress() as step:
        result = onnxfit.fix(model, target, output, progress=step, **with_images(options))
    if as_json:
        print_json(result.to_dict())
    else:
        show_fix(result)
        show_report(options["report"])
    return int(not result.ok)
