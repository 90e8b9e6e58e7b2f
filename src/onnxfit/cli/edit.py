from pathlib import Path
from typing import Any

import click

import onnxfit
from onnxfit.cli.options import output_options, set_input_option, shape_option, verifying_options
from onnxfit.cli.output import finish, progress
from onnxfit.cli.spellings import ListingCommand, assignments, by_name, numbers
from onnxfit.report.terminal.findings import show_with_bindings


def _entries(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text[1:] for text in given):
        raise click.BadParameter("write it as KEY=VALUE")
    return dict(text.split("=", 1) for text in given)


@click.command(cls=ListingCommand, lists=["--inputs", "--rename"])
@click.argument("model")
@click.option("--output", "-o", required=True, metavar="OUT", help="Where to write the result.")
@click.option("--inputs", multiple=True, metavar="TENSOR[:SHAPE][:TYPE]...", help="Start the model at these tensors.")
@click.option("--outputs", multiple=True, metavar="TENSOR[:TYPE]...", help="End it at these.")
@click.option("--add-input", "add_inputs", multiple=True, metavar="TENSOR", help="Make a weight or a tensor an input.")
@click.option("--add-output", "add_outputs", multiple=True, metavar="TENSOR", help="Make a tensor an output too.")
@click.option("--drop-input", "drop_inputs", multiple=True, metavar="NAME", help="Remove an input that is not needed.")
@click.option("--drop-output", "drop_outputs", multiple=True, metavar="NAME", help="Remove it, and what only it needs.")
@set_input_option
@shape_option
@click.option("--dynamic-batch", is_flag=True, help="Make a fixed batch dynamic, in the graph's constants too.")
@click.option(
    "--input-type", "input_types", multiple=True, callback=by_name, metavar="NAME:TYPE", help="Take this type."
)
@click.option("--output-type", "output_types", multiple=True, callback=by_name, metavar="NAME:TYPE", help="Give this.")
@click.option("--nhwc", is_flag=True, help="Take the image with its channels last.")
@click.option("--uint8", is_flag=True, help="Take the image as bytes. With no --mean or --std, divide it by 255.")
@click.option("--bgr", is_flag=True, help="Take the image with its colours in the other order.")
@click.option("--mean", callback=numbers, metavar="N[,N,N]", help="Subtract this in the graph, in the model's order.")
@click.option("--std", callback=numbers, metavar="N[,N,N]", help="Then divide by this.")
@click.option("--rename", multiple=True, callback=assignments, metavar="OLD=NEW", help="Rename an input or an output.")
@click.option("--metadata", multiple=True, callback=_entries, metavar="KEY=VALUE", help="Set an entry.")
@click.option("--drop-metadata", multiple=True, metavar="KEY", help="Remove one.")
@click.option("--strip-metadata", is_flag=True, help="Remove all entries, documentation and stack traces.")
@click.option(
    "--external-data/--no-external-data", default=None, help="Weights in an external data file.  [default: as they are]"
)
@click.option("--load-inputs", "samples", multiple=True, metavar="FILE|DIR", help="Sample inputs to verify on.")
@verifying_options
@output_options
def edit(model: str, output: str, as_json: bool, **options: Any) -> int:
    """Cut a model, or change its bindings, weights or metadata. Every name is the original's.

    Example: onnxfit edit model.onnx --dynamic-batch --uint8 --nhwc --rename images=frame -o edited.onnx
    """
    for name in options["inputs"]:
        if name.endswith((".npz", ".npy", ".json")) and Path(name).exists():
            raise click.UsageError("here --inputs names tensors to cut at; give sample inputs with --load-inputs")
    with progress() as step:
        result = onnxfit.edit(model, output, progress=step, **options)
    return finish(result, as_json, show_with_bindings)
