"""INT8: calibration, Q/DQ nodes, and the calibration cache of the releases that have one."""

from onnxfit.precision.int8.cache import Int8Cache
from onnxfit.precision.int8.scheme import Int8

__all__ = ["Int8", "Int8Cache"]
