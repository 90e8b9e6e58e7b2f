"""`detect` on videos, globs and nested folders, and what it writes for masks, keypoints and rotated boxes."""

import gc
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tiny_heads as tiny
from PIL import Image

import onnxfit

PLANTED = {"sides": [1, 1, 2, 1], "classes": [-3, 2]}
BOXES = tiny.ultralytics("detect", "columns", PLANTED)


def save(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(tiny.lit_picture()).save(path, quality=95)


def film(path, frames, codec="mjpeg"):
    """Every other frame is lit."""
    av = pytest.importorskip("av")
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10)
        stream.height, stream.width, stream.pix_fmt = (
            tiny.HEIGHT,
            tiny.WIDTH,
            "yuvj420p" if codec == "mjpeg" else "yuv420p",
        )
        for number in range(frames):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(tiny.lit_picture() * np.uint8(number % 2), format="rgb24"))
            )
        container.mux(stream.encode())
    return av


@pytest.mark.parametrize(
    ("task", "extra", "line"),
    [
        ("pose", [0.25, 0.5, 30], [1, 64 / 96, 24 / 64, 0.5, 0.5, *[56 / 96, 0.5, 1] * 5]),
        ("obb", [-np.log(3)], [1, *(np.array([40, 8, 88, 8, 88, 40, 40, 40]) / ([96, 64] * 4))]),
        ("segment", [1, 0, 0, 0], None),
    ],
)
def test_yolo_text_json_and_drawings(command, task, extra, line):
    save("lit.png")
    status, document = command(
        "detect m.onnx --source lit.png -o out --save-txt --save-json --json",
        m=tiny.ultralytics(task, "columns", PLANTED | {"extra": extra}),
    )
    (found,), numbers = document["pictures"][0]["detections"], np.loadtxt("out/labels/lit.txt")
    assert status == 0 and found.keys() - {"xyxy", "conf", "cls", "name"} == {
        {"pose": "keypoints", "obb": "rotated", "segment": "mask"}[task]
    }
    assert json.loads(Path("out/detections.json").read_text())["pictures"] == document["pictures"]
    drawn = np.asarray(Image.open("out/lit.jpg")).astype(int)
    if line:
        np.testing.assert_allclose(numbers, line, atol=1e-4)
    else:
        points = numbers[1:].reshape(-1, 2) * [96, 64]
        np.testing.assert_allclose([points.min(0), points.max(0)], [[48, 16], [64, 32]], atol=1e-3)
    assert (np.ptp(drawn[27, 52]) > 30) == (task == "segment") and np.ptp(drawn[38:41, 80], axis=1).max() > 30


def test_nested_folders_and_globs_keep_their_paths_and_skip_the_results(command):
    save("in/a/x.png", "in/b/x.png", "in/b/x.jpg", "in/top.png", "in/.hidden/y.png", "in/[odd].png")
    for _ in range(2):
        status, document = command("detect m.onnx --source in -o in/out --save-txt --json", m=BOXES)
        assert status == 0 and len(document["pictures"]) == 5
    assert sorted(str(path.relative_to("in/out")) for path in Path("in/out").rglob("*.jpg")) == [
        "[odd].jpg",
        "a/x.jpg",
        "b/x.jpg.jpg",
        "b/x.png.jpg",
        "top.jpg",
    ]
    assert Path("in/out/labels/a/x.txt").exists()
    for pattern, count in (("in/**/x.png", 2), ("in/[ab]", 3), ("in/[odd].png", 1), (str(Path.cwd() / "in/t*.png"), 1)):
        assert len(onnxfit.detect(BOXES, pattern).pictures) == count
    assert command("detect m.onnx --source in/*.gif")[0] == 2


def test_a_damaged_picture_is_named_and_skipped(command):
    save("in/a.png", "in/b.png", "in/c.png")
    Path("in/b.png").write_bytes(Path("in/b.png").read_bytes()[:60])
    status, document = command("detect m.onnx --source in -o out --json", m=BOXES)
    assert (status, document["ok"], [x["path"] for x in document["skipped"]]) == (1, False, ["in/b.png"])
    assert (
        len(document["pictures"]) == len(document["written"]) == 2
        and "b.png" in command("detect m.onnx --source in")[1]
    )


