"""Findings as the workflow commands of GitHub Actions, which it shows on a pull request."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from onnxfit.text import printable
from onnxfit.verdicts import Severity

if TYPE_CHECKING:
    from onnxfit.passes.diagnostics import Diagnostic
    from onnxfit.pipeline.results import CheckResult

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def annotate(level: str, file: str, title: str, message: str) -> None:
    def escaped(text: str, also: str = "") -> str:
        return "".join(f"%{ord(char):02X}" if char in f"%{also}" else char for char in printable(text))

    properties = f"file={escaped(file.replace(chr(92), '/'), ':,')},title={escaped(title, ':,')}"
    click.echo(f"::{_LEVELS[level]} {properties}::{escaped(message)}")


def annotate_check(file: str, result: CheckResult, targeted: bool) -> None:
    """With no target only validity decides the exit status, so only that is annotated."""
    from onnxfit.passes.diagnostics import grouped

    reports = result.targets if targeted else []
    for title, findings in (("ONNX", result.findings), *((report.title, report.findings) for report in reports)):
        for first, *others in grouped(findings):
            annotate(first.severity, file, f"{title} [{first.rule}]", _sentence(first, len(others)))
    for report in reports:
        if report.confirmation and not report.confirmation.built:
            level = "error" if report.confirmation.is_target else "warning"
            annotate(level, file, f"{report.title} [builder]", " ".join(report.confirmation.errors))
    if result.half and not result.half.survives:
        annotate("error", file, "FP16 switch", f"the emulated error at {result.half.where} is {result.half.error:.2g}")


def _sentence(first: Diagnostic, others: int) -> str:
    more = f" and {others} more" if others else ""
    text = f"{first.op_type} {first.node}{more}: {first.message}" if first.node else first.message
    if first.advice:
        return f"{text}; {first.advice}"
    return f"{text}; `onnxfit fix` repairs this" if first.fixed and first.severity is not Severity.NOTE else text
