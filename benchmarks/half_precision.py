"""Each model in half precision, by onnxfit and by onnxconverter-common.

Both errors are the largest on the samples, as a share of the output's range, in onnxfit's emulation of half.
"""

import tempfile
from pathlib import Path

import onnx
import peers
from measure import markdown, measure, sample_files
from settings import Report, Settings

import onnxfit

PEER = "onnxconverter-common"
HEADER = ["Model", "Weights in half", "Arithmetic in half", "Verdict", "Error", "TensorRT-RTX", f"{PEER}'s error"]
CRASHES = "crashes"
QUANTISED = {"MatMulInteger", "QuantizeLinear"}


def emulated_error(model: Path, half: Path) -> str:
    try:
        onnx.checker.check_model(half, full_check=True)
        onnxfit.run(half, inputs=sample_files(model)[:1], repeat=0)
        rows = onnxfit.compare(model, half, backends="half", inputs=sample_files(model)).outputs
    except (onnxfit.OnnxfitError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return "does not load"
    errors = [row.error_of_range for row in rows]
    return "other shapes" if None in errors else f"{max(errors):.1e}".replace("inf", "NaN or infinity")


def ours(model: Path, out: Path) -> tuple[list[str], bool]:
    """The table's cells, and whether the conversion succeeded."""
    inputs = sample_files(model)
    builds = onnxfit.check(model, "trt-rtx", inputs=inputs).targets[0].fixable
    result = onnxfit.fix(model, "trt-rtx" if builds else "onnxruntime", out, fp16=True, inputs=inputs, confirm=builds)
    if not result.ok:
        has_failed_to_build = result.confirmation and not result.confirmation.built
        return ["", "", "FAILED", "", "DOES NOT BUILD" if has_failed_to_build else ""], False
    shares = [f"{share:.1%}" for share in (result.half.weight_share, result.half.arithmetic_share)]
    return [*shares, result.half.status, emulated_error(model, out), "builds" if builds else "nor does float32"], True


def theirs(model: Path, out: Path) -> str:
    return CRASHES if measure(peers.command(PEER, model, out)).status else emulated_error(model, out)


def run(settings: Settings) -> Report:
    rows, faults = [], []
    for model in settings.models:
        if QUANTISED & set(onnxfit.inspect(model).operators):
            continue
        with tempfile.TemporaryDirectory(dir=settings.output) as folder:
            cells, is_converted = ours(model, Path(folder) / "ours.onnx")
            rows.append([model.stem, *cells, theirs(model, Path(folder) / "theirs.onnx")])
        if not is_converted:
            faults.append(f"{model.stem} is not converted")
    if {row[-1] for row in rows} == {CRASHES}:
        faults.append(f"{PEER} ran on no model, so it is probably called wrongly")
    return Report({"half": markdown(HEADER, rows)}, faults=faults)
