from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

import onnxfit
from onnxfit.cli.findings import show_confirmation, show_cut, show_findings
from onnxfit.cli.half import show_switch
from onnxfit.cli.options import (
    ListingCommand,
    image_options,
    model_options,
    output_options,
    target_options,
    with_images,
)
from onnxfit.cli.terminal import print_json, progress, say, table

if TYPE_CHECKING:
    from onnxfit.api.results import CheckResult, TargetReport


@click.command(cls=ListingCommand)
@click.argument("model")
@click.option("--target", "-t", multiple=True, help="A release, JetPack or board. With none, a table of all releases.")
@model_options
@target_options
@click.option("--for", "consumer", help="Also check what this program expects, such as detectnet.")
@click.option("--fp16", is_flag=True, help="Also check that the model survives a builder's FP16 switch.")
@image_options
@output_options
def check(model: str, target: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """List what stands between a model and a target. Nothing is written.

    Example: onnxfit check model.onnx --target jetpack-4.6.1
    """
    with progress() as step:
        result = onnxfit.check(model, target, progress=step, **with_images(options))
    if as_json:
        print_json(result.to_dict())
    else:
        show_findings(result.findings, after_fix=False)
        for report in result.targets if target else ():
            _show_target(report)
        if options["consumer"] and result.ok:
            say("no known obstacle.", lead=f"{options['consumer']}: ", colour="green")
        if result.half:
            show_switch(result.half)
        if result.targets and not target:
            _show_table(result)
    return int(not result.ok)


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
        listed = ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common(4)) + ", ..." * (len(kinds) > 4)
        rows.append([report.target, "fits" if report.fits else "no", "fits" if report.fixable else "no", listed])
    table(rows)
    for report in result.targets:
        show_confirmation(report.confirmation)
    say('"fits" means no known obstacle. Add --target for the details.', dim=True)
