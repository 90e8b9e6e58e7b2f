from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report import scores
from onnxfit.report.terminal.lines import say, show_notes, show_report, table

if TYPE_CHECKING:
    from onnxfit.pipeline.scores import EvalResult

_MOST_CLASSES, _WORST_CLASSES = 20, 8


def show_eval(result: EvalResult, every_class: bool) -> None:
    say(scores.data_text(result), lead="Scored ")
    for model in result.models:
        first, *others = scores.setup_lines(model)
        say(first, lead=f"{model.name}: ")
        for line in others:
            say(f"  {line}", dim=True)
    heading, *classes = scores.class_table(result)
    shown = classes if every_class or len(classes) <= _MOST_CLASSES else classes[:_WORST_CLASSES]
    say()
    table([heading, *shown])
    if len(shown) < len(classes):
        say(f"  These fare worst; --by-class lists all {len(classes):,}.", dim=True)
    say()
    table(scores.summary_table(result))
    say(f"  {scores.NOISE}", dim=True)
    say()
    show_notes([*result.notes, *scores.caveats(result)])
    for warning in result.warnings:
        say(warning, lead="warning ", colour="yellow")
    for path in result.written:
        show_report(str(path))
    for sentence in scores.verdicts(result):
        say(lead=sentence)
