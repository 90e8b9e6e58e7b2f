from typing import Any

import click

import onnxfit
from onnxfit.cli.options import feeding_options, output_options, plugin_libraries_option, report_option, with_images
from onnxfit.cli.output import finish, progress
from onnxfit.cli.spellings import ListingCommand
from onnxfit.report.terminal.compare import show_compare


@click.command(cls=ListingCommand)
@click.argument("model")
@click.argument("other", required=False)
@click.option("--backend", "backends", multiple=True, help="Once for the second side, or twice for both.")
@click.option("--provider", "providers", multiple=True, help="Likewise: cpu, cuda or tensorrt.")
@click.option(
    "--load-outputs", "expected", metavar="FILE", help="Compare with saved outputs: .npz, or Polygraphy's JSON."
)
@feeding_options
@click.option("--atol", type=float, help="[default: 1e-4, or 1e-2 with half]")
@click.option("--rtol", type=float, help="[default: 1e-3, or 1e-2 with half]")
@click.option("--layers", is_flag=True, help="Name the first tensor at which the two part.")
@click.option("--plot", metavar="FILE.png", help="Draw the error by depth.")
@click.option("--reduce", metavar="OUT.onnx", help="Write the smallest failing subgraph, with its inputs.")
@click.option("--detections/--no-detections", default=None, help="Compare boxes.  [default: for detectors on pictures]")
@click.option("--picture", metavar="FILE.jpg", help="Draw both sides' detections.")
@plugin_libraries_option
@report_option
@output_options
def compare(model: str, other: str | None, as_json: bool, **options: Any) -> int:
    """Compare two models, two backends, or saved outputs.

    Example: onnxfit compare model.onnx --backend half --layers
    """
    with progress() as step:
        step("comparing")
        result = onnxfit.compare(model, other, **with_images(options))
    return finish(result, as_json, show_compare)
