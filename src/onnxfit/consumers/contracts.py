"""Why a model, as it is, will fail in a consumer."""

from collections.abc import Iterator

from onnxfit.consumers import classifiers, detectnet
from onnxfit.errors import UsageError
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.rewrite.rule import Severity
from onnxfit.targets.releases import Target

CONSUMERS = ("detectnet", "imagenet", "segnet", "deepstream", "triton", "tensorrt")
_FLAGS = {"detectnet": ("--output-cvg", "--output-bbox"), "imagenet": ("--output-blob",), "segnet": ("--output-blob",)}
_OUTPUTS = {"detectnet": ("coverage", "bboxes"), "imagenet": ("prob",), "segnet": ("output_0",)}
_SHAPES = {
    "detectnet": "[1, boxes, classes] and [1, boxes, 4]",
    "imagenet": "[1, classes]",
    "segnet": "[1, classes, height, width]",
}

Breach = tuple[Severity, str]


def consumer_named(name: str) -> str:
    if name.lower() not in CONSUMERS:
        raise UsageError(f"there is no consumer '{name}'; there are {', '.join(CONSUMERS)}")
    return name.lower()


def breaches(consumer: str, graph: Graph, target: Target | None) -> Iterator[Breach]:
    outputs = graph.named_outputs
    if consumer in ("triton", "tensorrt"):
        unranked = [
            name for name, value in ({x.name: x for x in graph.inputs} | outputs).items() if value.shape is None
        ]
        yield from ((Severity.ERROR, f"'{name}' has no known rank") for name in unranked)
        return
    image = graph.inputs[0] if len(graph.inputs) == 1 else None
    if image is None or image.dtype != dtypes.FLOAT or len(image.shape or ()) != 4 or image.dims[1] != 3:
        yield Severity.ERROR, f"it feeds one float32 input [1, 3, height, width], and the model takes {graph.inputs}"
    elif not all(isinstance(size, int) for size in image.dims[consumer == "deepstream" :]):
        yield Severity.ERROR, f"it makes no optimization profile, and the input is dynamic: {image}"
    for name, value in outputs.items():
        if value.dtype != dtypes.FLOAT:
            yield Severity.ERROR, f"it reads every output as float32, and '{name}' is {dtypes.name_of(value.dtype)}"
    if consumer != "deepstream":
        yield from _jetson_inference(consumer, image, outputs, target)
    elif (graph.outputs[0].shape or ())[2:] != (6,):
        yield (
            Severity.ERROR,
            f"DeepStream-Yolo's parser reads [1, boxes, 6], and the first output is {graph.outputs[0]}",
        )


def _jetson_inference(
    consumer: str, image: Value | None, outputs: dict[str, Value], target: Target | None
) -> Iterator[Breach]:
    expected, values = _OUTPUTS[consumer], list(outputs.values())
    feed = "input_0" if consumer == "segnet" else "data"
    if image is not None and image.name != feed:
        yield Severity.ERROR, f"it looks for an input '{feed}', so '{image.name}' has to be named with --input-blob"
    if not set(expected) <= set(outputs):
        flags = " and ".join(_FLAGS[consumer])
        yield (
            Severity.ERROR,
            f"it looks for {' and '.join(expected)}, so of {', '.join(outputs)} the right ones have to "
            f"be named with {flags}",
        )
    if len(outputs) > len(expected):
        yield (
            Severity.ERROR,
            f"it gives memory to {len(expected)} of the {len(outputs)} outputs; the others cause an "
            "illegal memory access",
        )
    batched = target is None or not detectnet.drops_batch_axis(target)
    rank = {"detectnet": 2, "imagenet": 1, "segnet": 3}[consumer]
    ranks = {len(value.shape or ()) for value in values}
    paired = consumer != "detectnet" or (
        len({(v.shape or ())[:-1] for v in values}) == 1 < len(values)
        and any((v.shape or ())[-1:] == (4,) for v in values)
    )
    if not paired or not ranks <= {rank, rank + 1}:
        yield Severity.ERROR, f"it reads {_SHAPES[consumer]}, and the model gives {values}"
    elif ranks != {rank + batched} and target is not None and (rank > 1 or not batched):
        wanted = "with" if batched else "without"
        yield (
            Severity.WARNING,
            f"on {target.title} its source reads outputs {wanted} a batch axis; that is unconfirmed on a board",
        )
    if consumer == "imagenet" and not classifiers.is_probability(values[0]):
        yield Severity.ERROR, "it applies no softmax, and the model ends in logits"
