"""Ultralytics' own loader reads what `export` makes of its checkpoints."""

import numpy as np
import pytest
from PIL import Image

import onnxfit

# A network of one level, which exports in a moment.
BACKBONE = [[-1, 1, "Conv", [8, 3, 2]], [-1, 1, "Conv", [8, 3, 4]], [-1, 1, "Conv", [16, 3, 4]]]


@pytest.fixture
def ultralytics(monkeypatch, tmp_path):
    for name, value in (("YOLO_OFFLINE", "1"), ("YOLO_AUTOINSTALL", "false"), ("YOLO_CONFIG_DIR", str(tmp_path))):
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "open", Image.open)  # Its import replaces this, and other tests need Pillow's own.
    return pytest.importorskip("ultralytics")


@pytest.mark.parametrize(
    ("task", "head", "channels", "options", "pictures"),
    [
        ("detect", [[-1], 1, "Detect", ["nc"]], 1, {"imgsz": [64, 128], "batch_size": 2}, 2),
        ("pose", [[-1], 1, "Pose", ["nc", [5, 3]]], 3, {"imgsz": [64, 128]}, 1),
        ("detect", [[-1], 1, "Detect", ["nc"]], 3, {"imgsz": 32, "dynamic": True}, 3),
    ],
)
def test_predict_finds_what_it_finds_with_the_checkpoint(
    ultralytics, tmp_path, task, head, channels, options, pictures
):
    import torch
    from ultralytics.nn.tasks import DetectionModel, PoseModel

    definition = {"nc": 2, "channels": channels, "kpt_shape": [5, 3], "backbone": BACKBONE, "head": [head]}
    torch.manual_seed(0)
    network = {"detect": DetectionModel, "pose": PoseModel}[task]
    module = network(definition, ch=channels, verbose=False)
    for weight in (weight for weight in module.parameters() if weight.ndim == 4 and weight.requires_grad):
        torch.nn.init.kaiming_normal_(weight)
    torch.save({"model": module, "train_args": {"task": task}}, "best.pt")
    assert onnxfit.export("best.pt", output="out.onnx", allow_pickle=True, exporter="torchscript", **options).ok
    frames = list(np.random.default_rng(0).integers(0, 256, (pictures, 64, 128, channels), np.uint8))
    own_size = {"imgsz": [64, 128]}
    right = ultralytics.YOLO("best.pt").predict(frames, conf=1e-6, verbose=False, **own_size)
    loaded = ultralytics.YOLO("out.onnx")
    got = loaded.predict(frames, conf=1e-6, verbose=False, **(own_size if "dynamic" in options else {}))
    assert loaded.predictor.model.batch == options.get("batch_size", 1)
    for a, b in zip(right, got, strict=True):
        assert len(a.boxes)
        np.testing.assert_allclose(b.boxes.data, a.boxes.data, atol=1e-2)
        if task == "pose":
            np.testing.assert_allclose(b.keypoints.data, a.keypoints.data, atol=1e-2)
