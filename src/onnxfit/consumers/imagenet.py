"""jetson-inference's imageNet, which applies no softmax itself."""

from collections.abc import Iterator
from typing import ClassVar

from onnxfit.consumers.consumer import Breach
from onnxfit.consumers.jetson_inference import JetsonClassifier, Scores
from onnxfit.data.preprocessing import Size
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.targets.releases import Target
from onnxfit.vision.classifiers import Family, classifier_family
from onnxfit.vision.decoding import softmax
from onnxfit.vision.head import ModelFacts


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

    def score_outputs(self, facts: ModelFacts) -> list[Scores]:
        vectors = {name: x for name, x in facts.outputs.items() if x.is_static and x.rank > 1 and x.count > 1}
        return [Scores(name, x.sizes.index(x.count)) for name, x in vectors.items() if x.count in x.sizes[1:]]

    def family(self, scores: Value, facts: ModelFacts) -> Family:
        return classifier_family(scores, facts.metadata)

    def emit_scores(self, op: Builder, scores: Value, axis: int) -> Value:
        row = op.reshape(op.cast(scores, dtypes.FLOAT), [1, scores.count])
        return row if _is_probability(scores) else op.Softmax(row)

    def expected_scores(self, scores: Value, axis: int, computed: Array) -> Array:
        if _is_probability(scores):
            return computed
        return softmax(computed.ravel()).reshape(computed.shape)


def _is_probability(value: Value) -> bool:
    while node := value.made_by("Cast", "Flatten", "Identity", "Reshape", "Squeeze"):
        value = node.inputs[0]
    return value.made_by("Softmax", "Sigmoid") is not None
