import io
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import run

torch = pytest.importorskip("torch", reason="needs the torch extra")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

CODE = """
import torch
print("chatter")
class Text(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(20, 4)
    def forward(self, input_ids, attention_mask):
        return (self.table(input_ids) * attention_mask[..., None]).sum(1)
def small():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.ReLU())
def with_example():
    return small(), torch.rand(2, 3, 5, 5)
"""
# A stand-in for a YOLOv5 checkout: the module's name, and the switches on the head that an export has to set.
FAKE_YOLO = """
import torch
class Detect(torch.nn.Module):
    dynamic = export = False
    def __init__(self):
        super().__init__()
        self.nl, self.anchors, self.anchor_grid, self.inplace = 1, torch.ones(1, 1, 2), [], True
    def _make_grid(self, x):
        return torch.arange(x.shape[3]).to(x)
    def forward(self, x):
        if self.dynamic or not self.grid[0].numel():
            self.grid[0] = self._make_grid(x)
        rows = (x + self.grid[0]).flatten(2).transpose(1, 2)
        return (rows,) if self.export else (rows, [x])
class DetectionModel(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 7, 32, 32), Detect())
        self.stride, self.names = torch.tensor([32.0]), ["cat", "dog"]
"""
FAST = "-o m.onnx --exporter torchscript"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.fixture
def project(command):
    Path("pkg").mkdir()
    Path("pkg/nets.py").write_text(CODE)
    yield command
    for name in [name for name in sys.modules if name.split(".")[0] in ("pkg", "models")]:
        del sys.modules[name]


def small():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.ReLU()).eval()


def shapes(document):
    return {b["name"]: b["shape"] for b in document["fix"]["after"]["inputs"]}


def assert_computes(net, name, size=(1, 3, 8, 8)):
    x = torch.rand(size)
    np.testing.assert_allclose(run(onnx.load("m.onnx"), {name: x.numpy()})[0], net(x).detach(), atol=1e-5)


@pytest.mark.parametrize("form", ["plain", "training", "safetensors"])
@pytest.mark.parametrize("source", ["pkg.nets:small", "pkg/nets.py:small"])
def test_a_callable_with_weights(project, source, form):
    state = (net := small()).state_dict()
    if form == "safetensors":
        pytest.importorskip("safetensors.torch").save_file(state, "w")
    else:
        torch.save(
            state if form == "plain" else {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, "w"
        )
    assert project(f"export {source} --weights w --input-shape images:1x3x8x8 {FAST} --json")[0] == 0
    assert_computes(net, "images")


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"0.bias": None}, "lacks 1 of"),
        ({"9.bias": torch.ones(1)}, "that the model lacks"),
        ({"0.bias": torch.ones(9)}, "size mismatch"),
    ],
)
def test_weights_that_do_not_suit_are_never_half_loaded(project, change, cause):
    torch.save({key: value for key, value in (small().state_dict() | change).items() if value is not None}, "w")
    status, said = project(f"export pkg.nets:small --weights w --imgsz 8 {FAST}")
    assert status == 2 and cause in said


def test_examples_from_shapes_arrays_and_the_source(project):
    flags = "--input-shape attention_mask:batch,tokens input_ids:batch,tokens"
    assert shapes(project(f"export pkg.nets:Text {flags} {FAST} --json")[1]) == {
        name: ["batch", "tokens"] for name in ("attention_mask", "input_ids")
    }
    np.savez("in.npz", input_ids=[[3, 19, 4]], attention_mask=[[1, 1, 0]])
    assert shapes(project(f"export pkg.nets:Text --inputs in.npz --dynamic {FAST} --json")[1])["input_ids"] == [
        "batch",
        "sequence",
    ]
    assert shapes(project(f"export pkg.nets:with_example {FAST} --json")[1]) == {"input": [2, 3, 5, 5]}
    assert (
        project(f"export pkg.nets:Text --input-shape a:1x4 b:1x4 --input-type a:int32 {FAST} --json")[1]["fix"][
            "after"
        ]["inputs"][0]["type"]
        == "int32"
    )


@pytest.mark.parametrize(
    "make", [torch.jit.script, lambda net: torch.jit.trace(net.half(), torch.rand(1, 3, 8, 8).half())]
)
def test_torchscript(command, make):
    make(net := small()).save("m.pt")
    assert command("export m.pt --input-shape x:1x3x8x8")[0] == 0
    assert_computes(net.float(), "x")


