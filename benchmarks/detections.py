"""A detector that was adapted for detectNet, against the original under ordinary NMS."""

import sys
import tempfile
from itertools import product
from pathlib import Path

import onnx
from measure import markdown
from PIL import Image
from samples import photo_files
from settings import ROOT, Report, Settings

import onnxfit

HEADER = ["Model", "Pictures", "Matched, missed, extra", "The same in emulated half", "TensorRT-RTX"]
MOSAIC_SIDE = 640


def write_pictures(folder: Path, grids: list[int]) -> None:
    """The photos, and for each grid a mosaic of that many photos to a side."""
    folder.mkdir()
    photos = [Image.open(path).convert("RGB") for path in photo_files()]
    for index, photo in enumerate(photos):
        photo.save(folder / f"photo{index}.png")
    for grid in grids:
        mosaic, side = Image.new("RGB", (MOSAIC_SIDE, MOSAIC_SIDE)), MOSAIC_SIDE // grid
        for row, column in product(range(grid), repeat=2):
            mosaic.paste(photos[(2 * row + column) % len(photos)].resize((side, side)), (column * side, row * side))
        mosaic.save(folder / f"mosaic{grid}.png")


def tiny_detector(folder: Path) -> Path:
    sys.path.insert(0, str(ROOT / "tests"))
    from tiny_detectors import build

    onnx.save(build("yolov8"), folder / "tiny.onnx")
    return folder / "tiny.onnx"


def run(settings: Settings) -> Report:
    rows, faults = [], []
    with tempfile.TemporaryDirectory(dir=settings.output) as scratch:
        folder = Path(scratch)
        write_pictures(folder / "pictures", [2] if settings.tiny else [2, 3, 4, 5])
        for model in [tiny_detector(folder)] if settings.tiny else settings.models:
            if not onnxfit.inspect(model).detector:
                continue
            out = folder / f"for-{model.stem}"
            result = onnxfit.adapt(model, "detectnet", "jetpack-4.6.1", out, inputs=folder / "pictures")
            check = result.to_dict()["check"]
            if not result.ok:
                faults.append(f"{model.stem} is not adapted")
                rows.append([model.stem, "", "FAILED", "", ""])
                continue
            tallies = [
                ", ".join(str(check[side][key]) for key in ("matched", "missed", "extra"))
                for side in ("conversion", "half")
            ]
            built = onnxfit.check(out / "model.onnx", "trt-rtx", confirm=True).targets[0].confirmation.built
            rows.append([model.stem, check["pictures"], *tallies, "builds" if built else "does not build"])
    return Report({"detections": markdown(HEADER, rows)}, faults=faults)
