"""Finds the data of tensors that a model keeps in other files."""

import os
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from onnxfit.errors import ModelFileError
from onnxfit.graph.weight_store import Span


def locate(tensor: TensorProto, model_path: Path) -> Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = _resolve(location, model_path)
    size = path.stat().st_size
    try:
        offset = int(entries.get("offset") or 0)
        length = int(entries.get("length") or max(size - offset, 0))
    except ValueError:
        offset = length = -1
    if offset < 0 or length < 0:
        raise ModelFileError(
            f"tensor '{tensor.name}' has an unreadable offset or length in the external data file {location}"
        )
    if offset + length > size:
        raise ModelFileError(
            f"the external data file {location} is too short: it has {size:,} bytes and tensor '{tensor.name}' "
            f"ends at {offset + length:,}; copy it again"
        )
    return Span(path, offset, length)


def _resolve(location: str, model_path: Path) -> Path:
    """The real file. A model must not be able to copy other files of this machine into the output."""
    escape = ModelFileError(f"the external data file path '{location}' leaves the model's folder, so it is not read")
    relative = Path(os.path.normpath(location.replace("\\", "/")))
    if "\0" in location or PureWindowsPath(location).anchor or relative.parts[:1] == ("..",):
        raise escape
    # Hugging Face's cache links both the model and its external data file into one other folder.
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    found = next((folder / relative for folder in folders if (folder / relative).is_file()), None)
    if found is None:
        raise ModelFileError(
            f"the external data file {location}, which holds the weights of {model_path.name}, is missing; "
            f"copy it into {model_path.parent.resolve()}"
        )
    if not any(found.resolve().is_relative_to(folder) for folder in folders):
        raise escape
    return found.resolve()
