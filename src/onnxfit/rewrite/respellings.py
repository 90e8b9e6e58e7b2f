"""The operators whose meaning, and not only whose spelling, changed between opsets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import ABSENT, Unknown, Value
from onnxfit.ops import resize
from onnxfit.ops.layout import needs_allowzero
from onnxfit.ops.reduction import REDUCTIONS


class Unspellable(Unknown):
    """No single node of the opset computes this."""


@dataclass(slots=True)
class Call:
    op_type: str
    inputs: list[Any]  # Values, or numbers that are not constants of the graph yet.
    attrs: dict[str, Any]
    outputs: int = 1

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    def set_input(self, index: int, value: Any) -> None:
        self.inputs += [ABSENT] * (index + 1 - len(self.inputs))
        self.inputs[index] = value

    def numbers(self, index: int) -> list[Any]:
        value = self.input(index)
        if not is_present(value):
            return []
        return np.reshape(value.array if isinstance(value, Value) else value, -1).tolist()


def is_present(argument: Any) -> bool:
    return bool(argument) if isinstance(argument, Value) else argument is not None


_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise Unspellable(reason)


def _require_last_axis(call: Call) -> None:
    """Before opset 13 the axes from `axis` on count as one, which agrees only if the others have length 1."""
    x, axis = call.inputs[0], call.attrs.setdefault("axis", -1)
    _require(axis == -1 or all(size == 1 for size in x.dims[x.axis(axis) + 1 :]), "`axis` has another meaning there")


def _softmax_up(call: Call, node: Node) -> None:
    if node.since < 13:
        _require_last_axis(call)


def _softmax_down(call: Call, opset: int) -> None:
    if opset < 13:
        _require_last_axis(call)


def _resize_up(call: Call, node: Node) -> None:
    if node.op == "Upsample" or node.since < 11:
        call.inputs[1:1] = [ABSENT]
        call.attrs["coordinate_transformation_mode"] = "asymmetric"
        if node.attr("mode") == "nearest":
            call.attrs["nearest_mode"] = resize.nearest_mode(node)
        else:
            call.attrs["mode"] = "linear"
    call.inputs[1:] = [value if resize.is_given(value) else ABSENT for value in call.inputs[1:]]
    _require(resize.coordinate_mode(node) != "tf_half_pixel_for_nn", "its coordinate mode was withdrawn")


def _resize_down(call: Call, opset: int) -> None:
    coordinates, mode = call.attrs.get("coordinate_transformation_mode"), call.attrs.get("mode", "nearest")
    _require(coordinates != "half_pixel_symmetric" or opset >= 19, "it has no half_pixel_symmetric there")
    if 11 <= opset < 13:
        for index in (1, 2):
            if not is_present(call.input(index)):
                call.set_input(index, np.zeros(0, np.float32))
    elif opset < 11:
        _require(coordinates == "asymmetric" and mode != "cubic", "it has only asymmetric coordinates there")
        _require(is_present(call.input(2)) and "axes" not in call.attrs, "it takes only scales there")
        rounding = call.attrs.get("nearest_mode")
        _require(mode != "nearest" or rounding == "floor", "it has no `nearest_mode` there")
        _require(min(call.numbers(2)) >= 1 or (opset == 10 and mode == "linear"), "it only enlarges there")
        call.op_type, call.attrs = "Resize" if opset == 10 else "Upsample", {"mode": mode}
        if opset < 9:
            call.attrs["scales"] = [float(scale) for scale in call.numbers(2)]
        call.inputs = [call.inputs[0], call.inputs[2]][: 2 if opset >= 9 else 1]


def _grid_sample_up(call: Call, node: Node) -> None:
    call.attrs["mode"] = _GRID_MODES.get(node.attr("mode"), node.attr("mode"))


def _grid_sample_down(call: Call, opset: int) -> None:
    if opset < 20:
        _require(call.inputs[0].rank == 4, "it takes only 4-D images there")
        mode = call.attrs.get("mode", "linear")
        call.attrs["mode"] = {new: old for old, new in _GRID_MODES.items()}.get(mode, mode)


def _roi_align_up(call: Call, node: Node) -> None:
    if node.since < 16:
        call.attrs["coordinate_transformation_mode"] = "output_half_pixel"


def _roi_align_down(call: Call, opset: int) -> None:
    if opset < 16:
        mode = call.attrs.pop("coordinate_transformation_mode", None)
        _require(mode == "output_half_pixel", "it has no half-pixel coordinates there")


def _split_up(call: Call, node: Node) -> None:
    if not node.input(1) and "split" not in node.attrs:
        call.attrs["num_outputs"] = call.outputs


def _split_down(call: Call, opset: int) -> None:
    if opset < 18 and (parts := call.attrs.pop("num_outputs", None)):
        whole = call.inputs[0].dims[call.attrs.get("axis", 0)]
        if whole // parts * parts != whole:
            _require(isinstance(whole, int), "the parts may be uneven")
            each = -(-whole // parts)
            call.set_input(1, [*[each] * (parts - 1), whole - each * (parts - 1)])


def _batch_norm_up(call: Call, node: Node) -> None:
    _require(node.since >= 14 or not any(node.outputs[1:]), "its training outputs changed")


def _group_norm_up(call: Call, node: Node) -> None:
    _require(node.since >= 21, "its scale and bias became per channel")


def _group_norm_down(call: Call, opset: int) -> None:
    _require(opset >= 21, "its scale and bias are per group there")


def _dropout_up(call: Call, node: Node) -> None:
    _require(node.since >= 12 or not any(mask.uses for mask in node.outputs[1:]), "its mask is defined from opset 12")


def _dropout_down(call: Call, opset: int) -> None:
    _require(opset >= 12 or call.outputs == 1, "its mask is not defined there")


def _scan_up(call: Call, node: Node) -> None:
    _require(node.since >= 9, "it lost its batch axis at opset 9")


def _scan_down(call: Call, opset: int) -> None:
    _require(opset >= 9, "it has a batch axis there")


def _dft_down(call: Call, opset: int) -> None:
    if opset < 20 and not is_present(call.input(2)):
        call.set_input(2, -2)


def _reshape_down(call: Call, opset: int) -> None:
    if opset < 14 and call.attrs.pop("allowzero", 0):
        x, shape = call.inputs
        has_a_zero = needs_allowzero(x, shape) if isinstance(shape, Value) else 0 in call.numbers(1)
        _require(not has_a_zero, "a zero in the shape copies an axis there")


def _slice_down(call: Call, opset: int) -> None:
    if opset < 10:
        _require(set(call.numbers(4)) <= {1}, "it has no steps there")
        del call.inputs[4:]


def _pad_down(call: Call, opset: int) -> None:
    _require(call.attrs.get("mode") != "wrap" or opset >= 19, "it has no wrap mode there")


def _reduce_down(call: Call, opset: int) -> None:
    if call.attrs.get("noop_with_empty_axes") and opset < 18 and call.numbers(1):
        del call.attrs["noop_with_empty_axes"]


def _scatter_down(call: Call, opset: int) -> None:
    _require(call.attrs.get("reduction") not in ("min", "max") or opset >= 18, "it has no such reduction there")


def _gemm_down(call: Call, opset: int) -> None:
    if opset < 11 and not is_present(call.input(2)):
        call.set_input(2, [0])


def _mod_down(call: Call, opset: int) -> None:
    is_float = any(isinstance(x, Value) and x.dtype in dtypes.FLOATS for x in call.inputs)
    _require(not is_float or bool(call.attrs.get("fmod")) or opset >= 28, "floats need `fmod=1` there")


def _top_k_down(call: Call, opset: int) -> None:
    if opset < 11:
        call.attrs.pop("sorted", None)  # Sorted is one of the orders that `sorted=0` allows.


def _cast_down(call: Call, opset: int) -> None:
    if call.attrs.get("to", dtypes.FLOAT) in dtypes.NATIVE:  # These two only concern 8-bit floats.
        call.attrs.pop("saturate", None)
        call.attrs.pop("round_mode", None)


def _quantize_down(call: Call, opset: int) -> None:
    _require(opset >= 19 or call.inputs[1].dtype == dtypes.FLOAT, "it takes only FLOAT there")
    if opset < 13:
        _require(call.inputs[1].count == 1, "it has only one scale there")
        call.attrs.pop("axis", None)


TO_NEWEST: dict[str, Callable[[Call, Node], None]] = {
    **dict.fromkeys(_SOFTMAXES, _softmax_up),
    "BatchNormalization": _batch_norm_up,
    "Dropout": _dropout_up,
    "GridSample": _grid_sample_up,
    "GroupNormalization": _group_norm_up,
    "Resize": _resize_up,
    "RoiAlign": _roi_align_up,
    "Scan": _scan_up,
    "Split": _split_up,
}
TO_OLDER: dict[str, Callable[[Call, int], None]] = {
    **dict.fromkeys(_SOFTMAXES, _softmax_down),
    **dict.fromkeys(REDUCTIONS.split(), _reduce_down),
    **dict.fromkeys(("ScatterND", "ScatterElements"), _scatter_down),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantize_down),
    "Cast": _cast_down,
    "DFT": _dft_down,
    "Dropout": _dropout_down,
    "Gemm": _gemm_down,
    "GridSample": _grid_sample_down,
    "GroupNormalization": _group_norm_down,
    "Mod": _mod_down,
    "Pad": _pad_down,
    "Reshape": _reshape_down,
    "Resize": _resize_down,
    "RoiAlign": _roi_align_down,
    "Scan": _scan_down,
    "Slice": _slice_down,
    "Split": _split_down,
    "TopK": _top_k_down,
}
