"""Checks in detections, for a person to read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.terminal.lines import say, table
from onnxfit.verdicts import Status

if TYPE_CHECKING:
    from onnxfit.vision.agreement import BoxReport

_VERDICTS = {
    Status.VERIFIED: ("Verified: ", "green"),
    Status.INCONCLUSIVE: ("Not proved: ", "yellow"),
    Status.MISMATCH: ("Mismatch: ", "red"),
}


def show_box_report(report: BoxReport) -> None:
    lead, colour = _VERDICTS[report.status]
    say(report.summary, lead=lead, colour=colour)
    table([[name, str(tally)] for name, tally in report.tallies.items()], " " * 8)
