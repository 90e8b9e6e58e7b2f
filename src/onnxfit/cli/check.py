from __future__ import annotations

import glob
import os
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

import onnxfit
from onnxfit.cli.annotations import annotate, annotate_check
from onnxfit.cli.findings import show_confirmation, show_cut, show_findings
from onnxfit.cli.half import show_switch
from onnxfit.cli.options import fitting_options, output_options, report_option, with_images
from onnxfit.cli.spellings import ListingCommand
from onnxfit.cli.terminal import print_json, progress, report_error, say, show_notes, show_report, table
from onnxfit.text import commonest, counted
from onnxfit.version import SCHEMA_VERSION

if TYPE_CHECKING:
    from onnxfit.pipeline.results import CheckResult, TargetReport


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
            _show(result, bool(target), options["consumer"])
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


def _show(result: CheckResult, targeted: bool, consumer: str | None) -> None:
    show_findings(result.findings, after_fix=False)
    for report in result.targets if targeted else ():
        _show_target(report)
    show_notes(result.notes)
    if consumer and result.ok:
        say("no known obstacle.", lead=f"{consumer}: ", colour="green")
    if result.half:
        show_switch(result.half)
    if result.targets and not targeted:
        _show_table(result)


def _show_target(report: TargetReport) -> None:
    if report.note:
        say(report.note, dim=True)
    show_findings(report.findings, after_fix=False)
    show_cut(report.cut_at)
    show_confirmation(report.confirmation)
    if report.fits:
        say("no known obstacle.", lead=f"{report.title}: ", colour="green")
    else:
        outlook = (
            f"`onnxfit fix --target {report.target}` makes it fit"
            if report.fixable
            else "`onnxfit fix` cannot make it fit"
        )
        say(f"does not fit as it is; {outlook}.", lead=f"{report.title}: ", colour="red")


def _show_table(result: CheckResult) -> None:
    say(
        lead="The model is valid ONNX." if result.valid else "The model is not valid ONNX.",
        colour="green" if result.valid else "red",
    )
    rows = [["target", "as it is", "after fix", "obstacles"]]
    for report in result.targets:
        kinds = Counter(finding.op_type or finding.rule for finding in report.findings if finding.severity == "error")
        rows.append(
            [report.target, "fits" if report.fits else "no", "fits" if report.fixable else "no", commonest(kinds)]
        )
    table(rows)
    for report in result.targets:
        show_confirmation(report.confirmation)
    say('"fits" means no known obstacle. Add --target for the details.', dim=True)
