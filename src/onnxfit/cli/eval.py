from functools import partial
from typing import Any

import click

import onnxfit
from onnxfit.cli.options import image_size_option, output_options, report_option, vision_options
from onnxfit.cli.output import finish, progress
from onnxfit.cli.spellings import ListingCommand
from onnxfit.report.terminal.eval import show_eval


@click.command("eval", cls=ListingCommand, lists=["--classes"])
@click.argument("models", nargs=-1, required=True, metavar="MODEL [OTHER]...")
@click.option(
    "--data",
    required=True,
    metavar="YAML|JSON|DIR",
    help="An Ultralytics data set, COCO annotations, class folders, or pictures with no labels.",
)
@click.option("--split", metavar="NAME", help="The part of the data set.  [default: val, or its only one]")
@click.option("--images", metavar="DIR", help="The pictures of a COCO JSON, if they are not near it.")
@click.option("--classes", multiple=True, metavar="CLASS...", help="Score only these of the data set's classes.")
@click.option("--limit", type=int, metavar="N", help="Use only this many pictures, evenly spaced.")
@click.option("--ignore-labels", is_flag=True, help="Measure only agreement, on every picture under the folder.")
@click.option("--half", is_flag=True, help="Score each float32 model in emulated half precision too.")
@click.option("--conf-thres", default=0.001, help="[default: 0.001]")
@click.option("--iou-thres", type=float, help="[default: 0.6, the family's own if higher, or an adapted model's]")
@click.option("--max-det", default=300, help="[default: 300]")
@click.option(
    "--multi-label/--single-label", default=True, help="A box counts for each likely class.  [default: multi-label]"
)
@image_size_option
@click.option("--crop", default=1.0, help="The share of the short side that a classifier sees.  [default: 1]")
@click.option("--labels", metavar="FILE", help="The model's class names: a text file, or a data set's YAML.")
@vision_options
@click.option("--by-class", is_flag=True, help="List every class, however many there are.")
@report_option
@output_options
def evaluate(models: tuple[str, ...], data: str, by_class: bool, as_json: bool, **options: Any) -> int:
    """Measure mAP or top-1 on a data set, for models side by side.

    Example: onnxfit eval yolo.onnx int8.onnx --data data.yaml --report eval.html
    """
    with progress() as step:
        result = onnxfit.eval(models, data, progress=step, **options)
    return finish(result, as_json, partial(show_eval, every_class=by_class))
