"""`fix` on each model for several targets. For trt-rtx the real builder is asked too."""

from pathlib import Path

from measure import markdown, sample_files
from settings import Report, Settings

import onnxfit

RTX = "trt-rtx"
TARGETS = ["trt-7.1", "trt-8.2", "trt-8.5", "trt-10.3", RTX]


def fitted(model: Path, target: str) -> tuple[str, bool]:
    """The table's cell, and whether something went wrong that no obstacle explains."""
    result = onnxfit.fix(model, target, inputs=sample_files(model), confirm=target == RTX)
    blockers = sorted({f.op_type or f.rule for f in result.findings if f.severity == "error" and not f.fixed})
    if result.confirmation:
        cell = f"{result.verification.status}, {'built' if result.confirmation.built else 'DOES NOT BUILD'}"
        return cell, not result.ok
    if blockers:
        return f"refused: {', '.join(blockers)}", False
    return result.verification.status, not result.ok


def run(settings: Settings) -> Report:
    targets = [TARGETS[0], RTX] if settings.tiny else TARGETS
    rows, faults = [], []
    for model in settings.models:
        outcomes = {target: fitted(model, target) for target in targets}
        rows.append([model.stem, *(cell for cell, _ in outcomes.values())])
        faults += [f"{model.stem} on {target}: {cell}" for target, (cell, is_fault) in outcomes.items() if is_fault]
    return Report({"fitting": markdown(["Model", *targets], rows)}, faults=faults)
