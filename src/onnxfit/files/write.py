"""Streams a model to disk."""

import hashlib
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto, TensorProto

from onnxfit.files import wire
from onnxfit.files.atomic import publish_file, staging_folder, writing
from onnxfit.files.guard import Role, reserve
from onnxfit.files.protos import tensors_in
from onnxfit.graph import dtypes
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.weight_store import LARGE_BYTES, Span, WeightStore

PROTOBUF_LIMIT = 2**31 - 1
_ALIGNMENT = 4096  # Lets a runtime map the external data file.
_CACHED_BYTES = 1 << 26


@dataclass(frozen=True)
class Written:
    path: Path
    data_file: Path | None
    nbytes: int
    sha256: str | None


def write_model(
    skeleton: ModelProto, store: WeightStore, path: Path, weights_apart: bool = False, *, checksum: bool = True
) -> Written:
    """One file if the model fits in one, and otherwise an external data file too. `path` is in a staging folder."""
    with writing(path.name):
        pieces, data_file = _pieces(skeleton, store), None
        if weights_apart:
            pieces = _pieces(skeleton := _with_raw_weights(skeleton, store), store)
        if wire.length_of(pieces) > PROTOBUF_LIMIT or (weights_apart and any(isinstance(p, Span) for p in pieces)):
            skeleton, data_file = _move_weights_out(skeleton, store, path)
            pieces = [skeleton.SerializeToString(deterministic=True)]
        digest = (_stream if checksum else _stream_unhashed)(pieces, store, path)
    return Written(path, data_file, sum(file.stat().st_size for file in (path, data_file) if file), digest)


def whole_proto(skeleton: ModelProto, store: WeightStore) -> ModelProto:
    """The model with all its weights in memory."""
    proto = _copy(skeleton)
    for tensor in tensors_in(proto):
        if span := store.span(tensor.raw_data):
            tensor.raw_data = store.read(span)
    return proto


def weightless_proto(skeleton: ModelProto, store: WeightStore) -> ModelProto:
    """The model in a form that ONNX's checker takes without reading the large tensors."""
    proto = _copy(skeleton)
    for tensor in tensors_in(proto):
        if store.span(tensor.raw_data):
            _mark_external(tensor, location="#in-memory")
    return proto


def publish(staged: Written, destination: Path) -> Written:
    """External data goes first, under a name made from its content, so the old model stays whole until the end."""
    data_file = _reserve_data_file(staged, destination)
    if staged.data_file and data_file:
        publish_file(staged.data_file, data_file)
    publish_file(staged.path, destination)
    return Written(destination, data_file, staged.nbytes, staged.sha256)


def write_folder(
    folder: Path, name: str, skeleton: ModelProto, store: WeightStore, beside: Callable[[Written], Mapping[str, bytes]]
) -> list[Path]:
    """A model and the files that go with it. All are complete before the first is moved into place."""
    with staging_folder(folder / name) as staging:
        written = write_model(skeleton, store, staging / Path(name).name)
        files = {folder / file: data for file, data in beside(written).items()}
        reserve(Role.IN_FOLDER, folder / name, *files)
        _reserve_data_file(written, folder / name)
        for number, (path, data) in enumerate(files.items()):
            with writing(path):
                (staging / str(number)).write_bytes(data)
                path.parent.mkdir(parents=True, exist_ok=True)
        for number, path in enumerate(files):
            publish_file(staging / str(number), path)
        return [publish(written, folder / name).path, *files]


def _reserve_data_file(staged: Written, destination: Path) -> Path | None:
    data_file = destination.parent / staged.data_file.name if staged.data_file else None
    reserve(Role.EXTERNAL_DATA, data_file)
    return data_file


def _pieces(skeleton: ModelProto, store: WeightStore) -> list[wire.Piece]:
    data = skeleton.SerializeToString(deterministic=True)
    return wire.splice(
        io.BytesIO(data),
        wanted=lambda offset, length: data.find(store.prefix, offset, offset + length) >= 0,
        swap=lambda offset, length: store.span(data[offset : offset + length]) or data[offset : offset + length],
    )


def _stream(pieces: Iterable[wire.Piece], store: WeightStore, path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file, ThreadPoolExecutor(1) as hasher:
        for chunk in _chunks(pieces, store):
            hashed = hasher.submit(digest.update, chunk)
            file.write(chunk)
            hashed.result()
    return digest.hexdigest()


def _stream_unhashed(pieces: Iterable[wire.Piece], store: WeightStore, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(_chunks(pieces, store))


def _stream_uncached(pieces: Iterable[wire.Piece], store: WeightStore, path: Path) -> str:
    """Gigabytes would push all else out of the page cache, and taking fresh pages costs more than the copy."""
    digest, cached = hashlib.sha256(), 0
    with path.open("wb") as file:
        for chunk in _chunks(pieces, store):
            digest.update(chunk)
            cached += file.write(chunk)
            if cached >= _CACHED_BYTES and sys.platform == "linux":
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                cached = 0
    return digest.hexdigest()


def _chunks(pieces: Iterable[wire.Piece], store: WeightStore) -> Iterator[bytes]:
    for piece in pieces:
        yield from store.chunks(piece) if isinstance(piece, Span) else (piece,)


def _with_raw_weights(skeleton: ModelProto, store: WeightStore) -> ModelProto:
    """Old exporters list a tensor's numbers one by one, and only raw bytes can go to an external data file."""
    proto = _copy(skeleton)
    for tensor in tensors_in(proto):
        is_listed = not tensor.HasField("raw_data") and tensor.data_type in dtypes.NATIVE
        if is_listed and (listed := Tensor(tensor, store)).nbytes >= LARGE_BYTES:
            name = tensor.name
            tensor.CopyFrom(Tensor.of(listed.array(), store).proto)
            tensor.name = name
    return proto


def _move_weights_out(skeleton: ModelProto, store: WeightStore, path: Path) -> tuple[ModelProto, Path]:
    proto = _copy(skeleton)
    pieces: list[wire.Piece] = []
    placed, end = [], 0
    for tensor in tensors_in(proto):
        if span := store.span(tensor.raw_data):
            padding = -end % _ALIGNMENT
            pieces += [bytes(padding), span]
            placed.append((tensor, end + padding, span.length))
            end += padding + span.length
    unnamed = path.with_name(f"{path.name}.data")
    digest = _stream_uncached(pieces, store, unnamed)
    data_file = unnamed.replace(path.with_name(f"{path.name}.{digest[:12]}.data"))
    for tensor, offset, length in placed:
        _mark_external(tensor, location=data_file.name, offset=str(offset), length=str(length))
    return proto, data_file


def _mark_external(tensor: TensorProto, **entries: str) -> None:
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)


def _copy(proto: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(proto)
    return copy
