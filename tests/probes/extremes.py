"""Inputs at the edges of what a model takes, each with the outputs of the original. Nothing here asks onnxfit."""

import faulthandler
import multiprocessing
import os
from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from probes.graph import walk
from probes.running import CannotRun, Session, difference
from probes.tensors import shake

LARGE = 2**24 + 1

# The standard does not say what these make of NaN.
_ORDERING = (
    "ArgM", "Celu", "Clip", "Elu", "GlobalMax", "GRU", "Hard", "LeakyRelu", "Lp", "LSTM", "Max", "Min", "PRelu",
    "ReduceLogSumExp", "ReduceM", "Relu", "RNN", "Scatter", "Selu", "Shrink", "Sign", "Thresholded", "TopK",
)  # fmt: skip
# These make integers or positions of floats, which have to be finite: any operand, or any but the first.
_ROUNDING = ("DynamicQuantize", "OneHot", "Quantize", "Range")
SAMPLING = ("DeformConv", "GridSample", "Resize", "Upsample")


class Edge(NamedTuple):
    kind: str  # empty, one, unequal, infinite, nan or large
    feed: dict
    expected: dict
    tensors: dict  # All of the main graph's, by name.


def edges_of(probe):
    """Those on which the original runs and has one right answer.

    ONNX Runtime aborts on some empty tensors, so a child tries them, and another goes on after one that dies.
    """
    context, found, candidates = multiprocessing.get_context("fork"), [], list(_candidates(probe))
    while candidates:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_try_each, args=[probe, candidates, theirs])
        child.start()
        theirs.close()
        with suppress(EOFError):
            while candidates:
                candidates.pop(0)
                found.append(ours.recv())
        child.join()
    return [edge for edge in found if edge]


def _try_each(probe, candidates, pipe):
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    open_session = cache(lambda: Session(_exposed(probe.model)))
    for kind, feed in candidates:
        edge = None
        with suppress(CannotRun):
            tensors = feed | open_session().run(feed)
            if _is_defined(probe.model, tensors) and _is_stable(probe, open_session(), feed, tensors):
                edge = Edge(kind, feed, {y.name: tensors[y.name] for y in probe.model.graph.output}, tensors)
        pipe.send(edge)


def _exposed(model):
    model, known = deepcopy(model), {output.name for output in model.graph.output} | {""}
    for node in model.graph.node:
        if "Sequence" not in node.op_type or node.op_type in ("ConcatFromSequence", "ReverseSequence", "SequenceAt"):
            model.graph.output.extend(helper.make_empty_tensor_value_info(y) for y in node.output if y not in known)
    return model


def _candidates(probe):
    feed, axes = probe.samples[0][0], defaultdict(list)
    for value in probe.model.graph.input:
        for axis, entry in enumerate(value.type.tensor_type.shape.dim):
            if entry.dim_param:
                axes[entry.dim_param].append((value.name, axis))
    groups = [*axes.values(), [place for places in axes.values() for place in places]][: 2 * len(axes) - 1]
    for places in groups:
        yield "empty", _resized(feed, places, 0)
        yield "one", _resized(feed, places, 1)
    for place in (place for places in axes.values() if len(places) > 1 for place in places[:3]):
        yield "unequal", _resized(feed, [place], 1)
        yield "unequal", _resized(feed, [place], feed[place[0]].shape[place[1]] + 3)
    for name, data in [(name, data) for name, data in feed.items() if data.size > 4][:2]:
        if data.dtype.kind == "f":
            yield "infinite", feed | {name: _marked(data, [0], -np.inf)}
            yield "infinite", feed | {name: _marked(data, [data.size // 2, -1], -np.inf)}
            yield "nan", feed | {name: _marked(data, [data.size // 3], np.nan)}
        elif data.dtype.kind == "i" and data.itemsize >= 4:
            yield "large", feed | {name: data + LARGE}


def _resized(feed, places, length):
    feed = dict(feed)
    for name, axis in places:
        feed[name] = np.take(feed[name], np.arange(length), axis, mode="wrap")
    return feed


def _marked(data, places, value):
    data = data.copy()
    data.flat[places] = value
    return data


def _is_defined(model, tensors):
    """Whether the standard gives the run one meaning."""
    is_finite = all(np.isfinite(x).all() for x in tensors.values())
    if any(_overflows(x) for x in tensors.values()):
        return False
    for node in model.graph.node:
        operands = [tensors[name] for name in node.input if name in tensors]
        nested = [inner for inner in walk([node]) if inner is not node]
        if not is_finite and any(map(_minds_special_values, nested)):
            return False
        if node.op_type.startswith(_ORDERING) and any(np.isnan(x).any() for x in operands):
            return False
        positions = [tensors.get(name, 0) for name in node.input[1:]] if node.op_type in SAMPLING else []
        if not all((np.abs(np.float64(x)) < 2**31).all() for x in (operands if _makes_integers(node) else positions)):
            return False
        if node.op_type == "Concat" and not _are_joinable(operands, node.attribute[0].i):
            return False
        if any(a.name == "allowzero" and a.i for a in node.attribute) and {0, -1} <= set(
            tensors.get(node.input[1], ())
        ):
            return False
    return True


def _overflows(x):
    """ONNX Runtime computes some integers as doubles, which saturate or round where others wrap."""
    return (
        x.dtype.kind == "i" and x.itemsize >= 4 and (np.abs(np.float64(x)) >= min(np.iinfo(x.dtype).max, 2**53)).any()
    )


def _makes_integers(node):
    floats = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL)
    is_cast = node.op_type == "CastLike" or any(a.name == "to" and a.i not in floats for a in node.attribute)
    return is_cast or node.op_type.startswith(_ROUNDING)


def _minds_special_values(node):
    return _makes_integers(node) or node.op_type.startswith((*_ORDERING, *SAMPLING))


def _are_joinable(parts, axis):
    """ONNX Runtime skips an empty part of any shape, and leaves its share of the result unwritten."""
    return len({tuple(np.delete(part.shape, axis)) for part in parts}) <= 1


def _is_stable(probe, session, feed, tensors):
    """Where a little noise changes a result, a right implementation that rounds otherwise would look wrong."""
    noise = 3e-3 if probe.rtol > 1e-3 else 2e-5
    for sign in (1, -1):
        shaken = session.run({name: shake(data, sign * noise) for name, data in feed.items()})
        if difference({name: tensors[name] for name in shaken}, shaken, probe.rtol / 2, probe.atol / 2):
            return False
    return True
