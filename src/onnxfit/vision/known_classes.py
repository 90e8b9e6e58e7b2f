"""The classes of COCO and ImageNet, in the order in which public models give them."""

from pathlib import Path

# By category id, from 1. The dashes are ids that COCO's boxes do not use.
_COCO = (
    "person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, -, stop sign, "
    "parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, -, backpack, umbrella, "
    "-, -, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, "
    "skateboard, surfboard, tennis racket, bottle, -, wine glass, cup, fork, knife, spoon, bowl, banana, apple, "
    "sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, -, "
    "dining table, -, -, toilet, -, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, "
    "refrigerator, -, book, clock, vase, scissors, teddy bear, hair drier, toothbrush"
)
# PASCAL VOC's words, which Darknet's list of COCO's classes kept.
SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def usual_names(classes: int | None) -> tuple[str, list[str]] | None:
    """The data set on which public models with this many classes were trained, and its name for each of them."""
    if classes in (80, 90, 91):
        by_id = ["-", *_COCO.split(", ")]
        return "COCO", [name for name in by_id if name != "-"] if classes == 80 else by_id[-classes:]
    if classes in (1000, 1001):  # TensorFlow's have a background first.
        ids = Path(__file__).with_name("imagenet_ids.txt").read_text(encoding="ascii").split()
        return "ImageNet", ["-", *ids][-classes:]
    return None
