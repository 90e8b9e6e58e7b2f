from pathlib import Path
from typing import Any

import click

import onnxfit
from onnxfit.cli.options import fitting_options, image_size_option, output_options, with_images
from onnxfit.cli.output import finish, progress
from onnxfit.cli.spellings import ListingCommand, by_name
from onnxfit.report.terminal.export import show_export


@click.command(cls=ListingCommand)
@click.argument("source", required=False)
@click.option("--target", "-t", multiple=True, help="Fit the result to this, or to several.  [default: plain ONNX]")
@click.option("--output", "-o", metavar="OUT", help="Where to write it.  [default: beside the checkpoint]")
@click.option("--weights", metavar="FILE", help="A state dict for SOURCE, or by itself a YOLO checkpoint.")
@click.option("--allow-pickle", is_flag=True, help="Load a checkpoint that can run code. Only if you trust it.")
@click.option("--repo", "repository", metavar="DIR", help="The code that a checkpoint needs, such as YOLOv5's.")
@click.option("--pretrained/--no-pretrained", default=True, help="For a model by name.  [default: pretrained]")
@click.option("--input-type", "input_types", multiple=True, callback=by_name, metavar="NAME:int64", help="Its type.")
@image_size_option
@click.option("--batch-size", type=int, help="[default: 1]")
@click.option("--dynamic", is_flag=True, help="Leave the batch, height, width and sequence length open.")
@click.option("--input-names", multiple=True, metavar="NAME...", help="[default: the module's parameters]")
@click.option("--output-names", multiple=True, metavar="NAME...", help="[default: the keys of what it returns]")
@click.option("--device", default="cpu", help="Where PyTorch computes the outputs to compare with: cpu, 0, cuda:1.")
@click.option("--exporter", help="dynamo or torchscript.  [default: each in turn]")
@click.option("--simplify", is_flag=True, expose_value=False, hidden=True)  # YOLOv5's flag for what is always done.
@fitting_options()
@output_options
def export(source: str | None, target: tuple[str, ...], output: str | None, as_json: bool, **options: Any) -> int:
    """Export from PyTorch, fit to a target, and verify.

    SOURCE is package.module:callable, FILE.py:callable, a TorchScript, torch.export, YOLOv5 or Ultralytics file, or
    timm:NAME, torchvision:NAME or transformers:NAME. In --input-shape, a name in place of a length is a dynamic axis.

    Example: onnxfit export timm:resnet18 --target jetpack-4.5 -o resnet18.onnx
    """
    checkpoint = options["weights"] or (source if source and Path(source).is_file() else None)
    if output is None and checkpoint is None:
        raise click.UsageError("name a source, and the file to write with -o")
    output = output or str(Path(str(checkpoint)).with_suffix(".onnx"))
    options["half"], options["half_io"] = options.pop("fp16"), options.pop("fp16_io")
    with progress() as step:
        result = onnxfit.export(source, None, target, output, progress=step, **with_images(options))
    return finish(result, as_json, show_export)
