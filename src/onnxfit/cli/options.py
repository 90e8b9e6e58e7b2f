"""Options that several commands share."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_SHAPE_FLAGS = ("--input-shape", "--input-shapes", "--overwrite-input-shape", "--override-input-shapes")
_PROFILE_FLAGS = {
    kind: (f"--{kind}-shapes", f"--{kind}Shapes", f"--trt-{kind}-shapes") for kind in ("min", "opt", "max")
}
_LISTS_OF_SHAPES = {*_SHAPE_FLAGS, "--shapes", *(flag for flags in _PROFILE_FLAGS.values() for flag in flags)}
_LISTS_OF_NAMES = {"--unused-output", "--outputs", "--input-names", "--output-names"}
_NAMED_SHAPE = re.compile(r"[^-].*:[\[(]?[-\w?*, \N{MULTIPLICATION SIGN}]*[\])]?")


class ListingCommand(click.Command):
    """Lets one flag take several values, as onnxsim, onnxslim and Polygraphy do."""

    def __init__(self, *arguments: Any, lists: Iterable[str] = (), **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._lists = {*_LISTS_OF_NAMES, *lists}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            flag = spread[-2] if len(spread) > 1 else ""
            is_shape = flag in _LISTS_OF_SHAPES and _NAMED_SHAPE.fullmatch(argument)
            is_name = flag in self._lists and not argument.startswith("-") and not argument.endswith(".onnx")
            is_number = flag in ("--classes", "--imgsz", "--img", "--img-size") and argument.isdecimal()
            spread += [flag, argument] if is_shape or is_name or is_number else [argument]
        return super().parse_args(ctx, spread)


def by_name(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """The name is all before the last colon, since TensorFlow's names hold one too."""
    entries = [entry for text in given for entry in _split_trtexec_list(text)]
    return {name.strip("'\""): shape for name, _, shape in (entry.rpartition(":") for entry in entries)}


def _split_trtexec_list(text: str) -> list[str]:
    return re.split(r"(?<=\d),(?=[^,]*:)", text) if re.search(r"\dx\d+,[^,]*:", text) else [text]


def assignments(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in given):
        raise click.BadParameter(f"write it as {param.metavar}")
    return {name: value for name, _, value in (text.rpartition("=") for text in given)}


def numbers(ctx: click.Context, param: click.Parameter, given: str | None) -> tuple[float, ...] | None:
    if given is None:
        return None
    try:
        return tuple(float(word) for word in given.split(","))
    except ValueError as error:
        raise click.BadParameter("write one number, or three with commas between them") from error


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


output_options = _together(
    click.option("--json", "as_json", is_flag=True, help="Print one JSON document."),
    click.option("--debug", is_flag=True, expose_value=False, help="Show a traceback on an error."),
)
shape_option = click.option(
    *_SHAPE_FLAGS,
    "input_shapes",
    multiple=True,
    callback=by_name,
    metavar="NAME:1x3x640x640",
    help="Pin an input's shape.",
)
inputs_option = click.option(
    "--inputs",
    "--load-inputs",
    "inputs",
    multiple=True,
    metavar="FILE|DIR",
    help="Sample inputs: an .npz, .npy or Polygraphy file, or images.",
)
set_input_option = click.option(
    "--set-input",
    "set_inputs",
    multiple=True,
    callback=assignments,
    metavar="NAME=VALUE",
    help="Make an input a constant.",
)
report_option = click.option("--report", metavar="FILE.html", help="Also write a page with drawings and plots.")
model_options = _together(
    shape_option,
    set_input_option,
    click.option("--outputs", multiple=True, metavar="TENSOR...", help="Cut the model at these tensors."),
    inputs_option,
    click.option("--skip", multiple=True, metavar="RULE", help="Do not apply this rule."),
    click.option("--apply", multiple=True, metavar="RULE", help="Apply a rule that guesses at intent."),
    click.option("--rules", multiple=True, metavar="FILE.py", help="Run this file, and use the rules that it defines."),
)
image_options = _together(
    click.option(
        "--mean",
        default="0",
        callback=numbers,
        metavar="N[,N,N]",
        help="Subtracted from pixels of 0 to 255.  [default: 0]",
    ),
    click.option(
        "--std",
        default="255",
        callback=numbers,
        metavar="N[,N,N]",
        help="Pixels are then divided by this.  [default: 255]",
    ),
    click.option("--bgr", is_flag=True, help="Feed images as BGR."),
)
feeding_options = _together(shape_option, inputs_option, image_options)
detector_options = _together(
    click.option(
        "--labels", "--data", "labels", metavar="FILE", help="Class names: a text file, or a data set's YAML."
    ),
    click.option("--layout", help="The detector's family, if it is not recognised."),
    click.option("--anchors", metavar="YAML|W,H,...", help="For raw YOLOv5 heads: the model's YAML, or the numbers."),
    click.option("--mean", callback=numbers, metavar="N[,N,N]", help="The model's own.  [default: its family's]"),
    click.option(
        "--std", callback=numbers, metavar="N[,N,N]", help="The model wants (pixel - mean) / std on 0 to 255."
    ),
    click.option("--bgr/--rgb", default=None, help="The model's own order of channels."),
)
verifying_options = _together(
    click.option(
        "--verify/--no-verify", default=True, help="Compare the outputs with the original's.  [default: verify]"
    ),
    click.option("--strict", is_flag=True, help="Fail if verification is inconclusive or cannot run."),
)
writing_options = _together(
    click.option("--opset", "--target-opset", "opset", type=int, help="Write this opset."),
    verifying_options,
    image_options,
)
target_options = _together(
    click.option(
        "--plugin", "plugins", multiple=True, metavar="NAME", help="The board has a plugin for this operator."
    ),
    click.option("--confirm", is_flag=True, help="Also build with the TensorRT that is installed."),
)
engine_options = _together(
    *(
        click.option(
            *flags,
            *["--shapes"] * (kind == "opt"),
            f"{kind}_shapes",
            multiple=True,
            callback=by_name,
            metavar="NAME:1x3x640x640",
            help=f"The {word} size of a dynamic input.",
        )
        for (kind, flags), word in zip(_PROFILE_FLAGS.items(), ("least", "usual", "greatest"))
    ),
    click.option("--fp16", is_flag=True, help="The builder's FP16 switch, or a converted file where there is none."),
    click.option("--workspace", metavar="SIZE", help="The builder's scratch memory: 512M, 4G, or a number of MiB."),
)
plugin_libraries_option = click.option(
    "--plugins", "--plugin-library", "plugin_libraries", multiple=True, metavar="LIB.so", help="Load TensorRT plugins."
)
image_size_option = click.option(
    "--imgsz",
    "--img",
    "--img-size",
    "imgsz",
    multiple=True,
    callback=lambda ctx, param, words: " ".join(words) or None,
    metavar="H [W]",
    help="The image's size, where the model leaves it open.  [default: 640, or the model's usual]",
)


def with_images(options: dict[str, Any]) -> dict[str, Any]:
    """The options with those for images gathered into one."""
    from onnxfit.verify.images import Preparation

    preparation = Preparation(options["mean"], options["std"], options["bgr"])
    return {name: value for name, value in options.items() if name not in ("mean", "std", "bgr")} | {
        "images": preparation
    }
