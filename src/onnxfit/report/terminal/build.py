from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.terminal.findings import show_entry, show_findings, show_fix
from onnxfit.report.terminal.lines import say, show_notes, table
from onnxfit.text import size_text

if TYPE_CHECKING:
    from onnxfit.pipeline.build import BuildResult


_MOST_ERRORS = 4


def show_build(result: BuildResult) -> None:
    if result.conversion:
        show_fix(result.conversion, closing=False)
    show_notes(result.notes)
    if result.record:
        show_profile(result.record.profile)
        facts = (
            f"{size_text(result.bytes)}, {result.record.precision}, built by version {result.record.library_version}"
        )
        say(f"{result.engine} and its record: {facts}. It was not run.", lead="Wrote ", colour="green")
        return
    for error in result.errors[:_MOST_ERRORS]:
        say(error, lead=f"{'refused':<8}", colour="red")
    for node in result.nodes:
        say(node, lead=f"{'node':<8}", colour="red")
    show_findings(result.findings, after_fix=False)
    for entry in result.causes:
        show_entry(entry)
    if result.errors or result.findings:
        advice = "" if result.causes else f" `onnxfit fix --target {result.target}` repairs what it can."
        say(advice, lead="No engine written.", colour="red")


def show_profile(profile: dict[str, list[list[int]]]) -> None:
    if profile:
        say(lead="Profile")
        rows = [[name, *("x".join(map(str, sizes)) for sizes in span)] for name, span in profile.items()]
        table([["", "min", "opt", "max"], *rows])
