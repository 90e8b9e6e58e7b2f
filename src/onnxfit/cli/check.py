import glob
import os
from typing import Any

import click

import onnxfit
from onnxfit.cli.options import fitting_options, output_options, report_option, with_images
from onnxfit.cli.output import print_json, progress, report_error
from onnxfit.cli.spellings import ListingCommand
from onnxfit.report.annotations import annotate, annotate_check
from onnxfit.report.terminal.check import show_check
from onnxfit.report.terminal.lines import say, show_report
from onnxfit.text import counted
from onnxfit.version import SCHEMA_VERSION


@click.command(cls=ListingCommand)
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option("--target", "-t", multiple=True, help="A release, JetPack or board. With none, a table of all releases.")
@fitting_options(precision=False, verification=False)
@click.option("--for", "consumer", help="Also check what this program expects, such as detectnet.")
@click.option("--fp16", is_flag=True, help="Also check that the model survives a builder's FP16 switch.")
@click.option(
    "--format", "style", type=click.Choice(["text", "github"]), default="text", help="github annotates a pull request."
)
@report_option
@output_options
def check(models: tuple[str, ...], target: tuple[str, ...], style: str, as_json: bool, **options: Any) -> int:
    """List what stands between models and a target. No model is written.

    Example: onnxfit check model.onnx --target jetpack-4.6.1
    """
    files = [file for pattern in models for file in _matching(pattern)]
    if (len(files) > 1 and options["report"]) or (as_json and style == "github"):
        raise click.UsageError("--report takes one model, and --json does not go with --format github")
    statuses, documents = [], []
    for file in files:
        if len(files) > 1 and not as_json and style == "text":
            say(lead=f"== {file}")
        try:
            with progress() as step:
                result = onnxfit.check(file, target, progress=step, **with_images(options))
        except onnxfit.OnnxfitError as error:
            if style == "github":
                annotate("error", file, "onnxfit", str(error))
            if len(files) == 1:
                raise
            report_error(str(error), as_json=False)  # The other models are still checked.
            statuses.append(2)
            documents.append({"schema_version": SCHEMA_VERSION, "ok": False, "path": file, "error": str(error)})
            continue
        statuses.append(int(not result.ok))
        documents.append(result.to_dict())
        if style == "github":
            annotate_check(file, result, bool(target))
        elif not as_json:
            show_check(result, bool(target), options["consumer"])
            show_report(options["report"])
    if as_json:
        several = {"schema_version": SCHEMA_VERSION, "ok": not any(statuses), "models": documents}
        print_json(several if len(files) > 1 else documents[0])
    elif len(files) > 1 or style == "github":
        verdict = f"{statuses.count(0)} of {counted(len(files), 'model')} passed."
        say(lead=verdict, colour="red" if any(statuses) else "green")
    return max(statuses)


def _matching(pattern: str) -> list[str]:
    """Windows' shells leave wildcards to the program."""
    found = [] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    return found or [pattern]
