"""Whether the standard gives a run one meaning. ONNX Runtime computes something for many that it leaves open."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from probes.graph import walk
from probes.running import CannotRun, Session, exposed
from probes.tensors import declare

# The standard does not say what these make of NaN.
_ORDERING = (
    "ArgM", "Celu", "Clip", "Elu", "GlobalMax", "Hard", "LeakyRelu", "Lp", "Max", "Min", "PRelu",
    "ReduceLogSumExp", "ReduceM", "Relu", "Scatter", "Selu", "Shrink", "Sign", "Thresholded", "TopK",
)  # fmt: skip
# These make integers or positions of floats, which have to be finite: any operand, or any but the first.
_ROUNDING = ("DynamicQuantize", "OneHot", "Quantize", "Range")
_TESTING = ("Equal", "Greater", "Is", "Less")
SAMPLING = ("DeformConv", "GridSample", "Resize", "Upsample")


_ARITHMETIC = ("Cum", "Einsum", "Gemm", "If", "Loop", "MatMul", "Pow", "Reduce", "Scan")
_RECURRENT = ("GRU", "LSTM", "RNN")  # Their gates hide a NaN inside.


def is_defined(model, tensors):
    """`tensors` are all those of the main graph, by name. Inside a subgraph, any doubt counts."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    is_finite, is_filled = (all(test(x) for x in tensors.values()) for test in (_is_finite, np.size))
    for node in model.graph.node:
        for inner in list(walk([node]))[1:]:
            if (not is_finite and _minds_special_values(inner)) or (not is_filled and inner.op_type in _LENIENT):
                return False
        if not _is_defined_inside(model, node, stored | tensors):
            return False
        # As for Concat, but its parts cannot be seen.
        if not is_filled and any(inner.op_type == "ConcatFromSequence" for inner in walk([node])):
            return False
        if node.op_type in SAMPLING and np.isnan(tensors[node.output[0]]).any() and _feeds_a_test(model, node):
            return False
        operands = [tensors.get(name, stored.get(name, np.zeros(0))) for name in node.input]
        attributes = _attributes(node)
        if node.op_type.startswith(_ARITHMETIC) and any(_overflows(tensors[name]) for name in node.output):
            return False
        if node.op_type in _RECURRENT and not all(_is_finite(tensors[name]) for name in node.output if name):
            return False  # Gates with no bound let the state overflow, and the next step hides the NaN.
        if not _takes_its_values(node, operands):
            return False
        if node.op_type in _LENIENT and not _LENIENT[node.op_type](operands, attributes, tensors.get(node.output[0])):
            return False
    return True


def _attributes(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _is_defined_inside(model, node, tensors):
    """The branch that is taken, or a Loop's first iteration, is run as a model of its own and judged in the same way."""
    if node.op_type not in ("If", "Loop") or not any(inner.op_type in _JUDGED_INSIDE for inner in walk([node])):
        return True
    graphs = _attributes(node)
    if node.op_type == "If":
        graph, feed = graphs["then_branch" if tensors[node.input[0]].item() else "else_branch"], {}
    else:
        graph, first = graphs["body"], [np.array(0), np.array(True), *(tensors[name] for name in node.input[2:])]
        feed = {value.name: data for value, data in zip(graph.input, first)}
    feed |= {name: tensors[name] for inner in walk(graph.node) for name in inner.input if name in tensors}
    inputs = [declare(name, data.dtype, data.shape) for name, data in feed.items()]
    inner = helper.make_graph(graph.node, "inner", inputs, [], graph.initializer)
    inner = helper.make_model(inner, opset_imports=model.opset_import, ir_version=model.ir_version)
    try:
        return is_defined(inner, feed | Session(exposed(inner)).run(feed))
    except CannotRun:  # As for a Loop of no iterations.
        return True


def _feeds_a_test(model, sampler):
    """It multiplies an infinite neighbour by a weight of 0. Behind a comparison, that NaN can no longer be excused."""
    reached = set(sampler.output)
    for node in model.graph.node:
        if any(reached.intersection(inner.input) for inner in walk([node])):
            if any(inner.op_type.startswith(_TESTING) for inner in walk([node])):
                return True
            reached.update(node.output)
    return False


def _is_finite(x):
    return np.isfinite(x).all()


def _overflows(x):
    """ONNX Runtime computes some integers as doubles, which saturate or round where others wrap."""
    is_wide = x.dtype.kind == "i" and x.itemsize >= 4
    return is_wide and (np.abs(np.float64(x)) >= min(np.iinfo(x.dtype).max, 2**53)).any()


def _takes_its_values(node, operands):
    if node.op_type.startswith(_ORDERING) and any(np.isnan(x).any() for x in operands):
        return False
    if node.op_type == "Slice" and len(operands) == 5 and operands[4].size:
        # Backwards to the largest integer is nothing by the standard, and everything in ONNX Runtime.
        return not ((operands[4] < 0) & (operands[2] >= 2**31 - 1)).any()
    if node.op_type == "Clip" and operands[0].dtype == np.float16 and len(list(filter(None, node.input))) < 3:
        # ONNX Runtime cuts an infinity to the largest half or keeps it, according to the nodes around the Clip.
        return _is_finite(operands[0])
    if node.op_type in ("Einsum", "MatMul") and operands[0].dtype.kind == "i":
        wide, equation = [np.float64(x) for x in operands], _attributes(node).get("equation")
        total = np.einsum(equation.decode(), *wide) if equation else np.matmul(*wide)
        return (np.abs(total) < min(np.iinfo(operands[0].dtype).max, 2**53)).all()
    if _attributes(node).get("reduction") == b"mul" and operands[0].dtype.kind == "i":
        data, indices, updates = operands
        feed = dict(zip(node.input, (np.float64(data), indices, np.float64(updates))))
        return (np.abs(ReferenceEvaluator(node).run(None, feed)[0]) < min(np.iinfo(data.dtype).max, 2**53)).all()
    if node.op_type == "LayerNormalization" and any(node.output[1:2]) and not _is_finite(operands[0]):
        return False  # Its running mean of an infinity is that infinity at the end of a row, and NaN elsewhere.
    if node.op_type.endswith("Normalization"):
        # It folds an infinite scale into the mean, and beyond a million float32 cannot take the mean away.
        data = operands[0][np.isfinite(operands[0])]
        return all(map(_is_finite, operands[1:])) and (np.abs(np.float64(data)) < 2**20).all()
    if node.op_type in _RECURRENT:
        # On an empty sequence, ONNX Runtime leaves an LSTM's cell state unwritten.
        return all(map(_is_finite, operands)) and bool(operands[0].size or not any(node.output[2:]))
    rounded = operands if _makes_integers(node) else operands[1:] if node.op_type in SAMPLING else []
    return all((np.abs(np.float64(x)) < 2**31).all() for x in rounded)


def _makes_integers(node):
    floats = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL)
    is_cast = node.op_type == "CastLike" or any(a.name == "to" and a.i not in floats for a in node.attribute)
    return is_cast or node.op_type.startswith(_ROUNDING)


