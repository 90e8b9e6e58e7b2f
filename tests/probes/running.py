"""What a model computes, by ONNX Runtime with no optimisation, or by ONNX's reference where that has no kernel."""

import re
from copy import deepcopy

import numpy as np
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from onnxfit.backports import ignoring_warnings

onnxruntime.set_default_logger_severity(4)

_RANDOM = ("Bernoulli", "Multinomial", "Random")
_NO_KERNEL = re.compile(
    r"NOT_IMPLEMENTED|Batchwise recurrent|Unsupported pooling size|mode only supports|official support"
    r"|size_ % 2|NumDimensions\(\) == 4"
)


class CannotRun(Exception):
    pass


class LRN(OpRun):
    """ONNX Runtime takes only odd windows on images, and ONNX's reference only images."""

    def _run(self, x, alpha, beta, bias, size):
        squares = np.square(x.astype(np.float64))
        sums = [squares[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1].sum(1) for c in range(x.shape[1])]
        return ((x / (bias + alpha / size * np.stack(sums, 1)) ** beta).astype(x.dtype),)


def _seeded(model):
    """The generator draws by the values that it sees, so random operators have to give the same ones each time."""
    if not _unseeded_nodes(model.graph):
        return model
    model = deepcopy(model)
    for node in _unseeded_nodes(model.graph):
        node.attribute.append(helper.make_attribute("seed", 1.0))
    return model


def _unseeded_nodes(graph):
    found = []
    for node in graph.node:
        if node.op_type.startswith(_RANDOM) and all(attribute.name != "seed" for attribute in node.attribute):
            found.append(node)
        found += [inner for attribute in node.attribute for inner in _unseeded_nodes(attribute.g)]
    return found


class Session:
    def __init__(self, model):
        self._names, options = [output.name for output in model.graph.output], onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.enable_mem_reuse = False  # It would take axes of one name to be equal.
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise CannotRun(error) from error

    def run(self, feed):
        try:
            return dict(zip(self._names, self._session.run(self._names, feed)))
        except Exception as error:
            raise CannotRun(error) from error


def exposed(model):
    """With every tensor of its graph as an output."""
    model, known = deepcopy(model), {output.name for output in model.graph.output} | {""}
    for node in model.graph.node:
        if "Sequence" not in node.op_type or node.op_type in ("ConcatFromSequence", "ReverseSequence", "SequenceAt"):
            model.graph.output.extend(helper.make_empty_tensor_value_info(y) for y in node.output if y not in known)
    return model


def run(model, feeds, or_reference=True):
    """The outputs by name, for each feed. The reference has faults, such as in Loop, so it suits only small models."""
    model = _seeded(model)
    names = [output.name for output in model.graph.output]
    try:
        session = Session(model)
        return [session.run(feed) for feed in feeds]
    except CannotRun as error:
        has_loop = any(node.op_type == "Loop" for node in model.graph.node)
        if has_loop or not or_reference or not _NO_KERNEL.search(str(error)):
            raise
    try:
        with ignoring_warnings():
            evaluator = ReferenceEvaluator(model, new_ops=[LRN])
            return [dict(zip(names, map(np.asarray, evaluator.run(names, feed)))) for feed in feeds]
    except Exception as error:
        raise CannotRun(error) from error


def as_bound(model, feed):
    """A fitted model may take an input in another type, where the target cannot bind the original's."""
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    return {
        name: np.asarray(data, helper.tensor_dtype_to_np_dtype(types[name]))
        for name, data in feed.items()
        if name in types
    }


def difference(expected, outputs, rtol, atol):
    """How the outputs of one feed are wrong, if they are."""
    for name, right in expected.items():
        if name not in outputs:
            return f"{name} is missing"
        got = outputs[name]
        if got.shape != right.shape:
            return f"{name} has shape {got.shape}, not {right.shape}"
        if np.array_equal(got, right):  # Most are, and this is much the cheaper test.
            continue
        limits = (0, 0) if right.dtype.kind in "biu" else (rtol, atol)
        got, right = got.astype(np.float64), right.astype(np.float64)
        if (wrong := ~np.isclose(got, right, *limits, equal_nan=True)).any():
            return f"{name} holds {got[wrong][0]:.5g}, not {right[wrong][0]:.5g}"
    return None
