"""Installs onnxfit with no extras outside the checkout, from a wheel and from a git URL, and runs the main job."""

import runpy
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import onnx

ROOT = Path(__file__).resolve().parent.parent
PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]
NEEDS_AN_EXTRA = {
    "torch": "export timm:resnet18 -o x.onnx",
    "rtx": "build fitted.onnx -t trt-rtx -o x.engine",
    "gpu": "run fitted.onnx --backend tensorrt",
    "view": "view fitted.onnx",
}


def try_commands(programs: Path, folder: Path, origin: str) -> None:
    def onnxfit(line: str) -> tuple[int, str]:
        done = subprocess.run([programs / "onnxfit", *line.split()], cwd=folder, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    status, said = onnxfit("fix model.onnx -t jetpack-4.5 -o fitted.onnx --report fix.html")
    assert status == 0 and "Verified" in said, said
    status, said = onnxfit("bundle model.onnx -t jetpack-4.5 -o bundle")
    assert status == 0 and (folder / "bundle/board.py").exists(), said
    for extra, line in NEEDS_AN_EXTRA.items():
        status, said = onnxfit(line)
        assert status == 2 and said.count("\n") == 1 and f'pip install "onnxfit[{extra}] @ {origin}"' in said, said
    print(f"It works as installed from {origin}")


def main(folder: Path) -> None:
    onnx.save(runpy.run_path(str(ROOT / "examples/make_detector.py"))["detector"](), folder / "model.onnx")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    subprocess.run([sys.executable, *PIP, "wheel", "--no-deps", "-w", folder, folder / "clone"], check=True)
    venv.create(folder / "venv", with_pip=True)
    programs = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    for origin in (next(folder.glob("*.whl")).as_uri(), f"git+{(folder / 'clone').as_uri()}"):
        subprocess.run([programs / "python", *PIP, "install", "-c", ROOT / "constraints.txt", origin], check=True)
        try_commands(programs, folder, origin)
        subprocess.run([programs / "python", *PIP, "uninstall", "--yes", "onnxfit"], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch).resolve())