@pytest.mark.parametrize(("name", "codec"), [("clip.mp4", "h264"), ("a: b.mkv", "mpeg4")])
def test_a_video_is_drawn_and_listed_frame_by_frame(tmp_path, name, codec):
    av, steps = film(tmp_path / name, 6, codec), []
    result = onnxfit.detect(
        BOXES, tmp_path / name, tmp_path / "out", save_json=True, save_txt=True, progress=steps.append
    )
    assert result.ok and result.pictures == [] and (result.videos[0].frames, result.videos[0].counts) == (6, {"b": 3})
    listed = json.loads((tmp_path / "out/detections.json").read_text())["pictures"]
    assert [(x["path"], x["frame"], len(x["detections"])) for x in listed] == [(name, n + 1, n % 2) for n in range(6)]
    assert (tmp_path / "out/labels" / f"{Path(name).stem}_2.txt").read_text().startswith("1 ")
    with av.open(str((tmp_path / "out" / name).with_suffix(".mp4"))) as container:
        frames = [
            (round(x.time, 2), np.ptp(x.to_ndarray(format="rgb24").astype(int), axis=2).max() > 50)
            for x in container.decode(video=0)
        ]
    assert (
        frames == [(n / 10, bool(n % 2)) for n in range(6)]
        and [x.share for x in steps] == sorted(x.share for x in steps)
        and steps[-1].share > 0.7
    )


def test_a_damaged_frame_and_a_cut_file_are_named(command):
    av = film("clip.avi", 8)
    with av.open("clip.avi") as container:
        places = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    data, (start, size) = Path("clip.avi").read_bytes(), places[3]
    Path("hole.avi").write_bytes(data[:start] + bytes(size) + data[start + size :])
    Path("cut.avi").write_bytes(data[: places[5][0] - 8])
    Path("text.mp4").write_text("no video")
    for name, frames, skipped in (("hole.avi", 7, [4, 4]), ("cut.avi", 5, [6, 6])):
        status, document = command(f"detect m.onnx --source {name} -o out --json", m=BOXES)
        assert (status, document["videos"][0]["frames"], [x["frames"] for x in document["skipped"]]) == (
            1,
            frames,
            [skipped],
        )
    assert command("detect m.onnx --source text.mp4 -o none")[0] == 2 and not list(Path().glob("none/*"))
    assert command("detect m.onnx --source out/hole.mp4 -o out")[0] == 2


def test_a_longer_video_takes_no_more_memory(tmp_path):
    film(tmp_path / "clip.avi", 120)
    model, marks = tiny.ultralytics("segment", "columns", PLANTED | {"extra": [1]}), []

    def mark(step):
        if step.endswith((" 12", " 120")):
            gc.collect()
            marks.append(tracemalloc.get_traced_memory()[0])
        elif step.endswith(" 2"):
            tracemalloc.start()

    try:
        onnxfit.detect(model, tmp_path / "clip.avi", tmp_path / "out", save_json=True, progress=mark)
    finally:
        tracemalloc.stop()
    assert marks[1] - marks[0] < 30_000


def test_dropped_frames_and_odd_tags_are_no_damage_and_a_cut_file_with_sound_is(tmp_path):
    av = pytest.importorskip("av")
    for name, ticks in (("gaps.avi", [0, 1, 2, 5, 6, 7]), ("sound.mkv", range(40))):
        with av.open(str(tmp_path / name), "w") as container:
            container.metadata["title"] = "cafe"
            stream, sound = container.add_stream("mjpeg", 10), container.add_stream("pcm_s16le", 8000, layout="mono")
            stream.height, stream.width, stream.pix_fmt = tiny.HEIGHT, tiny.WIDTH, "yuvj420p"
            for tick in ticks:
                frame, hiss = (
                    av.VideoFrame.from_ndarray(tiny.lit_picture(), format="rgb24"),
                    av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono"),
                )
                frame.pts, hiss.pts, hiss.sample_rate = tick, tick * 800, 8000
                container.mux([*stream.encode(frame), *sound.encode(hiss)])
    (tmp_path / "gaps.avi").write_bytes((tmp_path / "gaps.avi").read_bytes().replace(b"cafe", b"caf\xe9"))
    (tmp_path / "cut.mkv").write_bytes((data := (tmp_path / "sound.mkv").read_bytes())[: len(data) // 3])
    assert [skipped.path.name for skipped in onnxfit.detect(BOXES, tmp_path).skipped] == ["cut.mkv"]
