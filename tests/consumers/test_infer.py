"""The inference program: on ONNX Runtime for real, and on a FAKE TensorRT and CUDA runtime."""

import ctypes
import importlib.util
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_heads as tiny
from fakes import fake_cuda
from PIL import Image

import onnxfit

cv2 = pytest.importorskip("cv2")
PYTHON36 = os.environ.get("PYTHON36") or shutil.which("python3.6", path=Path(sys.prefix) / "python36" / "bin")
PLANTED = {"sides": [1, 1, 2, 1], "classes": [-3, 2]}
MODELS = {
    "segment": lambda: tiny.ultralytics(
        "segment", "raw-last", PLANTED | {"bins": 30 * np.eye(16)[1], "extra": [1, 0, 0, 0]}
    ),
    "pose": lambda: tiny.ultralytics("pose", "columns", PLANTED | {"extra": [0.25, 0.5, 2]}),
    "obb": lambda: tiny.ultralytics("obb", "columns", PLANTED | {"extra": [0]}),
    "queries": lambda: tiny.queries("rf", {"box": [0], "classes": [-3, 2]}),
    "face": lambda: tiny.yunet({"cls": [2], "obj": [2], "bbox": [0.5], "kps": [0.25, 0.5]}),
}


@pytest.fixture
def infer(tmp_path, monkeypatch, capsys):
    """Runs out/infer.py, and gives its status and documents."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Image.fromarray(tiny.lit_picture()[:, :80].repeat(2, 0).repeat(2, 1)).save("photos/narrow.png")
    Image.fromarray(tiny.lit_picture().repeat(2, 0).repeat(2, 1)).save("photos/lit.png")

    def call(line):
        spec = importlib.util.spec_from_file_location("infer", "out/infer.py")
        spec.loader.exec_module(program := importlib.util.module_from_spec(spec))
        monkeypatch.setattr(sys, "argv", ["infer.py", *line.split()])
        return program.main(), [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return call


def assert_as_detect(documents, proto):
    pictures = onnxfit.detect(proto, "photos").to_dict()["pictures"]
    assert [len(x["detections"]) for x in documents] == [len(x["detections"]) for x in pictures] and pictures[0][
        "detections"
    ]
    for got, right in ((a, b) for x, y in zip(documents, pictures) for a, b in zip(x["detections"], y["detections"])):
        assert got.keys() == right.keys() and (got["cls"], got["name"]) == (right["cls"], right["name"])
        for key in got.keys() & {"xyxy", "conf", "keypoints", "rotated"}:
            np.testing.assert_allclose(got[key], right[key], atol=0.02)
        if "mask" in got:
            one, other = (np.repeat(np.arange(len(x["mask"]["counts"])) % 2, x["mask"]["counts"]) for x in (got, right))
            assert (one != other).sum() < 0.02 * other.sum()


@pytest.mark.parametrize("name", MODELS)
def test_on_onnx_runtime_it_gives_what_detect_gives(infer, name):
    onnxfit.adapt(MODELS[name](), "tensorrt", "jetson-nano", "out", verify=False)
    status, documents = infer("photos --onnxruntime -o drawn")
    assert status == 0 and np.ptp(np.asarray(Image.open("drawn/lit.png")).astype(int), axis=2).max() > 50
    assert_as_detect(documents, MODELS[name]())


def test_videos_damaged_pictures_and_its_own_source(infer):
    onnxfit.adapt(MODELS["pose"](), "tensorrt", "trt-8.2", "out", verify=False)
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (tiny.WIDTH, tiny.HEIGHT))
    for level in (1, 0, 1):
        writer.write(tiny.lit_picture() * level)
    writer.release()
    status, documents = infer("clip.avi --onnxruntime -o drawn.mp4")
    assert status == 0 and [(x["frame"], len(x["detections"])) for x in documents] == [(1, 1), (2, 0), (3, 1)]
    assert cv2.VideoCapture("drawn.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3
    Path("photos/broken.jpg").write_text("text")
    assert (infer("photos --onnxruntime")[0], len(infer("photos --onnxruntime")[1])) == (1, 2)
    assert infer("photos --onnxruntime -o photos/.") == infer("missing.mp4 --onnxruntime") == (2, [])


@pytest.mark.parametrize(
    ("version", "nms"), [("7.1.3", "graph"), ("8.2.1", "graph"), ("8.5.2", "onnx"), ("11.1.0", "graph")]
)
def test_each_release_s_api(infer, fake_tensorrt, monkeypatch, version, nms):
    proto = tiny.ultralytics("detect", "columns", PLANTED)
    onnxfit.adapt(proto, "tensorrt", f"trt-{version.rpartition('.')[0]}", "out", nms=nms, verify=False)
    fake_tensorrt(version)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: fake_cuda.Runtime())
    assert infer("photos") == (2, [])
    Path("out/model.engine").write_bytes(b'ftrt{"profile": {}}\0' + Path("out/model.onnx").read_bytes())
    status, documents = infer("photos")
    assert status == 0
    assert_as_detect(documents, proto)


def test_a_plugin_s_outputs_and_hostile_names(infer, tmp_path):
    (tmp_path / "names.txt").write_text('a\n"); import os #é')
    onnxfit.adapt(tiny.ultralytics("detect", "columns"), "tensorrt", "trt-8.5", "out", labels="names.txt", verify=False)
    assert infer("photos --onnxruntime") == (2, [])
    program, config = SimpleNamespace(**runpy.run_path("out/infer.py")), json.loads(Path("out/infer.json").read_text())
    outputs = {
        "num_dets": [[1]],
        "det_boxes": [[[8, 8, 16, 24], [0] * 4]],
        "det_scores": [[0.9, 0.8]],
        "det_classes": [[1, 0]],
    }
    found = program.detections(
        {k: np.array(v) for k, v in outputs.items()}, (0, 8, 96, 48), np.zeros((96, 192, 3)), config
    )
    assert found == [{"xyxy": [16, 0, 32, 32], "conf": 0.9, "cls": 1, "name": '"); import os #é'}]


@pytest.mark.skipif(not PYTHON36, reason="needs Python 3.6: make python36")
def test_python_3_6_reads_it():
    script = Path(onnxfit.__file__).parent / "deploy/infer.py"
    loading = "import runpy, sys; sys.modules['cv2'] = sys.modules['numpy'] = sys; print(runpy.run_path(sys.argv[1])['main'].__name__)"
    assert subprocess.check_output([PYTHON36, "-I", "-c", loading, script], text=True) == "main\n"


def test_the_user_s_own_program_stays(tmp_path):
    (tmp_path / "infer.py").write_text("# mine")
    result = onnxfit.adapt(MODELS["pose"](), "tensorrt", "trt-8.2", tmp_path, verify=False)
    assert result.ok and (tmp_path / "infer.py").read_text() == "# mine" and tmp_path / "infer.py" not in result.written
