"""Streams a model to disk. Nothing is visible at the destination until it is complete."""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto, TensorProto

from onnxfit.errors import ModelFileError
from onnxfit.files import wire
from onnxfit.files.protos import tensors_in
from onnxfit.graph.vault import Span, Vault

PROTOBUF_LIMIT = 2**31 - 1
_ALIGNMENT = 4096  # Lets a runtime map the side file.


@dataclass(frozen=True)
class Written:
    path: Path
    side_file: Path | None
    nbytes: int
    sha256: str


def write_model(skeleton: ModelProto, vault: Vault, path: Path) -> Written:
    """One file if the model fits in one, and otherwise a side file too. `path` is in a staging folder."""
    try:
        pieces, side_file = _pieces(skeleton, vault), None
        if wire.length_of(pieces) > PROTOBUF_LIMIT:
            skeleton, side_file = _move_weights_out(skeleton, vault, path)
            pieces = [skeleton.SerializeToString(deterministic=True)]
        digest = _stream(pieces, vault, path)
    except OSError as error:
        raise ModelFileError(f"cannot write {path.name}: {error.strerror}") from error
    return Written(path, side_file, sum(file.stat().st_size for file in (path, side_file) if file), digest)


def whole_proto(skeleton: ModelProto, vault: Vault) -> ModelProto:
    """The model with all its weights in memory."""
    proto = _copy(skeleton)
    for tensor in tensors_in(proto):
        if span := vault.span(tensor.raw_data):
            tensor.raw_data = vault.read(span)
    return proto


def weightless_proto(skeleton: ModelProto, vault: Vault) -> ModelProto:
    """The model in a form that ONNX's checker takes without reading the large tensors."""
    proto = _copy(skeleton)
    for tensor in tensors_in(proto):
        if vault.span(tensor.raw_data):
            _mark_external(tensor, location="#in-memory")
    return proto


@contextmanager
def staging_folder(destination: Path | None) -> Iterator[Path]:
    """A folder from which a rename to `destination` is atomic. It is removed afterwards."""
    if destination and destination.is_dir():
        raise ModelFileError(f"cannot write {destination}: it is a folder")
    try:
        if destination:
            destination.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=".onnxfit-", dir=destination.parent if destination else None)
    except OSError as error:
        raise ModelFileError(f"cannot write {destination or 'a temporary file'}: {error.strerror}") from error
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Written, destination: Path) -> Written:
    """The side file goes first, under a name made from its content, so the old model stays whole until the end."""
    if destination.exists() and not destination.is_file():
        raise ModelFileError(f"cannot write {destination}: it is not a regular file")
    side_file = destination.parent / staged.side_file.name if staged.side_file else None
    try:
        for source, target in ((staged.side_file, side_file), (staged.path, destination)):
            if source and target:
                with source.open("r+b") as file:
                    os.fsync(file.fileno())
                source.replace(target)
    except OSError as error:
        raise ModelFileError(f"cannot write {destination}: {error.strerror}") from error
    return Written(destination, side_file, staged.nbytes, staged.sha256)


def write_atomically(path: Path, data: bytes) -> None:
    with staging_folder(path) as folder:
        try:
            (folder / path.name).write_bytes(data)
        except OSError as error:
            raise ModelFileError(f"cannot write {path}: {error.strerror}") from error
        publish(Written(folder / path.name, None, len(data), ""), path)


def _pieces(skeleton: ModelProto, vault: Vault) -> list[wire.Piece]:
    data = skeleton.SerializeToString(deterministic=True)
    return wire.splice(
        io.BytesIO(data),
        wanted=lambda offset, length: data.find(vault.prefix, offset, offset + length) >= 0,
        swap=lambda offset, length: vault.span(data[offset : offset + length]) or data[offset : offset + length],
    )


def _stream(pieces: Iterable[wire.Piece], vault: Vault, path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file, ThreadPoolExecutor(1) as hasher:
        for piece in pieces:
            for chunk in vault.chunks(piece) if isinstance(piece, Span) else (piece,):
                hashed = hasher.submit(digest.update, chunk)
                file.write(chunk)
                hashed.result()
    return digest.hexdigest()


def _move_weights_out(skeleton: ModelProto, vault: Vault, path: Path) -> tuple[ModelProto, Path]:
    proto = _copy(skeleton)
    pieces: list[wire.Piece] = []
    placed, end = [], 0
    for tensor in tensors_in(proto):
        if span := vault.span(tensor.raw_data):
            padding = -end % _ALIGNMENT
            pieces += [bytes(padding), span]
            placed.append((tensor, end + padding, span.length))
            end += padding + span.length
    unnamed = path.with_name(f"{path.name}.data")
    side_file = unnamed.replace(path.with_name(f"{path.name}.{_stream(pieces, vault, unnamed)[:12]}.data"))
    for tensor, offset, length in placed:
        _mark_external(tensor, location=side_file.name, offset=str(offset), length=str(length))
    return proto, side_file


def _mark_external(tensor: TensorProto, **entries: str) -> None:
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)


def _copy(proto: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(proto)
    return copy
