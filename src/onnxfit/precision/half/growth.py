"""Finds the values that grow with a dynamic length. Samples are short, so no measured range shows them."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from onnxfit.analysis.ranges import SELECTING
from onnxfit.analysis.sums import SUMMING, summed_axes
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Unknown, Value

_SMALL = 16  # A Clip or a Mod bounds a value only if half is still fine-grained at that bound.
_FINE = 256  # Up to here, half's steps are an eighth or less.
_LONG = 1 << 20
_BOUNDED = frozenset(
    {"Acos", "Asin", "Asinh", "Atan", "Cos", "Erf", "HardSigmoid", "Hardmax", "Log", "OneHot", "Sigmoid", "Sign", "Sin"}
    | {"Softmax", "Softsign", "Tan", "Tanh", "GRU", "LSTM", "RNN", "ConstantOfShape", "EyeLike", "ReduceLogSum"}
    | {"And", "Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Not", "Or", "Xor"}
    | {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization", "RMSNormalization"}
    | {"MeanVarianceNormalization"}
)
_OF_FIRST_INPUT = SELECTING | {"CastLike", "Compress", "GridSample", "Pad", "Resize", "RoiAlign", "TopK", "Trilu"}
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Mul"})
_ACCUMULATING = SELECTING | {"Add", "Cast", "Concat", "Max", "Pad", "Sub", "Sum", "Where"}
_KEEPING_AXES = ("Cast", "Dropout", "Identity", "Mul", "Where")


@dataclass(frozen=True)
class Growth:
    """The size of a value goes as a length to the power of `degree`, which is negative for `1 / n`."""

    degree: float = 0
    is_certain: bool = False  # Otherwise it rests on what the data means, and is not followed through a layer.


def has_weights(node: Node) -> bool:
    """Whether it is a layer. The outer product of positions and rates is none."""
    if node.op in ("Einsum", "Gemm", "MatMul") and any(value.is_constant for value in node.inputs):
        try:
            return any(axis.length != 1 for axis in summed_axes(node))
        except Unknown:
            return True
    return node.op in ("Conv", "ConvTranspose", "GRU", "LSTM", "RNN")


class _Lengths(dict[str, int]):
    """Gives each symbol another length, near `scale`."""

    def __init__(self, scale: int) -> None:
        self.scale = scale

    def __missing__(self, name: str) -> int:
        return self.scale * (8 + zlib.crc32(name.encode(errors="replace")) % 8)


def degree_of(size: Dim | None) -> int:
    """2 for `H * W`, and 0 for a length such as `64 * n // n`, which only looks dynamic."""
    if size is None:
        return 1
    try:
        short, long, longer = (abs(dim.evaluate(size, _Lengths(scale))) for scale in (1, _LONG, 2 * _LONG))
    except ZeroDivisionError:
        return 1
    if short == long == longer:
        return 0
    return max(round(math.log2(longer / long)), 1) if long and longer else 1


def degree_along(value: Value, axes: Iterable[int] | slice) -> int:
    """Of the number of elements along some axes."""
    if value.shape is None:
        return 1
    return sum(map(degree_of, value.shape[axes] if isinstance(axes, slice) else [value.shape[axis] for axis in axes]))


def degree_of_terms(node: Node) -> int:
    """Of the number of terms in each of the node's sums. A weighted average, as in attention, does not count."""
    try:
        summed = summed_axes(node)
    except Unknown:
        return 0 if has_weights(node) else 1
    return sum(
        degree_of(axis.length)
        for axis in summed
        if not any(_sums_to_one(value, index - value.rank) for value, index in axis.places)
    )


def _divides_by_its_sum(node: Node) -> bool:
    """The last step of a Softmax that is spelled out."""
    total = node.inputs[1].made_by("ReduceSum") if node.op == "Div" else None
    return total is not None and total.inputs[0] is node.inputs[0]


