"""Files and options in the forms that editors, Windows and other tools give them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import model, weights

import onnxfit

NAMES = ["café", "traffic light", "no"]
NET = model('float[N,3] "scope/input:0"', 'y = Add("scope/input:0", w)', w=weights(3))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "file, lines", [("l.txt", NAMES), ("d.yaml", ["names:", *(f"  {n}: {name}" for n, name in enumerate(NAMES))])]
)
def test_labels(detector, tmp_path, encoding, end, file, lines):
    (tmp_path / file).write_bytes((end.join(lines) + end * 3).encode(encoding))
    onnxfit.adapt(detector("yolov8"), "tensorrt", "trt-8.2", tmp_path / "out", labels=tmp_path / file, verify=False)
    assert (tmp_path / "out/labels.txt").read_text(encoding="utf-8").splitlines() == NAMES


@pytest.mark.parametrize("shape", ["2x3", "2,3", "[2,3]", "[2, 3]", "(2, 3)"])
@pytest.mark.parametrize("target", ["TRT8.2", "tensorrt-8.2.1.8", "JetPack 4.6.1"])
def test_shapes_names_and_targets(command, shape, target):
    status, document = command(
        ["fix", "m.onnx", "-t", target, "--input-shape", f"scope/input:0:{shape}", "-o", "o.onnx", "--json"], m=NET
    )
    assert (status, document["target"], document["after"]["inputs"][0]["shape"]) == (0, "trt-8.2", [2, 3])


@pytest.mark.parametrize(
    "array", [np.float64([[1, 2, 3]]), np.float32([1, 2, 3]), np.array([[1, 2, 3]], ">f4"), np.int64([1, 2, 3])]
)
def test_arrays_of_another_type_or_with_no_batch(tmp_path, array):
    np.save(tmp_path / "x.npy", array), np.savez_compressed(tmp_path / "x.npz", **{"scope/input:0": array})
    for file in ("x.npy", "x.npz"):
        np.testing.assert_allclose(
            onnxfit.run(NET, inputs=tmp_path / file).outputs[0]["y"], [weights(3) + np.float32([1, 2, 3])]
        )


def test_arrays_are_never_unpickled(command):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    np.save("x.npy", np.array([Trap()])), np.savez("x.npz", x=np.array([Trap()]))
    for file in ("x.npy", "x.npz"):
        status, said = command(f"run m.onnx --inputs {file}", m=NET)
        assert status == 2 and "pickles are never loaded" in said and not Path("sprung").exists()


@pytest.mark.parametrize("console", ["ascii", "cp1252", "utf-8"])
def test_a_read_only_folder_with_another_script_on_any_console(tmp_path, console):
    (folder := tmp_path / "мои модели 模型").mkdir()
    onnx.save(
        model("float[64] x", "y = MatMul(x, w)", w=weights(64, 64)),
        folder / "сеть 1.onnx",
        save_as_external_data=True,
        location="вес.bin",
    )
    folder.chmod(0o555)
    before = folder.stat().st_mtime_ns  # Root may write anywhere, but not unseen.
    line = [
        sys.executable,
        "-m",
        "onnxfit",
        "fix",
        folder / "сеть 1.onnx",
        "-t",
        "trt-8.2",
        "-o",
        tmp_path / "é ü/出.onnx",
        "--report",
        tmp_path / "отчёт.html",
    ]
    done = subprocess.run(line, capture_output=True, env=os.environ | {"PYTHONIOENCODING": console})
    assert (done.returncode, done.stderr, folder.stat().st_mtime_ns) == (0, b"", before) and b"Verified" in done.stdout


def test_the_source_uses_nothing_that_windows_lacks():
    posix_only = re.compile(
        r"os\.(fork|pread|pwrite|getuid|killpg|mkfifo)|import (fcntl|resource|pwd|termios)|signal\.SIG(KILL|ALRM|HUP)|preexec_fn|\"/tmp"
    )
    assert [
        path.name
        for path in Path(onnxfit.__file__).parent.rglob("*.py")
        if posix_only.search(text := path.read_text(encoding="utf-8")) and 'if sys.platform != "win32":' not in text
    ] == []
