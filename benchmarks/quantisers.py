"""The commands that quantise a model from the samples that are stacked in an .npz file."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import peers
from settings import CACHE, ROOT

MODELOPT = "nvidia-modelopt==0.49.0"
HOME, REQUIREMENTS = CACHE / "modelopt", ROOT / "benchmarks" / "modelopt.txt"
PYTHON = [HOME / "bin" / "python", "-I"]

# With its defaults ONNX Runtime writes zero points and INT32 biases, which TensorRT refuses.
TUNED_ONNXRUNTIME = """
import sys, numpy as np
from onnxruntime import quantization
model, out, samples = sys.argv[1:]
arrays, layers = dict(np.load(samples)), ["Conv", "Gemm", "MatMul"]
feeds = (dict(zip(arrays, (row[None] for row in rows))) for rows in zip(*arrays.values()))
class Reader(quantization.CalibrationDataReader):
    def get_next(self):
        return next(feeds, None)
options = dict(ActivationSymmetric=True, WeightSymmetric=True, AddQDQPairToWeight=True, QuantizeBias=False)
options["OpTypesToExcludeOutputQuantization"] = layers
quantization.quantize_static(model, out, Reader(), per_channel=True, op_types_to_quantize=layers, extra_options=options)
"""


def command(tool: str, model: Path, out: Path, samples: Path, shapes: str) -> list[str | Path]:
    """`shapes` are those of one sample, as in x:1x3x8x8."""
    return {
        "onnxfit": [*peers.ONNXFIT, "fix", model, "--target", "trt-rtx", "--int8", "--inputs", samples, "-o", out],
        "ModelOpt": [
            *(*PYTHON, "-m", "modelopt.onnx.quantization", "--onnx_path", model, "--output_path", out),
            *("--calibration_data_path", samples, "--calibration_shapes", shapes, "--calibration_eps", "cpu"),
            *("--quantize_mode", "int8", "--calibration_method", "max", "--high_precision_dtype", "fp32"),
        ],
        "ONNX Runtime": [*peers.PYTHON, "-c", TUNED_ONNXRUNTIME, model, out, samples],
    }[tool]


def install_modelopt() -> None:
    """It wants an older onnx than the other peers, so it lives apart. It borrows this environment's PyTorch."""
    stamp, wanted = HOME / "installed.txt", REQUIREMENTS.read_text() + MODELOPT
    if stamp.exists() and stamp.read_text() == wanted:
        return
    venv.create(HOME, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": HOME}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [*PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    subprocess.run([*pip, "--no-warn-conflicts", "--requirement", REQUIREMENTS], check=True)
    subprocess.run([*pip, "--no-deps", MODELOPT], check=True)
    stamp.write_text(wanted)
