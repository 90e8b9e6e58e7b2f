from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.terminal.findings import show_fix
from onnxfit.report.terminal.lines import say, show_notes
from onnxfit.text import counted
from onnxfit.verdicts import Compared

if TYPE_CHECKING:
    from onnxfit.pipeline.bundle import BundleResult


def show_bundled(result: BundleResult, folder: str) -> None:
    assert result.fix
    show_fix(result.fix, closing=False)
    if result.fix.ok:
        show_bundle(result)
    if result.ok:
        say(f"{folder}. Copy it to the board, and run there: python3 board.py", lead="Wrote ", colour="green")
    elif result.fix.ok:
        say(lead="Nothing written.", colour="red")


def show_bundle(result: BundleResult) -> None:
    show_notes(result.notes)
    if not result.ok:
        return say(result.reason, lead="No bundle: ", colour="red")
    samples = counted(len(result.samples), "sample")
    facts = f"TensorRT {result.tensorrt}, {result.precision}; {result.compares} on {samples}"
    if result.compares is Compared.NUMBERS:
        facts += f", to within {result.loosest:.2%} of their range at the loosest"
    return say(facts, lead="The board will check: ")
