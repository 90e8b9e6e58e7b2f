"""If, Loop and Scan."""

import numpy as np

from probes.builder import maker
from probes.tensors import is_static, onnx_type

_TYPES = "float32 float16 int32 int64"


def _step(b, x, name):
    """The name of something computed from `name`, with the shape and type of `x`."""
    if x.dtype.kind == "f" and b.chance(0.5):
        return b.emit(b.pick("Tanh", "Relu", "Neg", "Sigmoid"), name)
    if x.dtype.kind == "f" and x.rank > 1 and is_static(x.shape[-1:]) and b.chance(0.3):
        return b.emit("MatMul", name, b.tensor(x.shape[-1:] * 2, span=(-0.5, 0.5)))
    return b.emit(b.pick("Add", "Sub"), name, b.pick(x, np.array(2, x.dtype)))


def _branch(b, x, count):
    start, names = len(b.nodes), []
    for _ in range(count):
        kind = b.pick("computed", odd=("constant", "outer", "chained"))
        if kind == "constant" and is_static(x.shape):
            names.append(b.emit("Constant", value=b.stored(np.ones(x.shape, x.dtype))))
        elif kind == "outer":
            names.append(b.emit("Identity", x))
        else:
            source = names[-1] if kind == "chained" and names else b.pick(x.name, x.name, None) or _step(b, x, x)
            names.append(_step(b, x, source))
    if b.chance(0.3):
        b.random.shuffle(names)
    outputs = [(name, x.dtype, x.shape) for name in names]
    if x.rank and b.chance(0.04):
        outputs[0] = (b.emit("Concat", names[0], x, axis=0), x.dtype, [None, *x.shape[1:]])
    return b.subgraph(start, [], outputs)


@maker("If")
def if_(b, op):
    x, count = b.data((0, 4), types=_TYPES), b.pick(1, 1, 2, 3)
    kind, shape = b.pick("input", "input", "computed", "shape", "constant"), b.pick([], [], [1])
    if kind == "shape":
        condition = b.emit("Greater", b.integers([(2, 3)] if shape else (2, 3)), 2)
    else:
        first = b.chance(0.5)
        condition = b.tensor(shape, bool, usual=kind, fill=lambda lengths, feed: np.full(lengths, first != feed))
    return b.node(op, condition, then_branch=_branch(b, x, count), else_branch=_branch(b, x, count), outputs=count)


@maker("Loop")
def loop(b, op):
    x, kind = b.data((0, 3), types=_TYPES), b.pick("for", "for", "for", "while", "both")
    trips = None if kind == "while" else b.integers(b.pick(3, (2, 4), (2, 4), (3, 4), odd=(0, 1, (0, 2))))
    limit = None if kind == "for" else b.integers(b.pick(2, (2, 3)))
    keeps_going = np.array(True) if limit or b.chance(0.7) else None
    start, counter, condition, state = len(b.nodes), b.name(), b.name(), b.name()
    grows = x.rank > 0 and b.odd()
    shape = [None, *x.shape[1:]] if grows else x.shape
    following = b.emit("Concat", state, x, axis=0) if grows else _step(b, x, state)
    if b.chance(0.3):
        following = b.emit("Add", following, b.emit("Cast", counter, to=onnx_type(x.dtype)))
    carried = [(x, (state, x.dtype, shape), (following, x.dtype, shape))]
    if limit:
        count = b.name()
        counted = b.emit("Add", count, 1)
        carried.append((np.int64(0), (count, np.int64, []), (counted, np.int64, [])))
    proceeds = b.emit("Less", counted, limit) if limit else b.emit("Identity", condition)
    scans = [(_step(b, x, following), x.dtype, x.shape)] if not grows and b.chance(0.35) else []
    if scans and not limit and b.opset >= 11 and b.odd():
        carried, b.nodes = [], b.nodes[:start]
        proceeds, scans = b.emit("Identity", condition), [(_step(b, x, x), x.dtype, x.shape)]
    inputs = [(counter, np.int64, []), (condition, bool, []), *(entry[1] for entry in carried)]
    body = b.subgraph(start, inputs, [(proceeds, bool, []), *(entry[2] for entry in carried), *scans])
    return b.node(
        op, trips, keeps_going, *(entry[0] for entry in carried), body=body, outputs=len(carried) + len(scans)
    )


@maker("Scan")
def scan(b, op):
    x = b.data((1, 4), types=_TYPES)
    axis = b.pick(0, b.axis(x.rank))
    shape = [length for place, length in enumerate(x.shape) if place != axis % x.rank]
    initial = [] if b.odd() else [b.tensor(shape, usual=b.pick("constant", "input"))]
    scanned = [x, b.tensor(x.shape, usual="input")] if b.chance(0.25) else [x]
    start, names = len(b.nodes), [b.name() for _ in initial + scanned]
    total = b.emit("Add", names[0], names[-1])
    if len(names) == 3:
        total = b.emit("Sub", total, names[1])
    results, options = [total] if initial else [], {}
    if not initial or b.chance(0.7):
        results.append(b.emit("Mul", total, np.array(2, x.dtype)))
        options = {"scan_output_axes": b.maybe([b.axis(x.rank)]), "scan_output_directions": b.maybe([0], [1])}
    body = b.subgraph(start, *([(name, x.dtype, shape) for name in group] for group in (names, results)))
    options["scan_input_axes"] = [axis] * len(scanned) if axis or b.chance(0.3) else None
    options["scan_input_directions"] = b.maybe([b.pick(0, 1) for _ in scanned])
    return b.node(op, *initial, *scanned, body=body, num_scan_inputs=len(scanned), outputs=len(results), **options)
