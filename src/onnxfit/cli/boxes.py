"""Checks in detections, for a person to read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.cli.terminal import counted, say, table

if TYPE_CHECKING:
    from onnxfit.api.box_checks import BoxReport

_VERDICTS = {
    "verified": ("Verified: ", "green"),
    "inconclusive": ("Not proved: ", "yellow"),
    "mismatch": ("Mismatch: ", "red"),
}


def show_box_report(report: BoxReport) -> None:
    lead, colour = _VERDICTS[report.status]
    say(
        report.reason
        or f"{report.conversion.share:.1%} of the detections agree on {counted(report.pictures, 'picture')}",
        lead=lead,
        colour=colour,
    )
    tallies = {
        "conversion": report.conversion,
        "in emulated half": report.half,
        "the consumer's resize alone": report.resizing,
    }
    table(
        [[name, str(tally)] for name, tally in tallies.items() if tally and tally.matched + tally.missed + tally.extra],
        " " * 8,
    )
