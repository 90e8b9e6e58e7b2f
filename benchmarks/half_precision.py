"""Converts a folder of models to half precision with onnxfit and with onnxconverter-common:  half_precision.py MODELS

Both errors are the largest on the samples, as a share of the output's range, in onnxfit's emulation of half.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import onnx
from measure import markdown, sample_files
from onnxconverter_common import float16

import onnxfit


def emulated_error(model: Path, half: Path) -> str:
    try:
        onnx.checker.check_model(half, full_check=True)
        onnxfit.run(half, inputs=sample_files(model)[:1], repeat=0)
        rows = onnxfit.compare(model, half, backends="half", inputs=sample_files(model)).outputs
    except (onnxfit.OnnxfitError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return "does not load"
    errors = [row.error_of_range for row in rows]
    return "other shapes" if None in errors else f"{max(errors):.1e}".replace("inf", "NaN or infinity")


def ours(model: Path, out: Path) -> list[object]:
    builds = onnxfit.check(model, "trt-rtx", inputs=sample_files(model)).targets[0].fixable
    result = onnxfit.fix(
        model, "trt-rtx" if builds else "onnxruntime", out, fp16=True, inputs=sample_files(model), confirm=builds
    )
    if not result.ok:
        return ["FAILED", "", result.half and result.half.reason, "", result.confirmation]
    shares = [f"{share:.1%}" for share in (result.half.weight_share, result.half.arithmetic_share)]
    return [*shares, result.half.status, emulated_error(model, out), "builds" if builds else "nor does float32"]


def theirs(model: Path, out: Path) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            onnx.save(float16.convert_float_to_float16(onnx.load(model), keep_io_types=True), out)
    except Exception:
        return "crashes"
    return emulated_error(model, out)


if __name__ == "__main__":
    header = [
        "Model",
        "Weights in half",
        "Arithmetic in half",
        "Verdict",
        "Error",
        "TensorRT-RTX",
        "onnxconverter-common's error",
    ]
    print(markdown(header, []), end="")
    with tempfile.TemporaryDirectory() as folder:
        for model in sorted(Path(sys.argv[1]).glob("*.onnx")):
            if not {"MatMulInteger", "QuantizeLinear"} & set(onnxfit.inspect(model).operators):
                cells = [model.stem, *ours(model, Path(folder) / "a.onnx"), theirs(model, Path(folder) / "b.onnx")]
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
