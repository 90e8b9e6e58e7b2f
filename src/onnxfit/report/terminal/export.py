from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from onnxfit.report.terminal.findings import show_with_bindings
from onnxfit.report.terminal.lines import say, show_notes

if TYPE_CHECKING:
    from onnxfit.pipeline.export import ExportResult


def show_export(result: ExportResult) -> None:
    show_notes(result.notes)
    for attempt in result.failures:
        say(f"the {attempt.exporter} exporter: {attempt.error}", lead=f"{'failed':<8}", colour="yellow")
    if result.fix is None:
        say(" No exporter can handle this model.", lead="Nothing written.", colour="red")
        return
    say(f"with the {result.exporter} exporter", lead="Exported ")
    # What was repaired on the way is about a file that the user never saw.
    show_with_bindings(replace(result.fix, findings=[finding for finding in result.fix.findings if not finding.fixed]))
