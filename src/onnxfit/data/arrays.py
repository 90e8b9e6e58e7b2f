"""Arrays in files: .npz, .npy, and the JSON that Polygraphy saves. Nothing is ever unpickled."""

import base64
import io
import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.files.atomic import write_atomically
from onnxfit.graph.dtypes import Array
from onnxfit.limits import MOST_ARRAY_BYTES

Arrays: TypeAlias = dict[str, Array]


def read_arrays(path: Path) -> list[Arrays]:
    """The sets of arrays in a file. The one array of an .npy file has an empty name."""
    try:
        if path.suffix.lower() == ".json":
            return _from_polygraphy(json.loads(path.read_bytes()))
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                return [_read_all(path, {"": file})]
        with zipfile.ZipFile(path) as archive:
            return [_read_all(path, {name.removesuffix(".npy"): archive.open(name) for name in archive.namelist()})]
    except FileNotFoundError as error:
        raise UsageError(f"{path} does not exist") from error
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from error
    except (
        OSError,
        ValueError,
        EOFError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        formats = "an .npz or .npy file of plain arrays, nor JSON that Polygraphy saved"
        raise UsageError(f"{path} is not {formats} (pickles are never loaded)") from error


def _read_all(origin: object, streams: dict[str, IO[bytes]]) -> Arrays:
    """A header can promise any size, and a small archive can hold it."""
    total = 0
    for stream in streams.values():
        is_old = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0)(
            stream
        )
        total += abs(math.prod(shape)) * dtype.itemsize
        stream.seek(0)
    if total > MOST_ARRAY_BYTES:
        raise UsageError(f"{origin} holds more than {MOST_ARRAY_BYTES >> 30} GiB of arrays, which is onnxfit's limit")
    return {name: np.lib.format.read_array(stream, allow_pickle=False) for name, stream in streams.items()}


def write_arrays(path: Path, arrays: Arrays) -> None:
    """An .npz file. `np.savez` would trip over a tensor that is named like one of its parameters."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(
                    entry, array.astype(str) if array.dtype == object else array, allow_pickle=False
                )
    write_atomically(path, buffer.getvalue())


def _from_polygraphy(document: Any) -> list[Arrays]:
    """`--save-inputs` is a list of feeds. `--save-outputs` holds iterations by runner, of which the first is read."""
    iterations = document if isinstance(document, list) else [run["outputs"] for run in document["lst"][0][1]]
    if not iterations:
        raise ValueError("no arrays")
    return [{name: _array(entry) for name, entry in arrays.items()} for arrays in iterations]


def _array(entry: Any) -> Array:
    while "array" not in entry:
        entry = entry["values"]
    return _read_all("the JSON", {"": io.BytesIO(base64.b64decode(entry["array"], validate=True))})[""]
