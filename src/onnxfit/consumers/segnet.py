"""jetson-inference's segNet. It takes an argmax, for which logits do."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from onnxfit.consumers.consumer import Breach, Request, Wrapped
from onnxfit.consumers.jetson_inference import JetsonClassifier, Scores
from onnxfit.data.preprocessing import Size
from onnxfit.errors import UsageError
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.targets.releases import Target
from onnxfit.vision import structure, tracing
from onnxfit.vision.drawing import colour_of
from onnxfit.vision.head import ModelFacts

_MOST_CLASSES = 256


class SegNet(JetsonClassifier):
    """Takes `input_0`, normalised as for ImageNet. Gives `output_0`, and comes with `colors.txt`."""

    name = "segnet"
    python_class = "segNet"
    kind = "a segmenter"
    usual_size = Size(512, 512)
    input_name = "input_0"
    output_flags: ClassVar = {"output_0": "--output-blob"}
    output_shapes = "[1, classes, height, width]"
    wanted_scores = f"{output_shapes} with 2 to {_MOST_CLASSES} classes"
    output_rank = 3

    def breaches(self, graph: Graph, target: Target | None) -> Iterator[Breach]:
        yield from super().breaches(graph, target)
        if len(graph.outputs[0].shape or ()) == 4 and tracing.channel_axis(graph.outputs[0]) == 3:
            yield Breach(f"it reads the classes before the rows and columns, and they come last in {graph.outputs[0]}")

    def score_outputs(self, facts: ModelFacts) -> list[Scores]:
        maps = [Scores(name, _class_axis(x, facts)) for name, x in facts.outputs.items() if x.is_static and x.rank == 4]
        maps = [found for found in maps if 1 < facts.outputs[found.name].size(found.axis) <= _MOST_CLASSES]
        return [found for found in maps if "aux" not in found.name] or maps

    def emit_scores(self, op: Builder, scores: Value, axis: int) -> Value:
        return op.move_axis(op.cast(scores, dtypes.FLOAT), axis, 1)

    def expected_scores(self, scores: Value, axis: int, computed: Array) -> Array:
        return np.moveaxis(computed, axis, 1)

    def files(self, request: Request, wrapped: Wrapped) -> dict[str, bytes]:
        colours = [(0, 0, 0), *map(colour_of, range(1, len(wrapped.labels)))]
        lines = "".join(f"{red} {green} {blue}\n" for red, green, blue in colours)
        return super().files(request, wrapped) | {"colors.txt": lines.encode()}

    def launch_flags(self, request: Request) -> list[str]:
        # Its default names differ between builds.
        return ["--colors=colors.txt", "--input_blob=input_0", "--output_blob=output_0"]


def _class_axis(scores: Value, facts: ModelFacts) -> int:
    axes = structure.channel_axes(scores, facts.size)
    if len(axes) != 1 and (softmax := scores.made_by("Softmax", "LogSoftmax")):
        axes = [axis for axis in (1, 3) if axis == scores.axis(softmax.attr("axis"))]
    if len(axes) == 1:
        return axes[0]
    if not facts.channels_last:
        return 1
    raise UsageError(f"the input has its channels last, and nothing shows whether {scores} has its classes last too")
