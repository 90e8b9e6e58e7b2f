from dataclasses import dataclass, field
from pathlib import Path

from onnxfit.arguments import PathLike
from onnxfit.documents import Document
from onnxfit.runtimes.environment import Problem, differences, read_facts, survey


@dataclass(frozen=True)
class DoctorResult(Document):
    """`differences` maps a fact to its value here and on the other machine."""

    ok: bool
    facts: dict[str, str]
    problems: list[Problem]
    differences: dict[str, list[str | None]] | None = field(default=None)


def doctor(compare: PathLike | None = None) -> DoctorResult:
    """Describe the environment. `compare` is what `onnxfit doctor --json` printed on another machine."""
    other = None if compare is None else read_facts(Path(compare))
    facts, problems = survey()
    return DoctorResult(not problems, facts, problems, None if other is None else differences(facts, other))
