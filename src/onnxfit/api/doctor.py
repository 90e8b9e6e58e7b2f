from pathlib import Path

from onnxfit.arguments import PathLike
from onnxfit.runtimes.environment import DoctorResult, differences, read_facts, survey


def doctor(compare: PathLike | None = None) -> DoctorResult:
    """Describe the environment. `compare` is what `onnxfit doctor --json` printed on another machine."""
    other = None if compare is None else read_facts(Path(compare))
    facts, problems = survey()
    return DoctorResult(not problems, facts, problems, None if other is None else differences(facts, other))
