"""Between a TensorProto and an array. Before 1.19, onnx gives the types that NumPy lacks as bare bits or as float32."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array

_TWO_TO_A_BYTE = frozenset(dtypes.BY_NAME[name] for name in ("UINT4", "INT4", "FLOAT4E2M1"))


def to_array(proto: TensorProto) -> Array:
    if proto.data_type not in dtypes.IN_ML_DTYPES:
        return numpy_helper.to_array(proto)
    dtype = dtypes.to_numpy(proto.data_type)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    if proto.HasField("raw_data"):
        bits = np.frombuffer(proto.raw_data, unsigned)
    else:
        bits = np.array(proto.int32_data, np.int32).astype(unsigned)
    if proto.data_type in _TWO_TO_A_BYTE:
        bits = np.stack([bits & 15, bits >> 4], axis=1).reshape(-1)[: math.prod(proto.dims)]
    return bits.view(dtype).reshape(tuple(proto.dims))


def from_array(array: Array) -> TensorProto:
    dtype = dtypes.from_numpy(array.dtype)
    if dtype not in dtypes.IN_ML_DTYPES:
        return numpy_helper.from_array(array)
    data = array.tobytes()
    if dtype in _TWO_TO_A_BYTE:
        bits = np.frombuffer(data + bytes(len(data) % 2), np.uint8) & 15
        data = (bits[::2] | bits[1::2] << 4).tobytes()
    return TensorProto(dims=array.shape, data_type=dtype, raw_data=data)
