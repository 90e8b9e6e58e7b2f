"""jetson-inference's imageNet, which applies no softmax itself."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from onnxfit.consumers.consumer import Breach
from onnxfit.consumers.jetson_inference import JetsonClassifier
from onnxfit.data.preprocessing import Size
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.targets.releases import Target


class ImageNet(JetsonClassifier):
    """Takes `data`, normalised as for ImageNet. Gives `prob`, after a softmax."""

    name = "imagenet"
    python_class = "imageNet"
    kind = "a classifier"
    usual_size = Size(224, 224)
    output_flags: ClassVar = {"prob": "--output-blob"}
    output_shapes = wanted_scores = "[1, classes]"
    output_rank = 1

    def breaches(self, graph: Graph, target: Target | None) -> Iterator[Breach]:
        yield from super().breaches(graph, target)
        if not _is_probability(graph.outputs[0]):
            yield Breach("it applies no softmax, and the model ends in logits")

    def score_outputs(self, outputs: Mapping[str, Value]) -> list[str]:
        return [name for name, x in outputs.items() if x.is_static and x.rank > 1 and x.count == x.size(1) > 1]

    def emit_scores(self, op: Builder, scores: Value) -> Value:
        row = op.reshape(op.cast(scores, dtypes.FLOAT), [1, scores.count])
        return row if _is_probability(scores) else op.Softmax(row)

    def expected_scores(self, scores: Value, computed: Array) -> Array:
        if _is_probability(scores):
            return computed
        powers = np.exp(computed - computed.max())
        return powers / powers.sum()


def _is_probability(value: Value) -> bool:
    while node := value.made_by("Cast", "Flatten", "Identity", "Reshape", "Squeeze"):
        value = node.inputs[0]
    return value.made_by("Softmax", "Sigmoid") is not None
