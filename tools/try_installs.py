"""Installs onnxfit with no extras outside the checkout in each documented way, and runs the main job.

Its argument is an environment with the oldest supported libraries, which `make oldest` creates.
"""

import json
import runpy
import shlex
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
from onnx import parser

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from probes import single  # noqa: E402

PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]
NEEDS_A_PACKAGE = {
    "onnxscript": "export timm:resnet18 -o x.onnx",
    "tensorrt-rtx-cu12": "build fitted.onnx -t trt-rtx -o x.engine",
    "cuda-bindings": "run fitted.onnx --backend tensorrt",
    "netron": "view fitted.onnx",
}
NEWEST_OPSET_OF_THE_OLDEST_ONNX = 22
# Where the libraries themselves disagree: a function body, the promotion of scalars, and a type that NumPy lacks.
KNOWN_TO_DIFFER = {
    "body": "(int32[2,3] x) => (int32[2,1] y) <int64[1] a = {1}> { y = ReduceLogSumExp(x, a) }",
    "scalars": """(float[1,1,2,2] x) => (float[1,1,4,5] y) <float[4] s = {1, 1, 2.3, 2.94}> {
        y = Resize<mode="linear", coordinate_transformation_mode="half_pixel_symmetric">(x, , s) }""",
    "narrow": """(float[2] x) => (float[2] y) <float[2] k = {1.3, 2.7}> {
        b = Cast<to=16>(k) f = Cast<to=1>(b) y = Add(x, f) }""",
}


class Environment:
    def __init__(self, prefix: Path, folder: Path) -> None:
        self.programs, self.folder = prefix / ("Scripts" if sys.platform == "win32" else "bin"), folder
        self.site = next(prefix.glob("[Ll]ib/**/site-packages"))

    def pip(self, *arguments: object) -> None:
        subprocess.run([self.programs / "python", *PIP, *map(str, arguments)], check=True)

    def onnxfit(self, line: str) -> tuple[int, str]:
        done = subprocess.run(
            [self.programs / "onnxfit", *line.split()], cwd=self.folder, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    def has(self, name: str, version: str = "*") -> bool:
        return any(self.site.glob(f"{name}-{version}.dist-info"))

    def try_fix(self, options: str = "") -> None:
        status, said = self.onnxfit(f"fix model.onnx -t jetpack-4.5 -o fitted.onnx --json {options}")
        assert status == 0 and json.loads(said)["verification"]["status"] == "verified", said


def try_plain(environment: Environment, origin: str) -> None:
    environment.pip("install", "-c", ROOT / "constraints.txt", origin)
    environment.try_fix("--report fix.html")
    status, said = environment.onnxfit("bundle model.onnx -t jetpack-4.5 -o bundle")
    assert status == 0 and (environment.folder / "bundle/board.py").exists(), said
    for package, line in NEEDS_A_PACKAGE.items():
        status, said = environment.onnxfit(line)
        assert status == 2 and said.count("\n") == 1, said
        python, *words = shlex.split(said[said.index(str(environment.programs)) :])
        assert Path(python).exists() and any(word.startswith(package) for word in words), said
    environment.pip("uninstall", "--yes", "onnxfit")
    print(f"It works as installed from {origin}")


def try_beside_an_own_runtime(environment: Environment, wheel: Path) -> None:
    """The CPU build under the name onnxruntime-gpu stands in for the real one, which is a large download."""
    record = next(environment.site.glob("onnxruntime-*.dist-info"))
    record = record.rename(record.with_name(record.name.replace("onnxruntime", "onnxruntime_gpu")))
    about = (record / "METADATA").read_bytes()
    (record / "METADATA").write_bytes(about.replace(b"Name: onnxruntime", b"Name: onnxruntime-gpu", 1))
    environment.pip("install", "-r", ROOT / "requirements-own-runtime.txt")
    environment.pip("install", "--no-deps", wheel)
    assert environment.has("onnxruntime_gpu") and not environment.has("onnxruntime")
    environment.try_fix()
    print("It works beside another build of ONNX Runtime")


def try_oldest(environment: Environment, wheel: Path) -> None:
    environment.pip("uninstall", "--yes", "onnxfit")
    environment.pip("install", wheel)
    for line in (ROOT / "requirements-oldest.txt").read_text().splitlines():
        assert line.startswith("#") or environment.has(*line.split("==")), f"installing onnxfit changed {line}"
    environment.try_fix("--report fix.html")
    for line in ("adapt yolo.onnx --for deepstream -t jetson-orin -o out", "doctor"):
        status, said = environment.onnxfit(line)
        assert status == 0, said
    status, said = environment.onnxfit("fix model.onnx -t trt-10.16 --opset 23 -o x.onnx")
    assert status == 2 and "1.17" in said, said
    print("It works with the oldest libraries")


def require_the_same_bytes(environment: Environment) -> None:
    """On one generated node of every operator, in float32 and in one other form."""
    (folder := environment.folder / "models").mkdir()
    (folder / "detector.onnx").write_bytes((environment.folder / "model.onnx").read_bytes())
    for name, text in KNOWN_TO_DIFFER.items():
        onnx.save(parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {name} {text}'), folder / f"{name}.onnx")
    for number, op in enumerate(single.OPERATORS):
        for probe in filter(None, (single.probe(f"{op}-{index}") for index in (0, 1 + number % 9))):
            if all(entry.version <= NEWEST_OPSET_OF_THE_OLDEST_ONNX for entry in probe.model.opset_import):
                onnx.save(probe.model, folder / f"{probe.id}.onnx")

    def fingerprints(python: object) -> set[str]:
        return set(subprocess.check_output([python, ROOT / "tools/fingerprints.py", folder], text=True).splitlines())

    with ThreadPoolExecutor() as pool:
        oldest, newest = pool.map(fingerprints, [environment.programs / "python", sys.executable])
    assert oldest and oldest == newest, sorted(oldest ^ newest)
    print(f"The oldest and the newest libraries give the same {len(newest)} results")


def main(folder: Path, oldest: Path) -> None:
    onnx.save(runpy.run_path(str(ROOT / "examples/make_detector.py"))["detector"](), folder / "model.onnx")
    onnx.save(runpy.run_path(str(ROOT / "tests/tiny_detectors.py"))["build"]("yolov8"), folder / "yolo.onnx")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    subprocess.run([sys.executable, *PIP, "wheel", "--no-deps", "-w", folder, folder / "clone"], check=True)
    wheel = next(folder.glob("*.whl"))
    try_oldest(Environment(oldest, folder), wheel)
    require_the_same_bytes(Environment(oldest, folder))
    venv.create(folder / "venv", with_pip=True)
    fresh = Environment(folder / "venv", folder)
    try_plain(fresh, f"git+{(folder / 'clone').as_uri()}")
    try_beside_an_own_runtime(fresh, wheel)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch).resolve(), Path(sys.argv[1]).absolute())
