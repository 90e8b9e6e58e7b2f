from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.terminal.boxes import show_box_report
from onnxfit.report.terminal.bundle import show_bundle
from onnxfit.report.terminal.findings import show_fix
from onnxfit.report.terminal.lines import say, show_notes

if TYPE_CHECKING:
    from onnxfit.pipeline.adapt import AdaptResult


def show_adapt(result: AdaptResult) -> None:
    if result.recognised:
        say(result.recognised, lead="Recognised ")
    show_notes(result.notes)
    show_fix(result.fix, closing=False)
    if result.check:
        show_box_report(result.check)
    if result.bundle:
        show_bundle(result.bundle)
    if result.written:
        say(
            ", ".join(str(path) for path in result.written if path.suffix != ".bin"),
            lead="Wrote ",
            colour="green" if result.ok else None,
        )
    if result.ok:
        say(f"No known obstacle on {result.fix.title}. It was not run in {result.consumer}. In that folder, use:")
        if result.bundle:
            say("  python3 board.py")
        for command in result.commands:
            say(f"  {command}")
    elif result.fix.ok:
        say(lead="No model written.", colour="red")
