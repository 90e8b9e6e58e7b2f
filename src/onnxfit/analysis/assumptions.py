"""What a result needs of its inputs, beyond what the original needs."""

from dataclasses import dataclass, field
from enum import StrEnum

from onnxfit.graph.dim import Dim


class Need(StrEnum):
    NOT_EMPTY = "not-empty"  # The axis has at least one element.
    EQUAL_LENGTHS = "equal-lengths"  # The axis is as long as every other input axis of its name.
    AT_MOST = "at-most"  # The axis, or the lengths that the tensor holds, do not exceed the bound.
    FINITE = "finite"  # The tensor holds no infinity and no NaN.
    WITHIN = "within"  # No element of the tensor is larger in size than the bound.
    SINGLE_PRECISION = "single-precision"  # The tensor is DOUBLE, and FLOAT holds it closely enough.


@dataclass(frozen=True)
class Assumption:
    """`tensor` is an input or a tensor inside the model. `rule` and `node` say which rewrite relies on it."""

    need: Need
    tensor: str
    axis: int | None = None
    bound: int | None = None
    rule: str = ""
    node: str | None = None
    _length: Dim | None = field(default=None, compare=False, repr=False)

    @property
    def length(self) -> Dim | None:
        """The axis's length, in the symbols of the model's inputs."""
        return self._length
