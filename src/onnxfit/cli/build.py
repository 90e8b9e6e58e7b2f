from typing import Any

import click

import onnxfit
from onnxfit.cli.findings import show_entry, show_findings, show_fix
from onnxfit.cli.options import (
    engine_options,
    fitting_options,
    one_target,
    output_options,
    plugin_libraries_option,
    with_images,
)
from onnxfit.cli.spellings import ListingCommand
from onnxfit.cli.terminal import print_json, progress, say, show_notes, table
from onnxfit.text import size_text

_MOST_ERRORS = 4


@click.command(cls=ListingCommand)
@click.argument("model")
@one_target("trt-rtx, which needs no GPU, or the TensorRT that is installed.")
@click.option(
    "--output", "-o", "--saveEngine", "output", required=True, metavar="OUT.engine", help="Where to write it."
)
@engine_options
@click.option(
    "--compute-capability",
    "compute_capabilities",
    multiple=True,
    metavar="8.6",
    help="For trt-rtx; may be repeated.  [default: the builder's, 8.0 and later]",
)
@click.option("--timing-cache", "--timingCacheFile", "timing_cache", metavar="FILE", help="Read, and then updated.")
@plugin_libraries_option
@click.option("--dla-core", "--useDLACore", "dla_core", type=int, help="Build for this DLA core.")
@click.option("--allow-gpu-fallback", "--allowGPUFallback", "gpu_fallback", is_flag=True, help="For what DLA lacks.")
@fitting_options(confirm=False)
@output_options
def build(model: str, target: str, output: str, as_json: bool, **options: Any) -> int:
    """Build an engine with the real TensorRT builder.

    A bare --fp16 is the builder's FP16 switch, or a converted file where there is none.

    Example: onnxfit build model.onnx --target trt-rtx --opt-shapes images:1x3x640x640 -o model.engine
    """
    with progress() as step:
        result = onnxfit.build(model, target, output, progress=step, **with_images(options))
    if as_json:
        print_json(result.to_dict())
        return int(not result.ok)
    if result.conversion:
        show_fix(result.conversion, closing=False)
    show_notes(result.notes)
    if result.record:
        show_profile(result.record.profile)
        facts = (
            f"{size_text(result.bytes)}, {result.record.precision}, built by version {result.record.library_version}"
        )
        say(f"{result.engine} and its record: {facts}. It was not run.", lead="Wrote ", colour="green")
        return 0
    for error in result.errors[:_MOST_ERRORS]:
        say(error, lead=f"{'refused':<8}", colour="red")
    for node in result.nodes:
        say(node, lead=f"{'node':<8}", colour="red")
    show_findings(result.findings, after_fix=False)
    for entry in result.causes:
        show_entry(entry)
    if result.errors or result.findings:
        advice = f" `onnxfit fix --target {result.target}` repairs what it can." * (not result.causes)
        say(advice, lead="No engine written.", colour="red")
    return 1


def show_profile(profile: dict[str, list[list[int]]]) -> None:
    if profile:
        say(lead="Profile")
        rows = [[name, *("x".join(map(str, sizes)) for sizes in span)] for name, span in profile.items()]
        table([["", "min", "opt", "max"], *rows])