def _sums_to_one(value: Value, axis: int, depth: int = 6) -> bool:
    """Whether it comes from weights that are normalised along `axis`, which counts from the back."""
    node = value.producer
    if node is None or not depth or value.shape is None or value.rank < -axis or node.input(0).shape is None:
        return False
    x = node.inputs[0]
    if node.op == "Softmax":
        return value.axis(node.attr("axis")) == value.rank + axis
    if _divides_by_its_sum(node):
        return node.inputs[1].shape is not None and node.inputs[1].dims[axis:][:1] == (1,)
    if node.op in _KEEPING_AXES:
        return any(_sums_to_one(operand, axis, depth - 1) for operand in node.inputs)
    if node.op == "Transpose":
        order = node.ints("perm") or range(x.rank - 1, -1, -1)
        return _sums_to_one(x, order[axis] - x.rank, depth - 1)
    if node.op in ("Expand", "Reshape", "Squeeze", "Unsqueeze"):
        same = [index - x.rank for index, size in enumerate(x.dims) if size == value.dims[axis]]
        return _sums_to_one(x, axis if axis in same or not same else same[-1], depth - 1)
    return False


def _may_align(node: Node) -> bool:
    """A product with a computed mask may pick one row each time, as where speech repeats each phoneme."""
    return node.op == "MatMul" and any(map(_is_a_mask, node.inputs))


def _is_a_mask(value: Value, depth: int = 14) -> bool:
    node = value.producer
    if value.dtype == dtypes.BOOL or value.made_by("OneHot"):
        return True
    if node is None or not depth:
        return False
    if node.op in SELECTING or node.op in ("Cast", "Pad"):
        return _is_a_mask(node.inputs[0], depth - 1)
    return node.op in ("Mul", "Sub") and all(_is_a_mask(operand, depth - 1) for operand in node.inputs)


def find_growth(graph: Graph, counts: Iterable[Value], through_layers: bool = True) -> dict[Value, Growth]:
    """The values that grow or shrink. `counts` are the inputs that may hold positions or lengths."""
    analysis = _Analysis(through_layers)
    analysis.found.update(dict.fromkeys(counts, Growth(1)))
    analysis.graph(graph)
    return {value: growth for value, growth in analysis.found.items() if growth.degree}


def _largest(growths: Sequence[Growth]) -> Growth:
    return max(growths, key=lambda growth: (growth.degree, growth.is_certain), default=Growth())


def _product(growths: Sequence[Growth]) -> Growth:
    return Growth(sum(g.degree for g in growths), any(g.is_certain and g.degree for g in growths))


def _power(growth: Growth, exponent: float) -> Growth:
    return replace(growth, degree=growth.degree * exponent)


def _is_small(number: float | None) -> bool:
    return number is not None and abs(number) <= _SMALL


def _holds_large_numbers(table: Value) -> bool:
    if table.dtype not in dtypes.NATIVE or not table.count:
        return False
    array = table.array
    return _FINE < array.max().item() < math.inf


def _accumulates(before: Value, after: Value) -> bool:
    """Whether an iteration adds something to a carried value."""
    pending = [(after, False)]
    seen = set(pending)
    for value, is_added in pending:
        if value is before and is_added:
            return True
        if (node := value.producer) and node.op in _ACCUMULATING:
            new = {(operand, is_added or node.op in ("Add", "Sub", "Sum")) for operand in node.inputs} - seen
            seen |= new
            pending += new
    return False


