"""The 8-bit number formats. A code is a number in such a format, and stands for itself times a scale."""

from dataclasses import dataclass

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array

SMALLEST_SCALE = 2.0**-60  # Products of two scales stay normal float32 numbers.


@dataclass(frozen=True)
class NumberFormat:
    dtype: int
    largest: float

    @property
    def is_uniform(self) -> bool:
        return self.dtype in dtypes.INTEGERS

    def nearest(self, numbers: Array) -> Array:
        """In float32. Ties go to the even code, as on a GPU."""
        clipped = np.clip(numbers, -self.largest, self.largest)
        return np.rint(clipped) if self.is_uniform else self._stored(clipped).astype(np.float32)

    def steps_between(self, start: Array, end: Array) -> Array:
        """Between codes, counted in their bit patterns. `stepped` undoes it."""
        return self._stored(end).view(np.int8) - self._stored(start).view(np.int8)

    def stepped(self, start: Array, steps: Array) -> Array:
        return (self._stored(start).view(np.int8) + steps).view(dtypes.to_numpy(self.dtype)).astype(np.float32)

    def _stored(self, codes: Array) -> Array:
        return codes.astype(dtypes.to_numpy(self.dtype))


INT8 = NumberFormat(dtypes.INT8, 127)
