"""Each layout gives the same labels, or a message that names the file."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from onnxfit import UsageError
from onnxfit.data.datasets.boxes import read_boxes
from onnxfit.data.datasets.class_folders import read_class_folders
from onnxfit.data.datasets.dataset import CROWD, DataOptions
from onnxfit.data.pictures import read_picture

LINE, BOX = "1 0.5 0.25 0.5 0.25\n", [0.25, 0.125, 0.75, 0.375, 1, 1]
NAMES = "names: [cat, dog]\n"
PAIR = {"set/images/val/a.png": None, "set/labels/val/a.txt": LINE}
TRAIN = {"set/images/train/t.png": None, "set/labels/train/t.txt": "0 .5 .5 1 1"}
ROBOFLOW = {"set/valid/images/a.png": None, "set/valid/labels/a.txt": LINE, "set/train/images/t.png": None}
ROBOFLOW |= {"set/data.yaml": f"train: ../train/images\nval: ../valid/images\nnc: 2\n{NAMES}"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (80, 40)).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.replace("@", str(Path.cwd())).encode())


def boxes(files, path, **options):
    write(files)
    return read_boxes(DataOptions(path=Path(path), **options))


def coco(image=(), annotation=(), **sections):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "a.png", "width": 80, "height": 40, **dict(image)}],
            "annotations": [{"image_id": 7, "category_id": 1, "bbox": [20, 5, 40, 10], **dict(annotation)}],
            "categories": [{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}],
            **sections,
        }
    )


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("set/d.yaml", {"set/d.yaml": f"val: images/val\ntest:\ndownload: exit 1\n{NAMES}"}),
        ("set/d.yaml", {"set/d.yaml": "path: .\nval: [images/val, ./images/val]\nnames: {1: dog, 0: cat}"}),
        ("cfg/d.yaml", {"cfg/d.yaml": f"path: @/set\ntrain: images/train\nval: images\\val\n{NAMES}"}),
        ("cfg/d.yaml", {"cfg/d.yaml": f"path: ../set\nval: images/val\n{NAMES}"}),
        ("a/b/d.yaml", {"a/b/d.yaml": f"path: set\nval: images/val\n{NAMES}"}),
        ("set/d.yaml", {"set/d.yaml": f"path: /content/moved\nval: images/val\n{NAMES}"}),
        ("set/d.yaml", {"set/d.yaml": f"val: val.txt\n{NAMES}", "set/val.txt": "./images/val/a.png\r\n\r\n"}),
        ("set/val.txt", {"set/val.txt": "@/set/images/val/a.png", "set/obj.names": "cat\ndog\n"}),
        ("set", {"set/d.yaml": f"val: images/val\n{NAMES}", "set/hyp.yaml": "lr: 1"}),
        ("set", {"set/labels/val/classes.txt": "cat\ndog\n", "set/images/val/._a.png": b"x"}),
        ("set/images/val", {"set/d.yaml": NAMES}),
    ],
)
def test_ultralytics_layouts(path, files):
    data = boxes(PAIR | TRAIN | files, path)
    assert [(picture.name, truth.tolist()) for picture, truth, _ in data.examples] == [("a.png", [BOX])]
    assert (data.classes.names, data.warnings) == ({0: "cat", 1: "dog"}, [])


@pytest.mark.parametrize(
    ("path", "files"),
    [
        *((path, ROBOFLOW) for path in ("set", "set/data.yaml", "set/valid", "set/valid/images")),
        ("set", {"set/a.png": None, "set/a.txt": LINE, "set/classes.txt": "cat\ndog"}),
        ("set", {"set/valid/a.png": None, "set/train/t.png": None, "set/valid/_annotations.coco.json": coco()}),
        ("set", {"set/val2017/a.png": None, "set/annotations/instances_val2017.json": coco()}),
        ("ann/instances_val.json", {"images/val/a.png": None, "ann/instances_val.json": coco()}),
        ("r.json", {"images/a.png": None, "r.json": coco({"file_name": "C:\\up\\a.png", "id": "7", "width": None})}),
        ("val_gt.json", {"val/a.png": None, "val_gt.json": coco({"id": 7.0}, {"category_id": 1.0})}),
        ("r.json", {"a.png": None, "r.json": coco({"width": 160, "height": 80}, {"bbox": [40, 10, 80, 20]})}),
    ],
)
def test_the_layouts_of_other_tools(path, files):
    data = boxes(files, path)
    assert [(picture.name, truth.tolist()) for picture, truth, _ in data.examples] == [("a.png", [BOX])]
    assert (data.classes.names, data.warnings) == ({0: "cat", 1: "dog"}, [])


@pytest.mark.parametrize(
    ("text", "yaml"),
    [
        (LINE.encode("utf-16"), ""),
        ("\ufeff\r\n1.0\t.5 2.5e-1  0.5 0.25 \r\n\r\n", ""),
        (LINE * 2, ""),
        ("1 0.25 0.2 0.5 0.125 0.75 0.3 0.4 0.375", ""),
        ("1 0.5 0.25 0.5 0.25 0.9 0.9 0.1 0.1", "kpt_shape: [2, 2]"),
    ],
)
def test_spellings_of_one_label(text, yaml):
    data = boxes(PAIR | {"set/labels/val/a.txt": text, "set/d.yaml": f"val: images/val\n{NAMES}{yaml}"}, "set")
    assert data.examples[0].truth.tolist() == [BOX]


@pytest.mark.parametrize(
    "line",
    ["1 .5 .5 .1", "1 .5 .5 .1 .1 .9", "dog .5 .5 .1 .1", "1 0,5 0,5 0,1 0,1", "1 40 20 8 8", "1 .5 .5 nan .1", "2 .5 .5 .1 .1", "-1 .5 .5 .1 .1", "0.5 .5 .5 .1 .1", "1 .5 .5 -.005 .1"],
)  # fmt: skip
def test_a_malformed_label_is_named_with_its_line(line):
    with pytest.raises(UsageError, match=r"a\.txt, line 2"):
        boxes(PAIR | {"set/labels/val/a.txt": LINE + line, "set/d.yaml": NAMES}, "set")


def test_missing_and_stray_label_files_are_named_and_an_empty_one_is_a_background():
    more = {"set/images/val/b.png": None, "set/images/val/c.png": None, "set/labels/val/c.txt": ""}
    data = boxes(PAIR | more | {"set/labels/val/z.txt": LINE}, "set")
    assert [len(truth) for _, truth, _ in data.examples] == [1, 0, 0]
    assert [path.name for path in data.missing_labels] == ["b.txt"]
    assert ["b.txt" in data.warnings[0], "z.txt" in data.warnings[1]] == [True, True]


@pytest.mark.parametrize(
    ("path", "files", "named"),
    [
        ("set", {"set/images/a.png": None, "set/labels/b.txt": LINE}, "a.txt"),
        ("d.yaml", {"d.yaml": "val: p", "p/a.png": None}, "a.txt"),
        ("d.yaml", {"d.yaml": "val: gone"}, "gone"),
        ("d.yaml", {"d.yaml": "val: l.txt", "l.txt": "gone.png"}, "gone.png"),
        ("d.yaml", PAIR | {"d.yaml": f"val: set/images/val\nnc: 3\n{NAMES}"}, "`nc`"),
        ("d.yaml", {"d.yaml": "train: a\ntest: b"}, "--split"),
        ("c/d.yaml", PAIR | {"c/d.yaml": "path: set\nval: images/val", "c/set/images/val/b.png": None}, "absolute"),
        ("r.json", {"r.json": "[]"}, "images"),
        ("r.json", {"r.json": coco()}, "--images"),
        ("r.json", {"a.png": None, "r.json": coco({"width": 50})}, "50x40"),
        ("r.json", {"a.png": None, "r.json": coco(annotation={"bbox": [0.1, 0.1, 0.5, 0.5]})}, "fractions"),
        *(
            ("r.json", {"a.png": None, "r.json": coco(annotation=fault)}, r"annotations\[0\]")
            for fault in ({"bbox": [1, 2, 3]}, {"bbox": [1, 2, -3, 4]}, {"image_id": 8}, {"category_id": 5})
        ),
        ("r.json", {"r.json": coco(categories=[{"id": 1, "name": "a"}] * 2)}, r"categories\[1\]"),
    ],
)
def test_what_is_missing_or_ambiguous_is_refused(path, files, named):
    with pytest.raises(UsageError, match=named):
        boxes(files, path)


def test_another_split_crowds_and_no_labels():
    assert boxes(PAIR | TRAIN, "set", split="train").examples[0].picture.name == "t.png"
    data = boxes({"far/a.png": None, "r.json": coco(annotation={"iscrowd": 1})}, "r.json", images=Path("far"))
    assert data.examples[0].truth[0, 4] == CROWD
    assert boxes({}, "far").classes is None


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("drawn_upright", [False, True])
def test_coco_boxes_follow_exif_where_the_sizes_tell_how(orientation, drawn_upright):
    stored, exif = np.zeros((40, 80, 3), np.uint8), Image.Exif()
    stored[5:15, 10:30], exif[0x0112] = 255, orientation
    Image.fromarray(stored).save("a.png", exif=exif)
    upright = read_picture(Path("a.png"))

    def white(picture):
        ys, xs = np.nonzero(picture[..., 0])
        return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])

    seen = upright if drawn_upright else stored
    left, top, right, bottom = white(seen).tolist()
    size = {"width": seen.shape[1], "height": seen.shape[0]}
    data = boxes({"r.json": coco(size, {"bbox": [left, top, right - left, bottom - top]})}, "r.json")
    is_unclear = orientation in (2, 3, 4)
    assert bool(data.warnings) == is_unclear
    if drawn_upright or not is_unclear:
        assert data.examples[0].truth[0, :4] * (upright.shape[1::-1] * 2) == pytest.approx(white(upright))


@pytest.mark.parametrize(
    ("pictures", "labels"),
    [
        (["10/a", "2/b", "007/c"], {"a": 10, "b": 2, "c": 7}),
        (["train/a", "bus/b", ".cache/c", "Van/deep/d"], {"d": 0, "b": 1, "a": 2}),
        (["train/cat/a", "valid/dog/b", "valid/cat/c"], {"c": 0, "b": 1}),
    ],
)
def test_class_folders(pictures, labels):
    write({f"set/{name}.png": None for name in pictures})
    data = read_class_folders(DataOptions(path=Path("set")))
    assert {picture.stem: truth.item() for picture, truth, _ in data.examples} == labels
