"""For each consumer: the wrapped model, the files beside it, and the check that the wrapping is right."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from onnxfit.api.box_checks import BoxReport, check_decoding, check_on_pictures, pipeline
from onnxfit.api.vision import Detector, ImageModel, Reading, open_runner
from onnxfit.consumers import classifiers, deepstream, detectnet, jetson_files, tensorrt
from onnxfit.consumers.wrapping import Suppression
from onnxfit.detectors import frames
from onnxfit.detectors.descriptions import class_names
from onnxfit.detectors.drawing import name_of
from onnxfit.detectors.layout import IMAGENET
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.targets.releases import Target
from onnxfit.text import counted
from onnxfit.verify.compare import HALF_TOLERANCE, Verdict, compare
from onnxfit.verify.images import read_picture

_UNCONFIRMED = (
    "that is read from jetson-inference's source and unconfirmed on a board; --batch-axis and --no-batch-axis switch it"
)


@dataclass(frozen=True)
class Brief:
    model: ImageModel
    target: Target
    reading: Reading
    rules: Suppression  # Its `iou` is the user's, or None.
    camera: tuple[int, int] | None  # Height and width.
    batch_axis: bool | None
    nms: str | None
    pictures: list[Path]
    least_share: float


@dataclass
class Adaptation:
    wrapped: Source
    check: Callable[[Source], BoxReport]  # Takes the fitted model.
    recognised: str
    files: dict[str, bytes] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    equivalent: Source | None = None  # Without the plugin, so that it runs here.


def _detector(brief: Brief) -> tuple[Detector, list[str], Suppression, list[str]]:
    detector = Detector(brief.model, brief.reading)
    layout, notes = detector.layout, list(detector.layout.warnings)
    if detector.names is None:
        if layout.classes is None:
            raise UsageError("the model does not say how many classes it has; give --labels")
        notes.append("the model holds no class names, so they are numbered; give --labels")
    notes.append(f"the model is taken to want {layout.pixels}; --mean, --std and --bgr change that")
    names = detector.names or [name_of(index, None) for index in range(layout.classes or 0)]
    return detector, names, replace(brief.rules, iou=layout.iou if brief.rules.iou is None else brief.rules.iou), notes


def _checked_boxes(
    brief: Brief, original: Detector, rules: Suppression, where: frames.Placement | None, fitted: Source, *, half: bool
) -> BoxReport:
    result = Detector(ImageModel(fitted, original.layout.size), Reading())
    decoding = check_decoding(original, result, where)
    if decoding.status == "mismatch" or not brief.pictures:
        return decoding
    cluster = partial(detectnet.clustered, across_classes=detectnet.merges_classes(brief.target)) if where else None
    consumer = replace(rules, iou=result.layout.iou)
    sides = {
        "original": pipeline(original, rules, where, afterwards=cluster),
        "result": pipeline(result, consumer, afterwards=cluster),
    }
    if half:
        sides["half"] = pipeline(result, consumer, half=True, afterwards=cluster)
    if where:
        sides["at home"] = pipeline(original, rules)
    return check_on_pictures(brief.pictures, sides, rules, brief.least_share, result.names)


def _plain_labels(names: list[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()


def _batch_axis(brief: Brief) -> tuple[bool, list[str]]:
    keeps = not detectnet.drops_batch_axis(brief.target) if brief.batch_axis is None else brief.batch_axis
    if keeps and not detectnet.drops_batch_axis(brief.target):
        return True, []
    return keeps, [
        f"the outputs have {'a' if keeps else 'no'} batch axis; on TensorRT 10 they should have none: {_UNCONFIRMED}"
    ]


def for_detectnet(brief: Brief) -> Adaptation:
    if brief.target.implicit_batch:
        raise UsageError("detectNet reads ONNX detectors only from JetPack 4.4 on")
    detector, names, rules, notes = _detector(brief)
    layout, (batch_axis, about_batch) = detector.layout, _batch_axis(brief)
    where = frames.place(brief.camera or layout.size, layout.size, layout.pixels.fit)
    if brief.camera is None and layout.pixels.fit != "stretch":
        notes.append(
            "detectNet stretches each frame to the input, which costs detections; --camera 1280x720 avoids that"
        )
    notes += [*about_batch, "after replacing model.onnx on the board, delete its cached .engine file"]
    return Adaptation(
        detectnet.wrap(brief.model.for_wrapping(), layout, names, where, rules, batch_axis),
        partial(_checked_boxes, brief, detector, rules, where, half=True),
        str(layout),
        {"labels.txt": jetson_files.labels_file(["BACKGROUND", *names])},
        jetson_files.launch_commands("detectnet", [f"--threshold={rules.confidence:g}"]),
        notes,
    )


def for_deepstream(brief: Brief) -> Adaptation:
    detector, names, rules, notes = _detector(brief)
    if rules.agnostic:
        raise UsageError("DeepStream suppresses boxes class by class, so --agnostic-nms does not apply")
    notes.append("build DeepStream-Yolo's parser, and put libnvdsinfer_custom_impl_Yolo.so beside the config")
    return Adaptation(
        deepstream.wrap(brief.model.for_wrapping(), detector.layout, names, rules),
        partial(_checked_boxes, brief, detector, rules, None, half=True),
        str(detector.layout),
        {
            "labels.txt": _plain_labels([name.replace(";", ",") for name in names]),  # nvinfer splits at semicolons.
            "config_infer.txt": deepstream.config(detector.layout, len(names), rules),
        },
        ["nvinfer config-file-path=config_infer.txt"],
        notes,
    )


def for_tensorrt(brief: Brief) -> Adaptation:
    detector, names, rules, notes = _detector(brief)
    method, plain = tensorrt.choose_method(brief.nms, brief.target), brief.model.for_wrapping()
    check = partial(_checked_boxes, brief, detector, rules, None, half=False)
    equivalent = None
    if method in tensorrt.PLUGINS:
        equivalent = tensorrt.wrap(plain, detector.layout, names, rules, "onnx")
        notes.append(
            f"{tensorrt.PLUGINS[method]} cannot run here: its inputs were verified, and the detections "
            "through ONNX's NonMaxSuppression"
        )
    return Adaptation(
        tensorrt.wrap(plain, detector.layout, names, rules, method),
        lambda fitted: check(equivalent or fitted),
        f"{detector.layout}; suppression: {method}",
        {"labels.txt": _plain_labels(names)},
        ["trtexec --onnx=model.onnx --saveEngine=model.engine"] * brief.target.is_tensorrt,
        notes,
        equivalent,
    )


def for_classifier(program: str, brief: Brief) -> Adaptation:
    model, (batch_axis, notes) = brief.model, _batch_axis(brief)
    name, scores = classifiers.scores_output(model.graph, program)
    pixels, classes = brief.reading.pixels(IMAGENET, model.graph), scores.size(1)
    names = class_names(brief.reading.labels, model.metadata, classes)
    notes.append(f"the model is taken to want {pixels}; --mean, --std and --bgr change that")
    notes += ["the model holds no class names, so they are numbered; give --labels"] * (names is None)
    files = {"labels.txt": jetson_files.labels_file(names or [name_of(index, None) for index in range(classes)])}
    flags = []
    if program == "segnet":  # Its default names differ between builds.
        files["colors.txt"], flags = (
            jetson_files.colours_file(classes),
            ["--colors=colors.txt", "--input_blob=input_0", "--output_blob=output_0"],
        )

    def check(fitted: Source) -> BoxReport:
        original, adapted, where = open_runner(model.source), open_runner(fitted), frames.Placement(0, 0, *model.size)
        noise = frames.resized(np.random.default_rng(0).integers(0, 256, (12, 12, 3)), *model.size, nearest=False)
        feed, result = classifiers.BINDINGS[program]
        for picture in map(read_picture, brief.pictures) if brief.pictures else [noise]:
            right = model.run(original, frames.as_input(picture, model.size, pixels, where, True))[name].astype(
                np.float32
            )
            got = adapted.run({feed: frames.as_input(picture, model.size, IMAGENET, where, True)})[result]
            if not np.isfinite(right).any():
                return BoxReport("inconclusive", "the original's scores are all NaN or infinite, so nothing was proved")
            if program == "imagenet" and not classifiers.is_probability(scores):
                right = np.exp(right - right.max()) / np.exp(right - right.max()).sum()
            if (
                difference := compare(result, right, got.reshape(right.shape), HALF_TOLERANCE, [])
            ).verdict is not Verdict.EQUAL:
                return BoxReport("mismatch", f"through {program}'s pre-processing, '{result}' {difference.detail}")
        basis = counted(len(brief.pictures), "picture") if brief.pictures else "one generated picture"
        return BoxReport(
            reason=f"the scores agree with the original's through {program}'s pre-processing, on {basis}",
            pictures=len(brief.pictures),
        )

    wrapped = classifiers.wrap(model.for_wrapping(), program, model.size, pixels, batch_axis)
    kind = "a classifier" if program == "imagenet" else "a segmenter"
    return Adaptation(
        wrapped, check, f"{kind}, {classes} classes", files, jetson_files.launch_commands(program, flags), notes
    )


def repository_name(source: Source) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", source.path.stem if source.path else "").strip("_") or "model"
