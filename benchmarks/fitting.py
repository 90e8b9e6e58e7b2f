"""Fits a folder of models to several targets, and prints the table:  fitting.py MODELS [TARGET...]

For trt-rtx the real builder is asked too.
"""

import sys
from pathlib import Path

from measure import markdown, sample_files

import onnxfit

TARGETS = ["trt-7.1", "trt-8.2", "trt-8.5", "trt-10.3", "trt-rtx"]


def outcome(model: Path, target: str) -> str:
    result = onnxfit.fix(model, target, inputs=sample_files(model), confirm=target == "trt-rtx")
    if result.confirmation:
        return f"{result.verification.status}, {'built' if result.confirmation.built else 'DOES NOT BUILD'}"
    blockers = sorted({f.op_type or f.rule for f in result.findings if f.severity == "error" and not f.fixed})
    return f"refused: {', '.join(blockers)}" if blockers else result.verification.status


if __name__ == "__main__":
    targets = sys.argv[2:] or TARGETS
    models = sorted(Path(sys.argv[1]).glob("*.onnx"))
    print(
        markdown(
            ["Model", *targets], [[model.stem, *(outcome(model, target) for target in targets)] for model in models]
        )
    )