def test_a_torch_export_archive_brings_its_example_and_axes(command):
    torch.export.save(
        torch.export.export(net := small(), (torch.rand(2, 3, 8, 8),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)),
        "m.pt2",
    )
    assert shapes(command("export m.pt2 -t trt-8.2 --json")[1]) == {"input": ["batch", 3, 8, 8]}
    assert_computes(net, "input", (5, 3, 8, 8))


@pytest.mark.parametrize(
    "line", ["export trap.pt", "export pkg.nets:small --weights trap.pt", "export old.pt", "export trap.pt2"]
)
def test_no_pickle_runs_without_the_flag(project, line):
    torch.save({"model": Trap()}, "trap.pt")
    torch.save(Trap(), "old.pt", _use_new_zipfile_serialization=False)
    torch.export.save(torch.export.export(small(), (torch.rand(1, 3, 8, 8),)), buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as clean, zipfile.ZipFile("trap.pt2", "w") as trap:
        for name in clean.namelist():
            trap.writestr(name, Path("trap.pt").read_bytes() if "sample_inputs" in name else clean.read(name))
    status, said = project(f"{line} --imgsz 8 {FAST}")
    assert status == 2 and "--allow-pickle" in said and not Path("sprung").exists()


def test_a_whole_pickled_module_with_the_flag(command):
    torch.save(net := small(), "whole.pt")
    assert command(f"export whole.pt --allow-pickle --imgsz 8 {FAST}")[0] == 0
    assert_computes(net, "images")


def test_yolov5_s_flags_on_a_fake_checkout(project, monkeypatch):
    Path("yolov5/models").mkdir(parents=True)
    Path("yolov5/models/yolo.py").write_text(FAKE_YOLO)
    with monkeypatch.context() as patch:
        patch.syspath_prepend("yolov5")
        torch.save({"ema": None, "model": __import__("models.yolo").yolo.DetectionModel().half()}, "best.pt")
    del sys.modules["models.yolo"], sys.modules["models"]
    line = "export --weights best.pt --exporter torchscript --device cpu --simplify"
    assert "--allow-pickle" in project(line)[1]
    line += " --allow-pickle --repo yolov5 --json"
    document = project(f"{line} --imgsz 60 96 --batch-size 2 --opset 12")[1]
    assert shapes(document) == {"images": [2, 3, 64, 96]} and document["fix"]["after"]["opset"] == 12
    assert document["fix"]["after"]["outputs"] == [{"name": "output0", "type": "float32", "shape": [2, 6, 7]}]
    assert {entry.key: entry.value for entry in onnx.load("best.onnx").metadata_props} == {
        "stride": "32",
        "names": "{0: 'cat', 1: 'dog'}",
    }
    assert shapes(project(f"{line} --imgsz 64 --dynamic")[1]) == {"images": ["batch", 3, "height", "width"]}


@pytest.mark.parametrize("zoo, name", [("timm", "test_resnet"), ("torchvision", "squeezenet1_1")])
@pytest.mark.sampled(3)
def test_a_model_by_name_with_fine_tuned_weights(command, zoo, name):
    package = pytest.importorskip(zoo)
    net = (package.create_model if zoo == "timm" else package.models.get_model)(name, num_classes=5).eval()
    torch.save(net.state_dict(), "w.pth")
    assert command(f"export {zoo}:{name} --weights w.pth --imgsz 64 -t jetpack-4.5 {FAST}")[0] == 0
    assert_computes(net, "images", (1, 3, 64, 64))
    assert name in command(f"export {zoo}:{name[:-1]}x {FAST}")[1]


@pytest.mark.parametrize(
    "line, cause",
    [
        ("pkg.nets:absent --imgsz 8", "has no attribute 'absent'"),
        ("pkg.nets:small", "--input-shape"),
        ("pkg.nets:small --input-shape 1x5x8x8", "does not run on input float32[1, 5, 8, 8]"),
        ("pkg.nets:small --imgsz 8 --device cuda:99", "needs no GPU"),
        ("pkg.nets:small --imgsz 8 --opset 17 -t jetpack-4.5", "from 7 to 11"),
        ("pkg.nets:small --input-shape 9999x9999x9999", "beyond the limit"),
        ("absent.pt", "does not exist"),
        ("w.pt", "holds weights and no model"),
        ("cut.pt", "truncated"),
        ("m.onnx", "would be overwritten"),
    ],
)
def test_a_wrong_source(project, line, cause):
    torch.save(small().state_dict(), "w.pt")
    Path("cut.pt").write_bytes(Path("w.pt").read_bytes()[:300])
    Path("m.onnx").write_bytes(b"old")
    status, said = project(f"export {line} {FAST}")
    assert status == 2 and cause in said and Path("m.onnx").read_bytes() == b"old"
