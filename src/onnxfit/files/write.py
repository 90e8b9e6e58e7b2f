"""Streams a model to disk."""

import hashlib
import io
from collections.abc import Callable, Iterable, Mapping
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
from onnxfit.graph.vault import LARGE_BYTES, Span, Vault

PROTOBUF_LIMIT = 2**31 - 1
_ALIGNMENT = 4096  # Lets a runtime map the side file.


@dataclass(frozen=True)
class Written:
    path: Path
    side_file: Path | None
    nbytes: int
    sha256: str


def write_model(skeleton: ModelProto, vault: Vault, path: Path, weights_apart: bool = False) -> Written:
    """One file if the model fits in one, and otherwise a side file too. `path` is in a staging folder."""
    with writing(path.name):
        pieces, side_file = _pieces(skeleton, vault), None
        if weights_apart:
            pieces = _pieces(skeleton := _with_raw_weights(skeleton, vault), vault)
        if wire.length_of(pieces) > PROTOBUF_LIMIT or (weights_apart and any(isinstance(p, Span) for p in pieces)):
            skeleton, side_file = _move_weights_out(skeleton, vault, path)
            pieces = [skeleton.SerializeToString(deterministic=True)]
        digest = _stream(pieces, vault, path)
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


def publish(staged: Written, destination: Path) -> Written:
    """The side file goes first, under a name made from its content, so the old model stays whole until the end."""
    side_file = _reserve_side_file(staged, destination)
    if staged.side_file and side_file:
        publish_file(staged.side_file, side_file)
    publish_file(staged.path, destination)
    return Written(destination, side_file, staged.nbytes, staged.sha256)


def write_folder(
    folder: Path, name: str, skeleton: ModelProto, vault: Vault, beside: Callable[[Written], Mapping[str, bytes]]
) -> list[Path]:
    """A model and the files that go with it. All are complete before the first is moved into place."""
    with staging_folder(folder / name) as staging:
        written = write_model(skeleton, vault, staging / Path(name).name)
        files = {folder / file: data for file, data in beside(written).items()}
        reserve(Role.IN_FOLDER, folder / name, *files)
        _reserve_side_file(written, folder / name)
        for number, (path, data) in enumerate(files.items()):
            with writing(path):
                (staging / str(number)).write_bytes(data)
                path.parent.mkdir(parents=True, exist_ok=True)
        for number, path in enumerate(files):
            publish_file(staging / str(number), path)
        return [publish(written, folder / name).path, *files]


def _reserve_side_file(staged: Written, destination: Path) -> Path | None:
    side_file = destination.parent / staged.side_file.name if staged.side_file else None
    reserve(Role.EXTERNAL_DATA, side_file)
    return side_file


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


def _with_raw_weights(skeleton: ModelProto, vault: Vault) -> ModelProto:
    """Old exporters list a tensor's numbers one by one, and only raw bytes can go to a side file."""
    proto = _copy(skeleton)
    for tensor in tensors_in(proto):
        is_listed = not tensor.HasField("raw_data") and tensor.data_type in dtypes.NATIVE
        if is_listed and (listed := Tensor(tensor, vault)).nbytes >= LARGE_BYTES:
            name = tensor.name
            tensor.CopyFrom(Tensor.of(listed.array(), vault).proto)
            tensor.name = name
    return proto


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
