"""Says what a file is, when it is not an ONNX model."""

import zipfile
from pathlib import Path

HEAD_BYTES = 1 << 16
_ENGINE_MARKS = (b"ptrt", b"ftrt", b"vtrt")
_EXPORT = "export it to ONNX first with `onnxfit export`"


def other_format(path: Path, head: bytes) -> str | None:
    """What the first bytes show the file to be, with what to do about it."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "is empty; the download or the export that made it failed"
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model; run `git lfs pull` in its repository"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--", b"<meta")):
        return "is a saved web page (HTML), not the model; download the raw file"
    if head[4:8] == b"TFL3":
        return "is a TFLite model; convert it to ONNX first (tf2onnx)"
    if head[4:8] == b"ORTM":
        return "is in ONNX Runtime's own .ort format; use the .onnx file that it was made from"
    if _is_engine(head):
        return "is a TensorRT engine, which cannot be turned back; use the .onnx file that it was built from"
    if head.startswith(b"PK\x03\x04"):
        return _archive(path)
    if head[:1] == b"\x80" and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        return f"is a Python pickle, probably a PyTorch checkpoint; {_EXPORT}"
    if is_safetensors(head):
        return "is a safetensors file, which holds weights and no graph; give it to `onnxfit export` as --weights"
    if head.startswith(b"\x89HDF"):
        return "is an HDF5 file, probably a Keras model; convert it to ONNX first (tf2onnx)"
    if head.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        return "is a picture, not a model; pictures go to --inputs, or to `onnxfit detect` as --source"
    if head.startswith(b"\x1f\x8b"):
        return "is a gzip archive; unpack it first"
    return None


def is_safetensors(head: bytes) -> bool:
    return head[8:10] == b'{"' and head[4:8] == bytes(4)


def is_engine(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _is_engine(file.read(HEAD_BYTES))
    except OSError:
        return False


def engine_start(head: bytes) -> int:
    """Ultralytics puts a length and a JSON record in front of the engine."""
    return 4 + int.from_bytes(head[:4], "little") if head[4:5] == b"{" and head[:4] not in _ENGINE_MARKS else 0


def _is_engine(head: bytes) -> bool:
    start = engine_start(head)
    return head[start : start + 4] in _ENGINE_MARKS


def _archive(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return "is a damaged zip archive, perhaps a PyTorch checkpoint; it is not an ONNX model"
    if any(name.endswith((".pkl", "archive_format")) for name in names):
        return f"is a PyTorch checkpoint; {_EXPORT}"
    if names and all(name.endswith(".npy") for name in names):
        return "holds NumPy arrays and no graph; such a file goes to --inputs, or to `onnxfit export` as --weights"
    return "is a zip archive, not an ONNX model; unpack it first"
