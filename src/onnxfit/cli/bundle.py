from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import onnxfit
from onnxfit.cli.findings import show_fix
from onnxfit.cli.options import (
    engine_options,
    fitting_options,
    one_target,
    output_options,
    with_images,
)
from onnxfit.cli.spellings import ListingCommand
from onnxfit.cli.terminal import print_json, progress, say, show_notes
from onnxfit.text import counted

if TYPE_CHECKING:
    from onnxfit.pipeline.bundle import BundleResult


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
    if as_json:
        print_json(result.to_dict())
        return int(not result.ok)
    assert result.fix
    show_fix(result.fix, closing=False)
    if result.fix.ok:
        show_bundle(result)
    if result.ok:
        say(f"{output}. Copy it to the board, and run there: python3 board.py", lead="Wrote ", colour="green")
    elif result.fix.ok:
        say(lead="Nothing written.", colour="red")
    return int(not result.ok)


def show_bundle(result: BundleResult) -> None:
    show_notes(result.notes)
    if not result.ok:
        return say(result.reason, lead="No bundle: ", colour="red")
    bound = f", to within {result.loosest:.2%} of their range at the loosest" * (result.compares == "numbers")
    facts = f"TensorRT {result.tensorrt}, {result.precision}; {result.compares} on"
    return say(f"{facts} {counted(len(result.samples), 'sample')}{bound}", lead="The board will check: ")
