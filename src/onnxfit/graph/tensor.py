"""A constant tensor whose data may still be on disk."""

from __future__ import annotations

import hashlib
import math

import numpy as np
from onnx import TensorProto

from onnxfit.graph import dtypes, tensor_data
from onnxfit.graph.dtypes import Array
from onnxfit.graph.weight_store import LARGE_BYTES, WeightStore


class Tensor:
    __slots__ = ("_array", "_digest", "_span", "_store", "dtype", "proto", "shape")

    def __init__(self, proto: TensorProto, store: WeightStore) -> None:
        self.proto = proto
        self.dtype: int = proto.data_type
        self.shape: tuple[int, ...] = tuple(proto.dims)
        self._store = store
        self._span = store.span(proto.raw_data)
        self._array: Array | None = None
        self._digest: bytes | None = None

    @staticmethod
    def of(array: Array, store: WeightStore) -> Tensor:
        dtype = dtypes.from_numpy(array.dtype)
        if dtype not in dtypes.NATIVE:
            return Tensor(tensor_data.from_array(array), store)
        if array.nbytes < LARGE_BYTES:
            raw_data = array.tobytes()
        else:
            raw_data = store.add(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return Tensor(TensorProto(dims=array.shape, data_type=dtype, raw_data=raw_data), store)

    @property
    def nbytes(self) -> int:
        if self._span:
            return self._span.length
        return math.prod(self.shape) * dtypes.to_numpy(self.dtype).itemsize

    def array(self) -> Array:
        """The data, read-only. Large data is read anew each time, so that it does not stay in memory."""
        if self._array is not None:
            return self._array
        if self._span is None:
            if self.dtype in dtypes.NATIVE and self.proto.HasField("raw_data"):
                self._array = self._decode(self.proto.raw_data)
            else:
                self._array = tensor_data.to_array(self.proto)
            return self._array
        return self._decode(self._store.read(self._span))

    def fingerprint(self) -> tuple[int, tuple[int, ...], bytes]:
        """Cheap, and equal for equal tensors. For a small tensor it is the whole content."""
        if self._span:
            middle = self._span.offset + self._span.length // 2
            return self.dtype, self.shape, self._store.read(self._span._replace(offset=middle, length=256))
        if self.dtype == dtypes.STRING:
            return self.dtype, self.shape, repr(list(self.proto.string_data)).encode()
        return self.dtype, self.shape, self.array().tobytes()

    def same_as(self, other: Tensor) -> bool:
        """Bitwise equality with a tensor of the same fingerprint."""
        return (self._span is None and other._span is None) or self._hash() == other._hash()

    def _hash(self) -> bytes:
        if self._digest is None:
            digest = hashlib.sha256()
            for chunk in self._store.chunks(self._span) if self._span else [self.array().tobytes()]:
                digest.update(chunk)
            self._digest = digest.digest()
        return self._digest

    def _decode(self, data: bytes) -> Array:
        if self.dtype in dtypes.NATIVE:
            return np.frombuffer(data, dtypes.to_numpy(self.dtype)).reshape(self.shape)
        return tensor_data.to_array(TensorProto(dims=self.shape, data_type=self.dtype, raw_data=data))
