"""The other tools, with their default options. Run by itself, it installs them.

They have a virtual environment of their own, since some import PyTorch if they find it, which would count against them.
"""

import subprocess
import sys
import venv
from pathlib import Path

from settings import CACHE, ROOT

HOME = CACHE / "peers"
PYTHON = [HOME / "bin" / "python", "-I"]  # Deaf to the caller's PYTHONPATH.
REQUIREMENTS, CONSTRAINTS = ROOT / "benchmarks" / "peers.txt", ROOT / "constraints.txt"
ONNXFIT = [sys.executable, "-m", "onnxfit"]
SIMPLIFIERS = ["onnxslim", "onnxsim", "polygraphy", "onnxscript"]

ONNXSCRIPT = """
import os, sys, onnx_ir, onnxscript.optimizer
model, out = onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1])), sys.argv[2]
is_external = any(isinstance(v.const_value, onnx_ir.ExternalTensor) for v in model.graph.initializers.values())
onnx_ir.save(model, out, external_data=os.path.basename(out) + ".data" if is_external else None)
"""
TO_HALF = """
import sys, onnx
from onnxconverter_common import float16
onnx.save(float16.convert_float_to_float16(onnx.load(sys.argv[1]), keep_io_types=True), sys.argv[2])
"""


def command(tool: str, model: Path, out: Path) -> list[str | Path]:
    script = [*PYTHON, HOME / "bin" / tool]
    return {
        "onnxfit": [*ONNXFIT, "simplify", model, out, "--no-verify"],
        "onnxslim": [*script, model, out],
        "onnxsim": [*script, model, out],
        "polygraphy": [*script, "surgeon", "sanitize", model, "--fold-constants", "-o", out],
        "onnxscript": [*PYTHON, "-c", ONNXSCRIPT, model, out],
        "onnxconverter-common": [*PYTHON, "-c", TO_HALF, model, out],
    }[tool]


def versions() -> dict[str, str]:
    return dict(line.split("==") for line in REQUIREMENTS.read_text().splitlines() if "==" in line)


def install() -> None:
    stamp, wanted = HOME / "installed.txt", REQUIREMENTS.read_text() + CONSTRAINTS.read_text()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    venv.create(HOME, clear=True, symlinks=True, with_pip=True)
    pip = [*PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--requirement", REQUIREMENTS, "--constraint", CONSTRAINTS], check=True)
    stamp.write_text(wanted)


if __name__ == "__main__":
    install()
