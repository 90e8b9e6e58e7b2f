"""Real exports of a tiny untrained network, with no metadata, against Ultralytics' own predictor."""

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image

import onnxfit
from onnxfit.vision.geometry.rotated import corners_of

HEADS = {"segment": ("Segment", ["nc", 8, 16]), "pose": ("Pose", ["nc", "kpt_shape"]), "obb": ("OBB", ["nc", 1])}


@pytest.mark.parametrize(("task", "nms"), [("segment", None), ("pose", True), ("obb", True)])
def test_it_finds_the_same(tmp_path, monkeypatch, task, nms):
    for name, value in {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    torch, ultralytics = pytest.importorskip("torch"), pytest.importorskip("ultralytics")
    monkeypatch.chdir(tmp_path)
    config = {
        "nc": 2,
        "kpt_shape": [5, 3],
        "backbone": [[-1, 1, "Conv", [16, 3, 2]]] * 5,
        "head": [[[2, 3, 4], 1, *HEADS[task]]],
    }
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(config))
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)).resize((96, 64))
    picture.save("photo.png")
    torch.manual_seed(0)
    network = ultralytics.YOLO("tiny.yaml", task=task)
    with torch.no_grad():
        for module in network.model.modules():
            module.momentum = 1.0
        network.model.train()(torch.from_numpy(np.float32(picture) / 255).permute(2, 0, 1)[None])
        for boxes, scores in zip(network.model.model[-1].cv2, network.model.model[-1].cv3):
            boxes[-1].bias.copy_(-torch.arange(64.0).remainder(16)), scores[-1].bias.fill_(-1.5)
    path = network.export(format="onnx", imgsz=[64, 96], nms=nms, simplify=False, device="cpu")
    (right,) = ultralytics.YOLO(path, task=task)("photo.png", imgsz=[64, 96], retina_masks=True, device="cpu")
    bare = onnx.load(path)
    del bare.metadata_props[:]
    found, boxes = onnxfit.detect(bare, "photo.png").pictures[0].detections, right.obb or right.boxes
    assert len(found) == len(boxes) > 3 and [one.cls for one in found] == boxes.cls.tolist()
    np.testing.assert_allclose([one.xyxy for one in found], boxes.xyxy.numpy().clip(0, [96, 64] * 2), atol=0.02)
    if task == "segment":
        masks = [
            np.repeat(np.arange(len(one.mask["counts"])) % 2, one.mask["counts"]).reshape(96, 64).T for one in found
        ]
        assert (masks != right.masks.data.numpy()).sum() < 0.01 * np.sum(masks)
    elif task == "pose":
        np.testing.assert_allclose(
            *(np.clip(x, 0, [96, 64, 1]) for x in ([one.keypoints for one in found], right.keypoints.data.numpy())),
            atol=0.02,
        )
    else:
        np.testing.assert_allclose(
            np.sort(corners_of(np.array([one.rotated for one in found])), 1),
            np.sort(boxes.xyxyxyxy.numpy(), 1),
            atol=0.02,
        )
    if nms:
        result = onnxfit.adapt(bare, "tensorrt", "trt-7.1", "out", inputs="photo.png")
        assert result.ok and (result.check.conversion.matched, result.check.conversion.share) == (len(found), 1)
