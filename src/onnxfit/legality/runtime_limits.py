"""Valid nodes that ONNX Runtime has a kernel for, and still refuses."""

from collections.abc import Iterator

from onnxfit.graph.node import Node
from onnxfit.legality.mismatch import Aspect, Mismatch
from onnxfit.targets.limits import Limit

_RELEASES, _EVIDENCE = ("onnxruntime",), ("run",)
_LRN = Limit(
    "runtime-lrn", "ONNX Runtime takes a 4-D image, an odd window, and alpha and beta above 0", _RELEASES, _EVIDENCE
)
_LAYOUT = Limit("runtime-layout", "ONNX Runtime does not take `layout=1`", _RELEASES, _EVIDENCE)


def runtime_mismatches(node: Node) -> Iterator[Mismatch]:
    if node.op in ("GRU", "LSTM", "RNN") and node.attr("layout"):
        yield Mismatch(Aspect.ATTRIBUTE, "layout", node.attr("layout"), limit=_LAYOUT)
    if node.op == "LRN":
        x = node.inputs[0]
        if node.attr("size") % 2 == 0:
            yield Mismatch(Aspect.ATTRIBUTE, "size", node.attr("size"), limit=_LRN)
        for name in ("alpha", "beta"):
            if node.attr(name) <= 0:
                yield Mismatch(Aspect.ATTRIBUTE, name, node.attr(name), limit=_LRN)
        if x.shape is not None and x.rank != 4:
            yield Mismatch(Aspect.RANK, "X", x.rank, limit=_LRN)
