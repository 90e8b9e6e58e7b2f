"""FP8 as a `Scheme`."""

import math
from dataclasses import dataclass

from onnxfit.analysis.quantised_operands import FP8, MOST_FP8_TAPS
from onnxfit.errors import UsageError
from onnxfit.graph.node import Node
from onnxfit.precision.int8 import support
from onnxfit.precision.int8.formats import NumberFormat
from onnxfit.precision.int8.scheme import Explicit
from onnxfit.targets.releases import Target

_E4M3 = NumberFormat(FP8, 448)
_OPSET = 19
_FEWEST_CHANNELS = 16


@dataclass(frozen=True)
class Fp8(Explicit):
    name = "fp8"
    flag = "fp8"
    number_format = _E4M3

    def is_candidate(self, node: Node, target: Target) -> bool:
        """TensorRT has no FP8 kernel for a thin or a large convolution, and would round it and run it in float."""
        if not super().is_candidate(node, target) or node.op == "ConvTranspose":
            return False
        if node.op != "Conv":
            return True
        outputs, inputs, *kernel = node.inputs[1].sizes
        return min(outputs, inputs) >= _FEWEST_CHANNELS and math.prod(kernel) <= MOST_FP8_TAPS

    def least_opset(self, target: Target) -> int:
        return _OPSET

    def require_hardware(self, target: Target) -> None:
        if any("fp8" not in device.precisions for device in support.devices_of(target)):
            raise UsageError(f"of the Jetsons only Thor has FP8, and {target.argument} may be another; see --int8")

    def require_support(self, target: Target, opset: int | None) -> None:
        super().require_support(target, opset)
        if target.opset < _OPSET or target.type_support(_E4M3.dtype, "weight") == "no":
            raise UsageError(f"FP8 needs TensorRT 10 or later, and the target is {target.title}; see --int8")

    def notes(self, target: Target) -> list[str]:
        return [] if support.devices_of(target) else ["FP8 needs a GPU of compute capability 8.9 or more"]
