"""jetson-inference's imageNet and segNet. Read from its source; none of it was run on a board."""

from onnxfit.consumers.wrapping import Wrapper
from onnxfit.detectors.frames import Placement
from onnxfit.detectors.layout import IMAGENET, Pixels
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value

BINDINGS = {"imagenet": ("data", "prob"), "segnet": ("input_0", "output_0")}
_MOST_SEGMENT_CLASSES = 256


def scores_output(graph: Graph, program: str) -> tuple[str, Value]:
    """The output that holds the class scores. A segmenter's auxiliary head comes after its main one."""
    outputs = graph.named_outputs.items()
    if program == "segnet":
        fitting = [(n, v) for n, v in outputs if v.is_static and v.rank == 4 and 1 < v.size(1) <= _MOST_SEGMENT_CLASSES]
        fitting = [(name, value) for name, value in fitting if "aux" not in name] or fitting
    else:
        fitting = [(n, v) for n, v in outputs if v.is_static and v.rank > 1 and v.count == v.size(1) > 1]
    fitting = [(name, value) for name, value in fitting if value.dtype in dtypes.FLOATS]
    if len(fitting) != 1:
        wanted = (
            "[1, classes]"
            if program == "imagenet"
            else f"[1, classes, height, width] with 2 to {_MOST_SEGMENT_CLASSES} classes"
        )
        raise UsageError(
            f"{program} needs one float output {wanted}, and the model has {[v for _, v in outputs]}; "
            "choose with --outputs"
        )
    return fitting[0]


def is_probability(value: Value) -> bool:
    while node := value.made_by("Cast", "Flatten", "Identity", "Reshape", "Squeeze"):
        value = node.inputs[0]
    return value.made_by("Softmax", "Sigmoid") is not None


def wrap(source: Source, program: str, size: tuple[int, int], pixels: Pixels, batch_axis: bool) -> Source:
    wrapper, (feed, result) = Wrapper(source), BINDINGS[program]
    _, scores = scores_output(wrapper.graph, program)
    wrapper.feed(feed, IMAGENET, pixels, Placement(0, 0, *size))
    op = wrapper.op
    output = op.cast(scores, dtypes.FLOAT)
    if program == "imagenet":  # It applies no softmax itself; segNet takes an argmax, for which logits do.
        output = op.reshape(output, [1, scores.count])
        output = output if is_probability(scores) else op.Softmax(output)
    return wrapper.finish({result: output if batch_axis else op.squeeze(output, [0])})
