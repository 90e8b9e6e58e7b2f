"""Clauses that the contracts of several consumers share."""

from collections.abc import Iterator

from onnxfit.consumers.consumer import Breach
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph


def one_float_image(graph: Graph, *, dynamic_batch: bool = False) -> Iterator[Breach]:
    image = graph.inputs[0] if len(graph.inputs) == 1 else None
    if image is None or image.dtype != dtypes.FLOAT or len(image.shape or ()) != 4 or image.dims[1] != 3:
        yield Breach(f"it feeds one float32 input [1, 3, height, width], and the model takes {graph.inputs}")
    elif not all(isinstance(size, int) for size in (image.dims[1:] if dynamic_batch else image.dims)):
        yield Breach(f"it makes no optimization profile, and the input is dynamic: {image}")


def float_outputs(graph: Graph) -> Iterator[Breach]:
    for name, value in graph.named_outputs.items():
        if value.dtype != dtypes.FLOAT:
            yield Breach(f"it reads every output as float32, and '{name}' is {dtypes.name_of(value.dtype)}")


def known_ranks(graph: Graph) -> Iterator[Breach]:
    for name, value in ({x.name: x for x in graph.inputs} | graph.named_outputs).items():
        if value.shape is None:
            yield Breach(f"'{name}' has no known rank")
