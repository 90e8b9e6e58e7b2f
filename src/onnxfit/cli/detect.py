from functools import partial
from typing import Any

import click

import onnxfit
from onnxfit.cli.options import detector_options, image_size_option, one_target, output_options
from onnxfit.cli.output import finish, progress
from onnxfit.cli.registries import NamesOption, emulator_names
from onnxfit.cli.spellings import ListingCommand
from onnxfit.report.terminal.detect import show_detect


@click.command(cls=ListingCommand)
@click.argument("model")
@click.option("--source", required=True, metavar="FILE|DIR|GLOB", help="A picture, a video, a folder or a quoted glob.")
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
def detect(model: str, source: str, output: str, nosave: bool, as_json: bool, **options: Any) -> int:
    """Draw a detector's boxes, masks or keypoints on pictures and videos.

    Example: onnxfit detect yolov5n.onnx --source photos --labels coco.txt --save-txt
    """
    with progress() as step:
        result = onnxfit.detect(model, source, None if nosave else output, progress=step, **options)
    return finish(result, as_json, partial(show_detect, folder=output))
