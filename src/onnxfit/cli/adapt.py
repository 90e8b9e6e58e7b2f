from typing import Any

import click

import onnxfit
from onnxfit.cli.boxes import show_box_report
from onnxfit.cli.bundle import show_bundle
from onnxfit.cli.findings import show_fix
from onnxfit.cli.options import detector_options, fitting_options, one_target, output_options, report_option
from onnxfit.cli.registries import NamesOption, consumer_names
from onnxfit.cli.spellings import ListingCommand
from onnxfit.cli.terminal import print_json, progress, say, show_notes


@click.command(cls=ListingCommand)
@click.argument("model")
@click.option("--for", "consumer", required=True, cls=NamesOption, names=consumer_names, help="The program: {}.")
@one_target("Such as jetpack-4.6.1.")
@click.option("--output", "-o", required=True, metavar="DIR", help="The folder to write.")
@detector_options
@click.option("--camera", metavar="1280x720", help="Match the frame's shape, so that the program does not distort it.")
@click.option("--conf-thres", "confidence", default=0.25, help="[default: 0.25]")
@click.option("--iou", "--iou-thres", "iou", type=float, help="[default: the family's own]")
@click.option("--candidates", default=1024, help="Boxes that enter NMS in the graph.  [default: 1024]")
@click.option("--max-det", default=100, help="Boxes that --nms returns.  [default: 100]")
@click.option("--agnostic-nms", is_flag=True, help="Run NMS across classes.")
@click.option("--nms", help="NMS inside the engine: efficient, batched, onnx or graph.")
@click.option("--batch-axis/--no-batch-axis", default=None, help="On the outputs.  [default: as the target needs]")
@click.option("--inputs", multiple=True, metavar="IMAGE|DIR", help="Pictures on which to compare detections.")
@click.option("--min-match", default=0.95, help="The share of boxes that have to match.  [default: 0.95]")
@click.option("--bundle", is_flag=True, help="Add samples, and a script that checks the engine on the board.")
@fitting_options(samples=False)
@report_option
@output_options
def adapt(model: str, consumer: str, target: str, output: str, as_json: bool, **options: Any) -> int:
    """Fit a model to a target and to the program that will load it.

    Example: onnxfit adapt yolov5n.onnx --for detectnet --target jetson-nano --labels coco.txt -o out
    """
    with progress() as step:
        result = onnxfit.adapt(model, consumer, target, output, progress=step, **options)
    if as_json:
        print_json(result.to_dict())
        return int(not result.ok)
    if result.recognised:
        say(result.recognised, lead="Recognised ")
    show_notes(result.notes)
    show_fix(result.fix, closing=False)
    if result.check:
        show_box_report(result.check)
    if result.bundle:
        show_bundle(result.bundle)
    if result.written:
        say(
            ", ".join(str(path) for path in result.written if path.suffix != ".bin"),
            lead="Wrote ",
            colour="green" if result.ok else None,
        )
    if result.ok:
        say(f"No known obstacle on {result.fix.title}. It was not run in {result.consumer}. In that folder, use:")
        if result.bundle:
            say("  python3 board.py")
        for command in result.commands:
            say(f"  {command}")
    elif result.fix.ok:
        say(lead="No model written.", colour="red")
    return int(not result.ok)
