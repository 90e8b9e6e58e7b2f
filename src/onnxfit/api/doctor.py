from pathlib import Path

from onnxfit.arguments import PathLike
from onnxfit.runtimes.environment import DoctorResult, differences, read_facts, survey
from onnxfit.runtimes.probing import interpreter_at


def doctor(compare: PathLike | None = None, *, python: PathLike | None = None) -> DoctorResult:
    """Describe the environment. `compare` is what `onnxfit doctor --json` printed on another machine.

    `python` is the interpreter or the folder of another environment to examine. It needs no onnxfit.
    """
    other = None if compare is None else read_facts(Path(compare))
    facts, problems = survey(None if python is None else interpreter_at(Path(python)))
    return DoctorResult(not problems, facts, problems, None if other is None else differences(facts, other))
