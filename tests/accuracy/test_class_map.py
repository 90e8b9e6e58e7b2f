from pathlib import Path

import pytest

from onnxfit import UsageError
from onnxfit.data.datasets.dataset import Classes, Numbering
from onnxfit.vision.class_map import match_classes
from onnxfit.vision.known_classes import usual_names

COCO = usual_names(80)[1]
COCO_BY_ID = {number: name for number, name in enumerate(usual_names(91)[1]) if name != "-"}


def classes(numbering, names, used=None):
    names = dict(enumerate(names.split())) if isinstance(names, str) else names
    used = dict.fromkeys(names if used is None else used, Path("file"))
    return Classes(numbering=numbering, names=names, used=used, count=len(names) or None)


def yolo(names, used=None):
    return classes(Numbering.INDEX, names, used)


def coco(names, used=None):
    return classes(Numbering.ID, names, used)


def folders(names):
    return classes(Numbering.SORTED, names)


def numbered(*names):
    names = {int(name): name for name in names}
    return Classes(numbering=Numbering.INDEX, names=names, used=dict.fromkeys(names, Path("folder")))


@pytest.mark.parametrize(
    ("data", "model", "right"),
    [
        (yolo({}, [0, 2]), 3, [0, 2]),
        (yolo("a b"), 2, [0, 1]),
        (yolo("a b"), None, [0, 1]),
        (yolo("a b"), ["class0", "class 1"], [0, 1]),
        (yolo("a"), ["item"], [0]),
        (yolo("0 1"), ["a", "b"], [0, 1]),
        (yolo("Hot_Dog cat"), ["x", "cat", "hot dog"], [2, 1]),
        (yolo("a b unused", [0, 1]), ["b", "a"], [1, 0]),
        (yolo("a b auto"), ["a", "b", "car"], [0, 1, 2]),
        (yolo("a a b"), ["a", "a", "b"], [0, 1, 2]),
        (yolo("aeroplane person"), 80, [4, 0]),
        (yolo(dict(enumerate(COCO)), [0, 11, 79]), 91, [1, 13, 90]),
        (coco(COCO_BY_ID, [1, 13, 90]), 80, [0, 11, 79]),
        (coco(COCO_BY_ID, [1, 13, 90]), 90, [0, 12, 89]),
        (coco(COCO_BY_ID, [1, 13, 90]), 91, [1, 13, 90]),
        (coco(COCO_BY_ID, [1, 13, 90]), COCO, [0, 11, 79]),
        (coco({3: "car", 18: "dog"}), 80, [2, 16]),
        (coco({1: "a", 5: "b"}), 2, [0, 1]),
        (coco({0: "things", 1: "a", 2: "b"}, [1, 2]), 2, [0, 1]),
        (numbered("2", "10"), 1000, [2, 10]),
        (numbered("0", "1"), ["tench", "goldfish"], [0, 1]),
        (numbered("1", "2", "10"), ["1", "10", "2"], [0, 2, 1]),
        (numbered("02", "10"), ["1", "10", "2"], [2, 1]),
        (folders("cafe\u0301"), ["tea", "caf\u00e9"], [1]),
        (folders("cat dog"), 2, [0, 1]),
        (folders("n01440764 n15075141"), 1000, [0, 999]),
        (folders("n01440764 n15075141"), 1001, [1, 1000]),
        (folders("n01440764 n15075141"), [f"word{n}" for n in range(1000)], [0, 999]),
        (folders("n01440764 goldfish"), ["n01443537 goldfish, Carassius", "n01440764 tench"], [1, 0]),
    ],
)
def test_a_clear_match(data, model, right):
    count, names = (None, model) if isinstance(model, list) else (model, None)
    found = match_classes(data, count, names)
    assert found.to_model == dict(zip(data.used, right))
    assert bool(found.warning) == ("auto" in data.names.values())


@pytest.mark.parametrize(
    ("data", "model"),
    [
        (yolo({}, [0, 3]), 3),
        (yolo({}, [0, 11]), 91),
        (yolo("a b"), 3),
        (yolo("0 1"), ["a", "b", "c"]),
        (yolo("helmet vest"), ["cat", "dog"]),
        (yolo("a b c d e x"), ["a", "b", "c", "d", "y", "e"]),
        (yolo("person forklift"), COCO),
        (yolo(dict(enumerate(sorted(COCO)))), 80),
        (coco({1: "a", 2: "b"}), 3),
        (numbered("1", "2"), 2),
        (numbered("0", "1"), ["1", "10", "2"]),
        (folders("crane"), ["crane", "bird", "crane"]),
        (folders({n: f"word{n}" for n in range(1000)}), 1000),
    ],
)
def test_no_match_or_more_than_one_is_refused(data, model):
    count, names = (None, model) if isinstance(model, list) else (model, None)
    with pytest.raises(UsageError):
        match_classes(data, count, names)
