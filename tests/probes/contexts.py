"""Where a node can stand. Each function takes the results of the nodes from `start` on, and returns new ones."""

import numpy as np
from onnx import TensorProto

from probes.graph import walk
from probes.tensors import derive, is_static, require


def alone(b, start, results):
    return results


def beside_its_input(b, start, results):
    require(b.subject in b.inputs)
    return [*results, b.subject]


def followed(b, start, results):
    """A parser treats a result that is read otherwise than one that is an output."""
    return b.evaluate([b.emit("Neg" if y.dtype.kind == "f" else "Identity", y) for y in results])


def in_branch(b, start, results):
    """Both branches hold the node, so that each feed meets it."""
    start = b.pick(start, b.nodes.index(b.main))
    nodes = b.nodes[start:]
    then = b.subgraph(start, [], [(y.name, y.dtype, y.shape) for y in results])
    b.nodes += nodes
    negated = [(b.emit("Neg", y) if y.dtype.kind == "f" else y.name, y.dtype, y.shape) for y in results]
    otherwise = b.subgraph(start, [], negated)
    _rename(otherwise, {name: b.name() for node in walk(otherwise.node) for name in node.output if name})
    condition = b.input([np.array(True), np.array(False)])
    return b.evaluate(b.emit("If", condition, then_branch=then, else_branch=otherwise, outputs=len(results)))


def in_loop(b, start, results):
    """The node reads a carried value. The trip count is dynamic, or else the loop would be unrolled."""
    start, x, scans = b.nodes.index(b.main), b.subject, b.chance(0.3)
    require(x and x.name in b.main.input)
    state, condition = (b.name(), x.dtype, x.shape), b.name()
    inputs = [(b.name(), np.int64, []), (condition, bool, []), state]
    inputs += [] if scans else [(b.name(), y.dtype, y.shape) for y in results]
    outputs = [(b.emit("Identity", condition), bool, []), (b.emit("Identity", state[0]), x.dtype, x.shape)]
    body = b.subgraph(start, inputs, outputs + [(y.name, y.dtype, y.shape) for y in results])
    _rename(body, {x.name: state[0]})
    initial = [] if scans else [b.tensor(y.shape, y.dtype) for y in results]
    names = b.emit("Loop", b.integers((2, 3)), np.array(True), x, *initial, body=body, outputs=1 + len(results))
    return b.evaluate(names[1:])


def as_shape(b, start, results):
    y = results[0]
    require(y.rank < 2 and is_static(y.shape) and 0 < y.samples[0].size <= 4 and y.within(-60, 60))
    name = y.name
    if y.dtype.kind == "f":
        distances = np.abs(np.concatenate([sample - np.round(sample) for sample in y.samples], None))
        require(((distances == 0) | (distances > 0.01)).all())
    if y.dtype != np.int64:
        name = b.emit("Cast", name, to=TensorProto.INT64)
    if y.rank == 0:
        name = b.emit("Reshape", name, [1])
    values = np.array([sample.astype(np.int64).ravel() for sample in y.samples])
    if values.min() < 1 or values.prod(1).max() > 200:
        name, values = b.emit("Add", name, 1 - values.min(0)), values + 1 - values.min(0)
    require(values.prod(1).max() <= 200)
    b.in_shapes, rank = False, values.shape[1]
    reader = b.pick("ConstantOfShape", "Expand", "Reshape", "Slice" if b.opset >= 10 else "Expand")
    if reader == "ConstantOfShape":
        return b.evaluate(b.emit(reader, name, value=b.stored(np.ones(1, np.float32))))
    shape = {"Expand": [1], "Reshape": [derive(int, tuple(values.prod(1)))], "Slice": values.max(0).tolist()}[reader]
    x = b.tensor(shape, np.float32, usual="input")
    operands = ([0] * rank, name, list(range(rank))) if reader == "Slice" else (name,)
    return b.evaluate(b.emit(reader, x, *operands))


def _rename(graph, names):
    graphs = [graph, *(attribute.g for node in walk(graph.node) for attribute in node.attribute)]
    for node in walk(graph.node):
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for output in (output for inner in graphs for output in inner.output):
        output.name = names.get(output.name, output.name)
