from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.terminal.lines import say, show_notes, table
from onnxfit.text import number_text

if TYPE_CHECKING:
    from onnxfit.backends.statistics import RunResult


def show_run(result: RunResult) -> None:
    say(lead="Ran ", text=result.ran)
    show_notes(result.notes)
    rows = [
        [
            s.sample,
            s.name,
            f"{s.type}{s.shape}",
            *map(number_text, (s.min, s.max, s.mean, s.std)),
            str(s.nans),
            str(s.infinities),
        ]
        for s in result.statistics
    ]
    table([["input", "output", "type", "min", "max", "mean", "std", "NaN", "inf"], *rows])
    if result.latency_ms:
        say(
            ", ".join(f"{name} {ms:.2f} ms" for name, ms in result.latency_ms.items()) + f" over {result.runs} runs",
            lead="Latency ",
        )
    if any(s.nans or s.infinities for s in result.statistics):
        say(lead="An output holds NaN or infinity.", colour="yellow" if result.ok else "red")
