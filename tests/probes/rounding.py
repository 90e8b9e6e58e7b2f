"""Whether a result hangs on rounding, as at a tie of Floor. Only the original is asked, and nothing of onnxfit."""

from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from probes.running import CannotRun, run

_TRIALS = 24
# A relative change that reaches the neighbours of any number, and never the ones beyond.
_STEPS = {TensorProto.FLOAT: 0.75 * 2.0**-23, TensorProto.FLOAT16: 0.75 * 2.0**-10}
# The standard fixes every bit of what these give, so a tie behind them has one right answer.
_EXACT = (
    "Abs Ceil Clip Concat Constant ConstantOfShape DepthToSpace Dropout Expand EyeLike Flatten Floor Gather "
    "GatherElements GatherND GlobalMaxPool Hardmax Identity If Loop Max MaxPool MaxUnpool Min Mod Neg OneHot Pad "
    "ReduceMax ReduceMin Relu Reshape ReverseSequence Round Scan Scatter ScatterElements ScatterND Sign Slice "
    "SpaceToDepth Split Squeeze ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where"
)
# These too, but not in half, which ONNX Runtime computes in float32 and rounds only here and there.
_EXACT_IN_FLOAT = "Add Cast CastLike DequantizeLinear Div Mul Reciprocal Sqrt Sub"
# Each place has a sum of its own, so results that are equal in theory need not round alike.
_BY_PLACE = ("BlackmanWindow", "DFT", "HammingWindow", "HannWindow", "STFT")
# Their terms cancel, so a result near 0 holds the rounding of the largest. ONNX Runtime's Sigmoid is 0.5 plus a fraction.
_CANCELLING = (*_BY_PLACE, "Sigmoid")


def other_roundings(model, feed):
    """The original's outputs, again and again, with one rounding step of noise behind each operator that rounds."""
    model, seeds, random = onnx.shape_inference.infer_shapes(model), [], np.random.default_rng(0)
    _shake(model.graph, {}, seeds)
    model.graph.input.extend(helper.make_tensor_value_info(seed, TensorProto.FLOAT, []) for seed in seeds)
    draws = random.uniform(10, 100, (_TRIALS, len(seeds))).astype(np.float32)
    try:
        return run(model, [feed | dict(zip(seeds, map(np.array, row))) for row in draws])
    except CannotRun:
        return []


def nearest(expected, alternatives, outputs):
    """For each element, that of the original's results which is closest to the one in `outputs`."""
    chosen = dict(expected)
    for other in alternatives:
        for name, right in chosen.items():
            if other[name].shape == right.shape == outputs[name].shape:
                with np.errstate(invalid="ignore"):
                    new, old = (np.abs(np.float64(y) - np.float64(outputs[name])) for y in (other[name], right))
                chosen[name] = np.where(new < old, other[name], right)
    return chosen


def _shake(graph, outer_types, seeds):
    """Adds the noise, and to `seeds` the names of the scalars that decide it."""
    described = (*graph.input, *graph.value_info, *graph.output)
    types, nodes = outer_types | {x.name: x.type.tensor_type.elem_type for x in described}, []
    for node in map(deepcopy, graph.node):
        nodes.append(node)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _shake(attribute.g, types, seeds)
        for place, y in enumerate(node.output):
            if _may_round_otherwise(node.op_type, types.get(y)):
                node.output[place] = f"shaken{len(seeds)}"
                seeds.append(f"seed{len(seeds)}")
                nodes += _noise(node.output[place], y, types[y], seeds[-1], node.op_type)
    del graph.node[:]
    graph.node.extend(nodes)


def _may_round_otherwise(op_type, dtype):
    is_exact = op_type in _EXACT.split() or (op_type in _EXACT_IN_FLOAT.split() and dtype == TensorProto.FLOAT)
    return dtype in _STEPS and not is_exact


def _noise(x, y, dtype, seed, source):
    def step(op_type, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [f"{x}/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    nodes = []
    wide = step("Cast", x, to=TensorProto.DOUBLE)
    # A hash of each element from -1 to 1, since ONNX Runtime lacks random operators at some opsets.
    key = step("Atan", step("Cast", x, to=TensorProto.FLOAT))
    if source in _BY_PLACE:
        places = step("Range", step("Constant", value_int=0), step("Size", x), step("Constant", value_int=1))
        key = step("Cast", step("Reshape", places, step("Shape", x), allowzero=1), to=TensorProto.FLOAT)
    hashed = step("Sin", step("Mul", step("Add", key, seed), seed))
    size = step("Constant", value=numpy_helper.from_array(np.array(_STEPS[dtype])))
    draw = step("Mul", step("Cast", hashed, to=TensorProto.DOUBLE), size)
    if source in _CANCELLING:
        moved = step("Add", wide, step("Mul", step("ReduceMax", step("Abs", wide)), draw))
    else:
        moved = step("Mul", wide, step("Exp", draw))  # As a factor, which leaves an infinity alone.
    return [*nodes, helper.make_node("Cast", [moved], [y], to=dtype)]
