from __future__ import annotations

from typing import TYPE_CHECKING

from onnxfit.report.terminal.findings import show_entry
from onnxfit.report.terminal.lines import say

if TYPE_CHECKING:
    from onnxfit.report.explanations import Explanation


def show_explain(result: Explanation) -> None:
    from onnxfit.report.explanations import Topic

    for entry in result.entries:
        if result.kind is Topic.LIST:
            say(f"  {entry.text}", lead=f"{entry.title:<26}")
        else:
            show_entry(entry)
    if not result.ok:
        say("No known error text is in this log. `onnxfit check MODEL --target T` looks at the model itself.")
