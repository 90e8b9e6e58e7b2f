"""What every way of running a model has in common."""

from typing import Any, Protocol, TypeAlias

from onnxfit.graph.dtypes import Array

Feeds: TypeAlias = dict[str, Array]
Outputs: TypeAlias = dict[str, Any]  # Arrays, or lists and dicts of them.


class RunFailure(Exception):
    """A runtime refused a model or an input. The message is the runtime's own."""


class MissingKernel(RunFailure):
    """The runtime does not implement a node, which may well be valid."""


class RuntimeTooOld(MissingKernel):
    """The installed ONNX Runtime lacks an opset or a kernel, and a newer one may have it."""


class Runner(Protocol):
    def run(self, feeds: Feeds) -> Outputs: ...


def one_line(error: object, longest: int = 400) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= longest else f"{text[: longest // 4]} … {text[-longest * 3 // 4 :]}"
