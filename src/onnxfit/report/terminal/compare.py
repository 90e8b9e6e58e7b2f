from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.terminal.boxes import show_box_report
from onnxfit.report.terminal.lines import colour_of, say, show_notes, table
from onnxfit.text import counted, number_text

if TYPE_CHECKING:
    from onnxfit.pipeline.compare import CompareResult


def show_compare(result: CompareResult) -> None:
    say(f"{result.second} with {result.first}", lead="Compared ")
    if result.detections:
        show_box_report(result.detections)
        for path in result.written:
            say(str(path), lead="Wrote ")
        return
    rows = [
        [
            r.sample,
            r.name,
            *map(number_text, (r.max_absolute, r.max_relative)),
            number_text(r.cosine, 7),
            number_text(r.top_k),
            r.problem or "match",
        ]
        for r in result.outputs
    ]
    table([["input", "output", "absolute", "relative", "cosine", "top 5", ""], *rows])
    if result.first_difference:
        index = [row.name for row in result.layers].index(result.first_difference)
        say(
            f"{result.first_difference}, tensor {index + 1} of {len(result.layers)}: {result.layers[index].problem}",
            lead="First difference: ",
        )
    elif result.layers:
        nans = sum(row.is_only_nan for row in result.layers)
        caveat = f", but {nans:,} hold only NaN" if nans else ""
        say(f"All {len(result.layers)} tensors that both have agree{caveat}.")
    for path in result.written:
        say(str(path), lead="Wrote ")
    show_notes(result.notes)
    basis = f"{counted(result.elements, 'element')} compared on {counted(result.samples, 'input')}"
    colour = colour_of(result.status)
    say(f" (atol {result.atol:g}, rtol {result.rtol:g}): {basis}", lead=result.verdict, colour=colour)