class _Analysis:
    def __init__(self, through_layers: bool) -> None:
        self.through_layers = through_layers
        self.found: dict[Value, Growth] = {}

    def of(self, value: Value) -> Growth:
        return self.found.get(value, Growth())

    def graph(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.op == "If":
                for branch in node.subgraphs:
                    self.graph(branch)
                for value, *results in zip(node.outputs, *(branch.outputs for branch in node.subgraphs)):
                    self.found[value] = _largest([self.of(result) for result in results])
            elif node.op in ("Loop", "Scan"):
                self._loop(node)
            else:
                self.found.update({x: self._result(node, x) for x in node.outputs if x and not x.is_constant})

    def _loop(self, node: Node) -> None:
        body = node.attrs["body"]
        self.found.update({inner: self.of(outer) for inner, outer in zip(body.inputs, node.inputs)})
        if node.op == "Loop":
            is_long = not node.input(0).is_constant
            self.found[body.inputs[0]] = Growth(int(is_long), True)
            states, results = body.inputs[2:], body.outputs[1:]
        else:
            scanned = node.attr("num_scan_inputs")
            is_long = degree_along(node.inputs[-scanned], node.ints("scan_input_axes")[:1] or [0]) > 0
            states, results = body.inputs[:-scanned], body.outputs
        self.graph(body)
        before = [self.of(state) for state in states]
        for state, result in zip(states, results):
            self.found[state] = _largest([self.of(state), self.of(result)])
            if is_long and _accumulates(state, result):
                self.found[state] = _product([self.of(state), Growth(1, True)])
        if before != [self.of(state) for state in states]:
            self.graph(body)
        self.found.update({outer: self.of(inner) for outer, inner in zip(node.outputs, results)})

    def _result(self, node: Node, value: Value) -> Growth:
        x, op = node.input(0), node.op
        if value.symbolic is not None and None not in (sizes := value.symbolic.reshape(-1).tolist()):
            return Growth(max(map(degree_of, sizes), default=0), True)
        if op in ("ArgMax", "ArgMin") or (op == "TopK" and value is not node.output):
            return Growth(degree_along(x, [node.attr("axis")]), True)
        if op in ("NonMaxSuppression", "NonZero", "Shape", "Size"):
            return Growth(min(degree_along(x, slice(None)), 1), True)
        if op in _BOUNDED or self._is_clamped(node) or _divides_by_its_sum(node):
            return Growth()
        if self._reads_stored_positions(node):
            return Growth(1, True)
        growth = self._arithmetic(node)
        if has_weights(node) and not (growth.is_certain and self.through_layers):
            return Growth()
        return growth

    def _reads_stored_positions(self, node: Node) -> bool:
        """Such as the first `n` of `arange(8192)`, whose large numbers no short sample reaches."""
        if node.op not in ("Gather", "Slice") or not node.inputs[0].is_constant:
            return False
        table, reach = node.inputs[0], _largest([self.of(value) for value in node.inputs[1:]])
        is_a_row = table.count == max(table.sizes, default=1)
        return reach.degree > 0 and (reach.is_certain or is_a_row) and _holds_large_numbers(table)

    def _is_clamped(self, node: Node) -> bool:
        if node.op == "Clip":
            bounds = (node.operand(name).scalar if node.operand(name) else node.attr(name) for name in ("min", "max"))
            return all(map(_is_small, bounds))
        return node.op == "Mod" and _is_small(node.inputs[1].scalar)

    def _arithmetic(self, node: Node) -> Growth:
        op, operands = node.op, [self.of(value) for value in node.inputs]
        if not operands:
            return Growth()
        first = operands[0]
        if op in SUMMING or op in _PRODUCTS:
            terms = Growth(degree_of_terms(node) if op in SUMMING else 0, not _may_align(node))
            if op in ("ReduceL2", "ReduceSumSquare"):
                return _power(_product([first, first, terms]), 0.5 if op == "ReduceL2" else 1)
            factors = operands if op == "Einsum" else operands[:2] if op in _PRODUCTS else [first]
            biases = operands[2:] if op != "Einsum" else []
            return _largest([_product([*factors, terms]), *biases])
        if op in ("Div", "Reciprocal"):
            return _product([*operands[:-1], _power(operands[-1], -1)])
        if op == "Sqrt":
            return _power(first, 0.5)
        if op == "Pow" and (exponent := node.inputs[1].scalar) is not None:
            return _power(first, exponent)
        if op in _OF_FIRST_INPUT:
            return first
        if op.startswith("Scatter"):
            # How many updates meet in one place is up to the data.
            meeting = degree_along(node.inputs[2], slice(None)) if node.attr("reduction") == "add" else 0
            return _largest([first, _product([operands[2], Growth(min(meeting, 1))])])
        values = node.inputs[1:] if op == "Where" else node.inputs[:2] if op == "Range" else node.inputs
        return _largest([self.of(value) for value in values if value and value.scalar != 0])
