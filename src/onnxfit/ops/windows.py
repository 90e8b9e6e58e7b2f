"""Convolutions and pools: operators that slide a window."""

from typing import NamedTuple

from onnxfit.graph import dim
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown
from onnxfit.ops.registry import Partial, shape_rule

POOLS = "AveragePool LpPool MaxPool"


class Window(NamedTuple):
    """The geometry on one spatial axis, with `auto_pad` worked out."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def windows_of(node: Node) -> list[Window]:
    windows = declared_windows(node)
    auto_pad = node.attr("auto_pad", "NOTSET")
    if not auto_pad.startswith("SAME"):
        return windows
    resolved = []
    for axis, window in enumerate(windows, start=2):
        size = 1 if window.stride == 1 else node.inputs[0].size(axis)
        total = max((-(-size // window.stride) - 1) * window.stride + window.extent - size, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        resolved.append(window._replace(before=before, after=total - before))
    return resolved


def declared_windows(node: Node) -> list[Window]:
    kernel = node.ints("kernel_shape") or [node.inputs[1].size(axis) for axis in range(2, node.inputs[1].rank)]
    rank = len(kernel)
    pads = (node.attr("auto_pad") != "VALID" and node.ints("pads")) or [0] * 2 * rank
    strides, dilations = node.ints("strides") or [1] * rank, node.ints("dilations") or [1] * rank
    return [Window(*row) for row in zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)]


def _positions(node: Node, size: Dim, window: Window) -> Dim | None:
    if node.attr("auto_pad", "NOTSET").startswith("SAME"):
        # ONNX Runtime leaves a pool's dilation out of its automatic padding; the standard does not.
        return None if window.dilation > 1 and node.op in POOLS else dim.ceil_divide(size, window.stride)
    room = size + window.before + window.after - window.extent
    if not node.attr("ceil_mode"):
        return room // window.stride + 1
    if window.extent - window.after >= window.stride:
        return dim.ceil_divide(room, window.stride) + 1
    # A last window that would start in the padding is dropped.
    return dim.minimum(dim.ceil_divide(room, window.stride) + 1, dim.ceil_divide(size + window.before, window.stride))


@shape_rule(f"Conv ConvInteger {POOLS}")
def window_shape(node: Node) -> Partial:
    batch, channels, *spatial = node.inputs[0].dims
    if node.op.startswith("Conv"):
        channels = node.inputs[1].dims[0]
    pairs = zip(spatial, declared_windows(node), strict=True)
    return [batch, channels, *(_positions(node, size, window) for size, window in pairs)]


def trims_of(node: Node) -> list[tuple[int, int]]:
    """What a ConvTranspose cuts from both ends of its full result, on each axis. A negative amount adds zeros."""
    windows, auto_pad = declared_windows(node), node.attr("auto_pad")
    extras, wanted = node.ints("output_padding") or [0] * len(windows), node.ints("output_shape")[-len(windows) :]
    trims = []
    for axis, (window, extra) in enumerate(zip(windows, extras, strict=True)):
        before, after = window.before, window.after
        if wanted or auto_pad.startswith("SAME"):
            total = window.extent + extra - window.stride
            if wanted:
                total += node.inputs[0].size(axis + 2) * window.stride - wanted[axis]
            else:
                total = max(total, 0)
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        trims.append((before, after - extra))
    return trims


@shape_rule("ConvTranspose")
def transposed_shape(node: Node) -> Partial:
    batch, _, *spatial = node.inputs[0].dims
    leading = [batch, node.inputs[1].dims[1] * node.attr("group")]
    if given := node.ints("output_shape"):
        return [*leading, *given[-len(spatial) :]]
    windows = declared_windows(node)
    if node.attr("auto_pad", "NOTSET").startswith("SAME") and any(w.extent < w.stride for w in windows):
        raise Unknown("runtimes disagree on automatic padding here")
    rows = zip(spatial, windows, trims_of(node), strict=True)
    return [*leading, *((size - 1) * w.stride + w.extent - sum(trims) for size, w, trims in rows)]


@shape_rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool_shape(node: Node) -> Partial:
    x = node.inputs[0]
    return [*x.dims[:2], *[1] * (x.rank - 2)]
