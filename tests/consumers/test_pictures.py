"""Every command feeds pictures in one way, and says when it leaves some out."""

import numpy as np
import pytest
from PIL import Image
from support import model

import onnxfit
from onnxfit.data.preprocessing import Fit
from onnxfit.files.read import open_model
from onnxfit.limits import MOST_SAMPLE_PICTURES
from onnxfit.pipeline.fit import REPAIR
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.state import Fitting
from onnxfit.targets.releases import no_target

PLAIN = model("float[1,3,64,64] x", "y = Relu(x)")


@pytest.fixture
def red(tmp_path):
    Image.new("RGB", (128, 64), (255, 0, 0)).save(tmp_path / "red.png")
    return tmp_path / "red.png"


@pytest.mark.parametrize(
    ("family", "flags", "top", "bottom"),
    [
        ("yolov8", "", [114 / 255] * 3, [114 / 255] * 3),
        ("yolov8", "--std 1", [114] * 3, [114] * 3),
        ("yolox", "", [0, 0, 255], [114] * 3),
        ("ssd", "", [1, -127 / 128, -127 / 128], [1, -127 / 128, -127 / 128]),
        ("ssd", "--mean 0 --std 255", [1, 0, 0], [1, 0, 0]),
        (None, "", [1, 0, 0], [1, 0, 0]),
    ],
)
def test_a_detector_gets_its_own_preprocessing(command, detector, red, family, flags, top, bottom):
    proto = detector(family) if family else PLAIN
    assert command(f"run m.onnx --inputs red.png --save-inputs x.npz --repeat 0 {flags}", m=proto)[0] == 0
    np.testing.assert_allclose(np.load("x.npz")["x"][0, :, [0, -1], 0], [top, bottom], atol=1e-6)


def test_fitting_letterboxes_for_a_detector_only(detector, red):
    for proto, fit in ((detector("yolov8"), Fit.LETTERBOX), (PLAIN, Fit.STRETCH)):
        state = Fitting.of(open_model(proto), no_target(), FitOptions(inputs=red)).run(REPAIR)
        assert state.preparation.fit is fit
        assert (state.given[0].feeds["x"][0, 1].max() > 0) == (fit is Fit.LETTERBOX)


@pytest.mark.parametrize(("count", "notes"), [(MOST_SAMPLE_PICTURES, 0), (MOST_SAMPLE_PICTURES + 8, 1)])
def test_pictures_that_are_left_out_are_announced(command, tmp_path, count, notes):
    (folder := tmp_path / "many").mkdir()
    for index in range(count):
        Image.new("RGB", (4, 4), (index + 1, 9, 9)).save(folder / f"{index}.png")
    ran = onnxfit.run(PLAIN, inputs=folder, repeat=0)
    assert len(ran.outputs) == (20 if notes else count) and len(ran.notes) == notes
    assert onnxfit.fix(PLAIN, "trt-8.2", inputs=folder).remarks == ran.notes
    assert onnxfit.check(PLAIN, "trt-8.2", inputs=folder).notes == ran.notes
    assert onnxfit.compare(PLAIN, PLAIN, inputs=folder).notes == ran.notes
    assert set(ran.notes) <= set(onnxfit.edit(PLAIN, rename={"x": "a"}, samples=folder).remarks)
    for line in ("run", "check -t trt-8.2", "fix -t trt-8.2 -o o.onnx", "compare m.onnx"):
        assert (f"20 of the {count}" in command(f"{line} m.onnx --inputs many", m=PLAIN)[1]) == bool(notes), line
