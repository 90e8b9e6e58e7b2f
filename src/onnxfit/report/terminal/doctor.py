from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.terminal.lines import say, table

if TYPE_CHECKING:
    from onnxfit.runtimes.environment import DoctorResult


def show_doctor(result: DoctorResult, other: str | None) -> None:
    if result.differences is None:
        table([[name, value] for name, value in result.facts.items()], indent="")
    elif result.differences:
        table(
            [
                ["", "here", str(other)],
                *([name, *(side or "-" for side in sides)] for name, sides in result.differences.items()),
            ],
            "",
        )
    else:
        say("The two machines do not differ.")
    for problem in result.problems:
        say(problem.message, lead="problem ", colour="red")
        for command in problem.commands:
            say(f"{'':<8}{command}")
