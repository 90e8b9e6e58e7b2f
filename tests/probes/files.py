"""Models from files, as probes."""

import json
from random import Random

import numpy as np
import onnx
from onnx import helper

from probes.probe import Probe
from probes.running import run
from probes.tensors import draw

SUFFIXES = ("", ".2", ".3", ".4")


def _arrays(folder, stem):
    paths = (folder / f"{stem}{suffix}.npz" for suffix in SUFFIXES)
    return [dict(np.load(path)) for path in paths if path.exists()]


def case(folder):
    """A folder with model.onnx, inputs.npz, expected.npz and case.json. More feeds are in inputs.2.npz and so on."""
    model, settings = onnx.load(folder / "model.onnx"), json.loads((folder / "case.json").read_text())
    operators = {node.op_type for node in model.graph.node} - {"Constant"}
    samples = list(zip(_arrays(folder, "inputs"), _arrays(folder, "expected")))
    operator = operators.pop() if len(operators) == 1 else "graph"
    return Probe(folder.name, operator, model, samples, settings.get("rtol", 1e-3), settings.get("atol", 1e-4))


def real_model(path, seed=0):
    """Its feeds are in NAME.npz, NAME.2.npz and so on, or else drawn."""
    model = onnx.load(path)
    feeds = _arrays(path.parent, path.stem) or [_drawn_feed(model, Random(seed))]
    outputs = run(model, feeds)
    finite = [np.abs(y[np.isfinite(y)]).max(initial=0) for y in outputs[0].values() if y.dtype.kind == "f"]
    has_halves = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
    tolerance = 2e-2 if has_halves else 1e-3
    return Probe(path.stem, path.stem, model, list(zip(feeds, outputs)), tolerance, tolerance * max(finite, default=1))


def _drawn_feed(model, random):
    stored, feed = {tensor.name for tensor in model.graph.initializer}, {}
    for value in model.graph.input:
        if value.name not in stored:
            stated = value.type.tensor_type
            shape = [axis.dim_value or (64 if place else 1) for place, axis in enumerate(stated.shape.dim)]
            feed[value.name] = draw(random, shape, helper.tensor_dtype_to_np_dtype(stated.elem_type), (0, 1))
    return feed
