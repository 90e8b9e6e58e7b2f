from collections import Counter
from typing import Any

import click

import onnxfit
from onnxfit.cli.options import detector_options, image_size_option, one_target, output_options
from onnxfit.cli.output import print_json, progress
from onnxfit.cli.registries import NamesOption, emulator_names
from onnxfit.cli.spellings import ListingCommand
from onnxfit.report.terminal.lines import say


@click.command(cls=ListingCommand)
@click.argument("model")
@click.option("--source", required=True, metavar="IMAGE|DIR")
@click.option("--output", "-o", default="detections", metavar="DIR", help="[default: detections]")
@click.option("--nosave", is_flag=True, help="Write nothing.")
@click.option("--conf-thres", default=0.25, help="[default: 0.25]")
@click.option("--iou-thres", type=float, help="[default: the family's own]")
@click.option("--classes", multiple=True, type=int, metavar="N...", help="Keep only these classes.")
@click.option("--agnostic-nms", is_flag=True, help="Run NMS across classes.")
@click.option("--max-det", default=1000, help="[default: 1000]")
@image_size_option
@click.option("--backend", default="onnxruntime", help="onnxruntime, or tensorrt on a GPU. MODEL may be an engine.")
@click.option(
    "--as",
    "as_consumer",
    cls=NamesOption,
    names=emulator_names,
    metavar="CONSUMER",
    help="See what this program will show: {}.",
)
@one_target("With --as: old builds merge overlapping boxes of different classes.", required=False)
@click.option("--half", is_flag=True, help="Run in emulated half precision.")
@click.option("--save-txt", is_flag=True, help="Write YOLO label files.")
@click.option("--save-conf", is_flag=True, help="Add the confidence to them.")
@click.option("--save-json", is_flag=True, help="Write detections.json.")
@detector_options
@output_options
def detect(model: str, source: str, output: str, nosave: bool, as_json: bool, **options: Any) -> None:
    """Draw a detector's boxes on pictures.

    Example: onnxfit detect yolov5n.onnx --source photos --labels coco.txt --save-txt
    """
    with progress() as step:
        result = onnxfit.detect(model, source, None if nosave else output, progress=step, **options)
    if as_json:
        return print_json(result.to_dict())
    say(result.recognised, lead="Recognised ")
    for warning in result.warnings:
        say(warning, lead="warning ", colour="yellow")
    for picture in result.pictures:
        counts = Counter(detection.name for detection in picture.detections)
        say(f"{picture.path.name}: {', '.join(f'{count} {name}' for name, count in counts.items()) or 'nothing'}")
    if result.written:
        say(f"{len(result.written)} files in {output}", lead="Wrote ", colour="green")
    return None
