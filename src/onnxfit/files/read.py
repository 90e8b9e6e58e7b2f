"""Opens a model, leaving its large tensors where they are."""

import hashlib
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnxfit.errors import ModelFileError
from onnxfit.files import bounds, external_data, sniff, texts, wire
from onnxfit.files.decode import decode_model
from onnxfit.files.guard import Role, protect
from onnxfit.files.protos import tensors_in
from onnxfit.graph import dtypes
from onnxfit.graph.model import Model
from onnxfit.graph.node import DEFAULT_DOMAINS
from onnxfit.graph.schema import beyond_installed_onnx
from onnxfit.graph.weight_store import LARGE_BYTES, Span, WeightStore
from onnxfit.limits import MOST_NODES

ModelLike = str | os.PathLike[str] | ModelProto

_TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


@dataclass(frozen=True)
class Source:
    """A model as it was given. It never changes; each `load` makes a graph of its own."""

    skeleton: ModelProto  # Large tensors hold a token of the store.
    store: WeightStore
    path: Path | None

    def load(self) -> Model:
        return decode_model(self.skeleton, self.store)

    @property
    def data_files(self) -> list[Path]:
        return [path for path in self.store.files if path != self.path]

    @property
    def nbytes(self) -> int:
        """The size as one file."""
        spans = (self.store.span(tensor.raw_data) for tensor in tensors_in(self.skeleton))
        return self.skeleton.ByteSize() + sum(span.length - len(self.store.prefix) for span in spans if span)

    def detached(self) -> "Source":
        """A copy that outlives its files."""
        skeleton, store = ModelProto(), WeightStore()
        skeleton.CopyFrom(self.skeleton)
        for tensor in tensors_in(skeleton):
            if span := self.store.span(tensor.raw_data):
                tensor.raw_data = store.add(self.store.read(span))
        return Source(skeleton, store, None)

    def require_unchanged(self) -> None:
        """A runtime reads the file by itself, and would not notice that it is no longer the one that we read."""
        self.store.require_unchanged()

    def sha256(self) -> str | None:
        return sha256_of(self.path) if self.path else None


def open_model(model: ModelLike | Source) -> Source:
    if isinstance(model, Source):
        return model
    store = WeightStore()
    if isinstance(model, ModelProto):
        path, skeleton = None, ModelProto()
        skeleton.CopyFrom(model)
    else:
        path = Path(model).absolute()
        skeleton = _read_skeleton(path, str(model), store)
    shown = str(model) if path else "the ModelProto"
    if not skeleton.HasField("graph"):
        raise ModelFileError(f"{shown} is not an ONNX model: it holds no graph")
    bounds.require_within_limits(skeleton, shown)
    _require_known_opset(skeleton, shown)
    texts.require_readable_names(skeleton, shown)
    texts.escape_descriptions(skeleton)
    for tensor in tensors_in(skeleton):
        if tensor.data_location == TensorProto.EXTERNAL:
            _adopt_external(tensor, path, store)
        elif path is None and len(tensor.raw_data) >= LARGE_BYTES:
            tensor.raw_data = store.add(tensor.raw_data)
        _check_length(tensor, store)
    return Source(skeleton, store, path)


def _require_known_opset(model: ModelProto, shown: str) -> None:
    for entry in (*model.opset_import, *(entry for function in model.functions for entry in function.opset_import)):
        if entry.domain in DEFAULT_DOMAINS and (reason := beyond_installed_onnx(entry.version)):
            raise ModelFileError(f"{shown} has opset {entry.version}, and {reason}")


def _read_skeleton(path: Path, shown: str, store: WeightStore) -> ModelProto:
    if path.is_dir():
        raise ModelFileError(f"{shown} is a folder; name the .onnx file in it")
    try:
        with path.open("rb") as file:
            store.watch(path)
            head = file.read(sniff.HEAD_BYTES)
            if verdict := sniff.other_format(path, head):
                raise ModelFileError(f"{shown} {verdict}")
            spliced = wire.splice(
                file,
                wanted=lambda _, length: length >= LARGE_BYTES,
                swap=lambda offset, length: store.refer(Span(path, offset, length)),
                most_nodes=MOST_NODES,
            )
        data = b"".join(cast(list[bytes], spliced))
        return ModelProto.FromString(data)
    except FileNotFoundError as error:
        raise ModelFileError(f"{shown} does not exist") from error
    except OSError as error:
        raise ModelFileError(f"cannot read {shown}: {error.strerror}") from error
    except wire.TooManyNodes as error:
        raise bounds.too_many_nodes(shown) from error
    except (wire.WireError, DecodeError) as error:
        if isinstance(error, wire.TooDeep) or (isinstance(error, DecodeError) and wire.is_too_deep(data)):
            raise bounds.too_deep(shown) from error
        if isinstance(error, wire.Truncated) and head.startswith(b"\x08"):  # Every exporter starts with ir_version.
            raise ModelFileError(f"{shown} is truncated: it ends in the middle of the model; copy it again") from error
        raise ModelFileError(f"{shown} is not an ONNX model, or it is damaged") from error


def _adopt_external(tensor: TensorProto, model_path: Path | None, store: WeightStore) -> None:
    if model_path is None:
        raise ModelFileError(
            f"tensor '{tensor.name}' is in an external data file that was not loaded; pass the model's path"
        )
    span = external_data.locate(tensor, model_path)
    if tensor.data_type in dtypes.NATIVE and all(entry.key != "length" for entry in tensor.external_data):
        span = span._replace(length=min(span.length, _expected_bytes(tensor)))
    token = store.refer(span)
    tensor.raw_data = token if span.length >= LARGE_BYTES else store.read(span)
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _expected_bytes(tensor: TensorProto) -> int:
    return math.prod(tensor.dims) * dtypes.to_numpy(tensor.data_type).itemsize


def _check_length(tensor: TensorProto, store: WeightStore) -> None:
    if tensor.data_type == dtypes.UNDEFINED or tensor.data_type not in dtypes.BY_NAME.values():
        raise ModelFileError(f"tensor '{tensor.name}' is damaged: it has no known element type")
    if tensor.data_type not in dtypes.NATIVE:
        return
    if tensor.HasField("raw_data"):
        span = store.span(tensor.raw_data)
        held = span.length if span else len(tensor.raw_data)
    else:
        held = sum(len(getattr(tensor, field)) for field in _TYPED_FIELDS) * dtypes.to_numpy(tensor.data_type).itemsize
    if held != _expected_bytes(tensor) or min(tensor.dims, default=0) < 0:
        raise ModelFileError(
            f"tensor '{tensor.name}' is damaged: its shape {list(tensor.dims)} needs "
            f"{_expected_bytes(tensor):,} bytes and it holds {held:,}"
        )


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def open_protected(model: ModelLike | Source) -> Source:
    source = open_model(model)
    protect(Role.MODEL, source.path)
    protect(Role.EXTERNAL_DATA, *source.data_files)
    return source
