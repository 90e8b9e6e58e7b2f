"""Records what the installed onnxfit offers and stores, in a folder named by its version. Run it once, at a release:

cd tests && python -m released.record
"""

import dataclasses
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import onnxfit
from released.board import board_report
from released.outline import outline

FAKE_TENSORRT = {"PYTHONPATH": str(Path(__file__).parents[1] / "fakes" / "library"), "FAKE_TENSORRT": "10.3.0"}
BUILT_BY_USERS = ["Finding", "Preparation"]

MODELS = {
    "net": "net (float[N,4] x) => (float[N,4] y) { [mix] m = MatMul(x, w) [gate] g = HardSwish(m) [squash] y = Tanh(g) }",
    "other": "other (float[N,4] x) => (float[N,4] y) { [mix] m = MatMul(x, w) [gate] g = Relu(m) [squash] y = Tanh(g) }",
    "sparse": "sparse (float[4] x) => (int64[1,K] y) { r = Relu(x) [find] y = NonZero(r) }",
    "yolo": """yolo (float[1,3,32,32] images) => (float[1,6,21] y) <int64[3] cells = {1,6,-1}, float[6,1] scale = {32,32,20,20,1,1}> {
        a = AveragePool<kernel_shape=[8,8], strides=[8,8]>(images) ca = Conv(a, head) ra = Reshape(ca, cells)
        b = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a) cb = Conv(b, head) rb = Reshape(cb, cells)
        c = AveragePool<kernel_shape=[2,2], strides=[2,2]>(b) cc = Conv(c, head) rc = Reshape(cc, cells)
        all = Concat<axis=2>(ra, rb, rc) unit = Sigmoid(all) y = Mul(unit, scale) }""",
}
WEIGHTS = {"w": (4, 4), "head": (6, 3, 1, 1)}

# They write the stored formats, and are run again to see what those hold today.
WRITING = {
    "plan": "fix net.onnx -t trt-10.3 --fp16 --keep-fp32 squash --save-plan plan.json -o half.onnx",
    "adapted": "adapt yolo.onnx --for tensorrt --nms graph -t trt-8.2 --layout yolov8 --labels labels.txt --mean 120 --std 60 --bgr --iou 0.6 --inputs photo.png -o adapted",
    "detections": "detect adapted/model.onnx --source photo.png --save-json --conf-thres 0.6 -o detected",
    "engine": "build net.onnx -t trt-10.3 --min-shapes x:1x4 --opt-shapes x:2x4 --max-shapes x:8x4 -o net.engine",
    "bundle": "bundle net.onnx -t jetpack-4.6.1 --input-shape x:2x4 -o bundle",
}
READING = [
    "inspect yolo.onnx",
    "inspect net.engine",
    "inspect absent.onnx",
    "check net.onnx",
    "check net.onnx -t trt-8.2 --fp16",
    "check net.onnx sparse.onnx -t jetson-nano",
    "fix net.onnx -t trt-7.1 -o out.onnx",
    "fix sparse.onnx -t trt-8.2 -o out.onnx",
    "simplify net.onnx out.onnx",
    "edit net.onnx --rename y=z -o out.onnx",
    "run net.onnx",
    "compare net.onnx other.onnx --layers",
    "compare yolo.onnx yolo.onnx --inputs photo.png",
    "explain failed-report.json",
    "explain hard-swish",
    "completion bash",
]


def call(*arguments):
    environment = os.environ | FAKE_TENSORRT
    environment["PYTHONPATH"] += os.pathsep + str(Path(onnxfit.__file__).parents[1])
    return subprocess.run(
        [sys.executable, "-m", "onnxfit", *arguments], env=environment, capture_output=True, text=True
    )


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
        "keyword": [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
        "required": [p.name for p in parameters if p.default is p.empty],
    }


def members_of(cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    names = {*fields, *inspect.get_annotations(cls), *dir(cls)} - {*dir(Exception)}
    return sorted(name for name in names if not name.startswith("_"))


def flags_of(command):
    options = call(command, "--help").stdout.partition("\nOptions:")[2]
    spellings = " ".join(re.findall(r"^  (-.*?)(?:  |$)", options, re.MULTILINE))
    return [word.rstrip(",") for word in spellings.split() if word.startswith("-")]


def surface():
    public = {name: getattr(onnxfit, name) for name in onnxfit.__all__}
    signed = [name for name, thing in public.items() if inspect.isfunction(thing) or name in BUILT_BY_USERS]
    commands = re.findall(r"^  (\w+)", call("--help").stdout.partition("\nCommands:")[2], re.MULTILINE)
    return {
        "signatures": {name: parameters_of(public[name]) for name in signed},
        "classes": {name: members_of(thing) for name, thing in public.items() if inspect.isclass(thing)},
        "commands": {command: flags_of(command) for command in commands},
    }


def write_inputs():
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in WEIGHTS.items()}
    for name, graph in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 14]> {graph}')
        read = {tensor for node in model.graph.node for tensor in node.input}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(weights[w], w) for w in weights if w in read)
        onnx.save(model, f"{name}.onnx")
    blotches = Image.fromarray(random.integers(0, 256, (3, 4, 3), np.uint8))
    blotches.resize((48, 36), Image.Resampling.NEAREST).save("photo.png")
    Path("labels.txt").write_text("cat\ndog\n")


def recorded(line):
    done = call(*line.split(), "--json")
    return {"line": line, "status": done.returncode, "keys": outline(json.loads(done.stdout))}


def write_json(name, document):
    """With each list of strings on one line."""
    text = json.dumps(document, indent=1)
    Path(name).write_text(re.sub(r'\[\n(?: *".*\n)+ *\]', lambda found: json.dumps(json.loads(found[0])), text) + "\n")


def record():
    write_inputs()
    calls = {name: recorded(line) for name, line in WRITING.items()}
    for name, fault in (("failed-report.json", "parser"), ("passed-report.json", "")):
        board_report("bundle", fault)
        shutil.move("bundle/report.json", name)
    calls |= {line: recorded(line) for line in READING}
    write_json("calls.json", calls)
    write_json("surface.json", surface())


if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name(onnxfit.__version__)
    if folder.exists():
        sys.exit(f"{folder} exists, and the record of a release never changes")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        record()
        Path("detected/photo.png").unlink(missing_ok=True)
        left_out = shutil.ignore_patterns("out.onnx", "half.onnx", "board.py", "model.engine", "*.jpg", "launch.txt")
        shutil.copytree(scratch, folder, ignore=left_out)
        os.chdir(folder)
