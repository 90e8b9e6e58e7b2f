from typing import Any

import click

import onnxfit
from onnxfit.cli.boxes import show_box_report
from onnxfit.cli.options import feeding_options, output_options, plugin_libraries_option, report_option, with_images
from onnxfit.cli.spellings import ListingCommand
from onnxfit.cli.terminal import print_json, progress, say, show_notes, table
from onnxfit.text import counted, number_text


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
    if as_json:
        print_json(result.to_dict())
        return int(not result.ok)
    say(f"{result.second} with {result.first}", lead="Compared ")
    if result.detections:
        show_box_report(result.detections)
        for path in result.written:
            say(str(path), lead="Wrote ")
        return int(not result.ok)
    rows = [
        [
            r.sample,
            r.name,
            *map(number_text, (r.max_absolute, r.max_relative)),
            number_text(r.cosine, 7),
            number_text(r.top_k),
            r.problem or "match",
        ]
        for r in result.outputs
    ]
    table([["input", "output", "absolute", "relative", "cosine", "top 5", ""], *rows])
    if result.first_difference:
        index = [row.name for row in result.layers].index(result.first_difference)
        say(
            f"{result.first_difference}, tensor {index + 1} of {len(result.layers)}: {result.layers[index].problem}",
            lead="First difference: ",
        )
    elif result.layers:
        nans = sum(row.is_only_nan for row in result.layers)
        caveat = f", but {nans:,} hold only NaN" if nans else ""
        say(f"All {len(result.layers)} tensors that both have agree{caveat}.")
    for path in result.written:
        say(str(path), lead="Wrote ")
    show_notes(result.notes)
    basis = f"{counted(result.elements, 'element')} compared on {counted(result.samples, 'input')}"
    colour = {"verified": "green", "inconclusive": "yellow", "mismatch": "red"}[result.status]
    say(f" (atol {result.atol:g}, rtol {result.rtol:g}): {basis}", lead=result.verdict, colour=colour)
    return int(not result.ok)
