"""jetson-inference's segNet. It takes an argmax, for which logits do."""

from collections.abc import Mapping
from typing import ClassVar

from onnxfit.consumers.consumer import Request, Wrapped
from onnxfit.consumers.jetson_inference import JetsonClassifier
from onnxfit.data.preprocessing import Size
from onnxfit.graph.value import Value
from onnxfit.vision.drawing import colour_of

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

    def score_outputs(self, outputs: Mapping[str, Value]) -> list[str]:
        maps = [name for name, x in outputs.items() if x.is_static and x.rank == 4 and 1 < x.size(1) <= _MOST_CLASSES]
        return [name for name in maps if "aux" not in name] or maps

    def files(self, request: Request, wrapped: Wrapped) -> dict[str, bytes]:
        colours = [(0, 0, 0), *map(colour_of, range(1, len(wrapped.labels)))]
        lines = "".join(f"{red} {green} {blue}\n" for red, green, blue in colours)
        return super().files(request, wrapped) | {"colors.txt": lines.encode()}

    def launch_flags(self, request: Request) -> list[str]:
        # Its default names differ between builds.
        return ["--colors=colors.txt", "--input_blob=input_0", "--output_blob=output_0"]