def _minds_special_values(node):
    return _makes_integers(node) or node.op_type.startswith((*_ORDERING, *SAMPLING, *_RECURRENT))


def _parts_agree(parts, attributes, result):
    """An empty part of any shape is skipped, and its share of the result is left unwritten."""
    return len({tuple(np.delete(part.shape, attributes["axis"])) for part in parts}) == 1


def _shape_is_clear(operands, attributes, result):
    return not (attributes.get("allowzero") and {0, -1} <= set(operands[1]))


def _rows_exist(operands, attributes, result):
    """Indices into empty data are not checked, and neither are the lengths of the batch."""
    (data, indices), batch = operands, attributes.get("batch_dims", 0)
    return data.shape[:batch] == indices.shape[:batch] and all(data.shape[batch:][: indices.shape[-1]])


def _writes_once(operands, attributes, result):
    """Two indices mean one element where one counts from the end, and then any of their updates may win."""
    data, indices = operands[:2]
    rows = indices.reshape(-1, indices.shape[-1]) % np.maximum(data.shape[: indices.shape[-1]], 1)
    return attributes.get("reduction", b"none") != b"none" or len(np.unique(rows, axis=0)) == len(rows)


def _windows_fit(operands, attributes, result):
    """A window that is wider than the padded data is computed, and one of only -inf gives the lowest number."""
    sizes, kernel = np.array(operands[0].shape[2:]), np.array(attributes["kernel_shape"])
    padded = sizes + np.reshape(attributes.get("pads", [0, 0] * len(sizes)), (2, -1)).sum(0)
    fits = attributes.get("auto_pad", b"").startswith(b"SAME") or padded > (kernel - 1) * np.array(
        attributes.get("dilations", 1)
    )
    return np.all(fits) and _has_no_stand_in(operands, attributes, result)


def _has_no_stand_in(operands, attributes, result):
    return result.dtype.kind != "f" or not (result <= np.finfo(result.dtype).min).any()


def _has_a_variance(operands, attributes, result):
    """The kernel leaves out the standard's epsilon, and the standard's E[x²] - E[x]² cancels far from 0."""
    x, axes = np.float64(operands[0]), tuple(attributes.get("axes", (0, 2, 3)))
    return _is_finite(result) and (not x.size or (x.std(axes) > 0.01 * np.abs(x.mean(axes))).all())


_LENIENT = {
    "Concat": _parts_agree,
    "GatherND": _rows_exist,
    "GlobalMaxPool": _has_no_stand_in,
    "Reshape": _shape_is_clear,
    "ScatterND": _writes_once,
    # Its kernel broadcasts the data to the slope too.
    "PRelu": lambda operands, attributes, result: result.shape == operands[0].shape,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _windows_fit),
    # If an infinite key leaves a row no finite score, the kernel, the reference and the function's body all differ.
    "Attention": lambda operands, attributes, result: all(map(_is_finite, operands[:2])),
    "MeanVarianceNormalization": _has_a_variance,
    # Its kernel computes integers as floats.
    "Shrink": lambda operands, attributes, result: not (np.abs(np.float64(operands[0])) > 2**24).any(),
}
_JUDGED_INSIDE = {*_LENIENT, "LSTM", "ScatterElements"}
