"""ONNX element types."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
from onnx import TensorProto, helper

Array: TypeAlias = npt.NDArray[Any]

UNDEFINED: int = TensorProto.UNDEFINED
BOOL: int = TensorProto.BOOL
STRING: int = TensorProto.STRING
FLOAT16: int = TensorProto.FLOAT16
BFLOAT16: int = TensorProto.BFLOAT16
FLOAT: int = TensorProto.FLOAT
DOUBLE: int = TensorProto.DOUBLE
INT8: int = TensorProto.INT8
INT16: int = TensorProto.INT16
INT32: int = TensorProto.INT32
INT64: int = TensorProto.INT64
UINT8: int = TensorProto.UINT8
UINT16: int = TensorProto.UINT16
UINT32: int = TensorProto.UINT32
UINT64: int = TensorProto.UINT64

FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT, DOUBLE})
UNSIGNED = frozenset({UINT8, UINT16, UINT32, UINT64})
INTEGERS = frozenset({INT8, INT16, INT32, INT64}) | UNSIGNED
NATIVE = INTEGERS | {BOOL, FLOAT16, FLOAT, DOUBLE}  # NumPy computes in these exactly as ONNX defines.

BY_NAME: dict[str, int] = {"FLOAT4E2M1": 23, **dict(TensorProto.DataType.items())}  # Targets name it; onnx 1.17 cannot.
# The types whose arrays onnx leaves to ml_dtypes only from 1.19 on.
IN_ML_DTYPES = {
    BFLOAT16: "bfloat16",
    BY_NAME["FLOAT8E4M3FN"]: "float8_e4m3fn",
    BY_NAME["FLOAT8E4M3FNUZ"]: "float8_e4m3fnuz",
    BY_NAME["FLOAT8E5M2"]: "float8_e5m2",
    BY_NAME["FLOAT8E5M2FNUZ"]: "float8_e5m2fnuz",
    BY_NAME["UINT4"]: "uint4",
    BY_NAME["INT4"]: "int4",
    BY_NAME["FLOAT4E2M1"]: "float4_e2m1fn",
}
_NAMES = {number: name for name, number in BY_NAME.items()}
_EXACT_INTEGERS = {FLOAT16: 2**11, BFLOAT16: 2**8, FLOAT: 2**24, DOUBLE: 2**53}


def name_of(dtype: int) -> str:
    return _NAMES.get(dtype, f"type {dtype}")


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    if dtype in IN_ML_DTYPES:
        return np.dtype(getattr(ml_dtypes, IN_ML_DTYPES[dtype]))
    return helper.tensor_dtype_to_np_dtype(dtype)


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    number = next((number for number, name in IN_ML_DTYPES.items() if name == dtype.name), None)
    return number or helper.np_dtype_to_tensor_dtype(dtype)


def integer_range(dtype: int) -> tuple[int, int]:
    """The run of whole numbers that the type holds exactly."""
    if dtype in INTEGERS:
        info = np.iinfo(to_numpy(dtype))
        return int(info.min), int(info.max)
    return (0, 1) if dtype == BOOL else (-_EXACT_INTEGERS[dtype], _EXACT_INTEGERS[dtype])


def holds_all_of(wide: int, narrow: int) -> bool:
    """Whether a Cast from `narrow` to `wide` loses nothing."""
    if wide == narrow:
        return True
    if not {wide, narrow} <= NATIVE | FLOATS:
        return False
    if narrow in FLOATS:
        return wide in FLOATS and to_numpy(wide).itemsize > to_numpy(narrow).itemsize
    (low, high), (least, most) = integer_range(wide), integer_range(narrow)
    return low <= least and most <= high
