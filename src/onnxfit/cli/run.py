from typing import Any

import click

import onnxfit
from onnxfit.cli.options import feeding_options, output_options, plugin_libraries_option, with_images
from onnxfit.cli.spellings import ListingCommand
from onnxfit.cli.terminal import print_json, progress, say, show_notes, table
from onnxfit.text import number_text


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
    if as_json:
        print_json(result.to_dict())
        return int(not result.ok)
    say(lead="Ran ", text=result.ran)
    show_notes(result.notes)
    rows = [
        [
            s.sample,
            s.name,
            f"{s.type}{s.shape}",
            *map(number_text, (s.min, s.max, s.mean, s.std)),
            str(s.nans),
            str(s.infinities),
        ]
        for s in result.statistics
    ]
    table([["input", "output", "type", "min", "max", "mean", "std", "NaN", "inf"], *rows])
    if result.latency_ms:
        say(
            ", ".join(f"{name} {ms:.2f} ms" for name, ms in result.latency_ms.items()) + f" over {result.runs} runs",
            lead="Latency ",
        )
    if any(s.nans or s.infinities for s in result.statistics):
        say(lead="An output holds NaN or infinity.", colour="yellow" if result.ok else "red")
    return int(not result.ok)
