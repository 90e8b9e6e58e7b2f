"""FP8: the same Q/DQ nodes and calibration as for INT8, in another number format."""

from onnxfit.precision.fp8.scheme import Fp8

__all__ = ["Fp8"]
