"""The words for a quantisation's verdict, in a terminal and on a page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.text import counted, number_text

if TYPE_CHECKING:
    from onnxfit.precision.planner import PrecisionReport


def precision_title(scheme: str) -> str:
    return scheme.partition("-")[0].upper()


def measured(report: PrecisionReport) -> str:
    if report.error is None:
        return "nothing was measured"
    error = f"the {report._measure_title} is {number_text(report.error, 2)} (tolerance {report.tolerance:g})"
    return f"{error}, on {counted(report.held_out or 0, 'sample')} that calibration did not see"
