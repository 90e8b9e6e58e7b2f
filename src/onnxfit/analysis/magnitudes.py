"""Follows numbers through a graph, to find where 64-bit integer arithmetic leaves 32 bits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from onnxfit.analysis import spans
from onnxfit.analysis.dependence import sizing_inputs
from onnxfit.analysis.infer import Inference
from onnxfit.analysis.ranges import SELECTING
from onnxfit.analysis.spans import ORDINARY_LENGTH, Span, hull, ordinary, span_of
from onnxfit.analysis.sums import SUMMING
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import INT32_MAX, INT32_MIN, Dim
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import ABSENT, Unknown, Value
from onnxfit.ops.registry import KERNELS

WIDE = frozenset({dtypes.INT64, dtypes.UINT32, dtypes.UINT64})
_ENLARGING = SUMMING | {"Abs", "Add", "BitShift", "Cast", "CastLike", "Mul", "Neg", "Pow", "ReduceProd", "Sub", "Sum"}
_ENLARGING |= {"ScatterElements", "ScatterND"}
_INDEX_ARITHMETIC = SELECTING | {"Add", "Cast", "Concat", "CumSum", "MatMul", "Mul", "ReduceSum", "Sub", "Sum", "Where"}
_MOST_EVALUATED_ELEMENTS = 1 << 22
_ROUNDS, _NESTED_ROUNDS = 64, 4  # Iterations of a loop that are followed. The rest is extrapolated.


@dataclass(frozen=True)
class Overflow:
    reaches: float
    is_computed: bool  # From the given inputs. Otherwise it is an estimate.


def beyond_32_bits(span: Span) -> float | None:
    return span.high if span.high > INT32_MAX else span.low if span.low < INT32_MIN else None


def find_overflows(graph: Graph, given: Sequence[Mapping[str, Array]]) -> dict[Node, Overflow]:
    """The nodes that are the first to leave 32 bits, on the given inputs or on ordinary ones."""
    suspects = {node for node in graph.walk() if _can_overflow(node)}
    if not suspects:
        return {}
    found: dict[Node, Overflow] = {}
    needed, indices = _sources(suspects, graph), _indices(graph)
    for feeds in (*given, {}):
        trace = _Trace(graph, feeds, suspects, needed)
        trace.graph(graph, is_sure=bool(feeds))
        for node, overflow in trace.found.items():
            # A run that succeeds keeps its sizes and indices within its tensors.
            is_plausible = node.output not in indices and not _sizes_in(node.output)
            if (overflow.is_computed or is_plausible) and not (node in found and found[node].is_computed):
                found[node] = overflow
    return found


def _can_overflow(node: Node) -> bool:
    return node.op in _ENLARGING and node.output.dtype in WIDE and not node.output.is_constant


def _sources(suspects: set[Node], graph: Graph) -> set[Node]:
    """The nodes whose numbers these depend on. A node with subgraphs counts as a whole."""
    owners = [node for node in graph.walk() if node.subgraphs and not suspects.isdisjoint(node.nested())]
    pending = [*suspects, *owners]
    seen = set(pending)
    for node in pending:
        if node.op not in ("Shape", "Size"):
            new = {value.producer for inner in node.nested() for value in inner.inputs if value.producer} - seen
            seen |= new
            pending += new
    return seen


def _indices(graph: Graph) -> set[Value]:
    """The values that are summed or multiplied into an index or a size."""
    pending = [node.inputs[1] for node in graph.walk() if node.op.startswith(("Gather", "Scatter")) and node.schema]
    pending += [value for node in graph.walk() for value in sizing_inputs(node)]
    seen = set(pending)
    for value in pending:
        if (node := value.producer) and node.op in _INDEX_ARITHMETIC:
            new = set(node.inputs) - seen
            seen |= new
            pending += new
    return seen


def _sizes_in(value: Value) -> list[Dim]:
    """Its elements, if all of them follow from the lengths of axes."""
    sizes = [] if value.symbolic is None else value.symbolic.reshape(-1).tolist()
    return [] if None in sizes else sizes


def _known(array: Array, dtype: int) -> Value:
    value = Value("known")
    value.dtype, value.shape, value.compute = dtype, array.shape, lambda: array
    return value


class _Trace:
    """One pass over the graph: with the elements themselves where kernels can compute them, and estimates elsewhere."""

    def __init__(self, graph: Graph, feeds: Mapping[str, Array], suspects: set[Node], needed: set[Node]) -> None:
        self.suspects, self.needed = suspects, needed
        self.found: dict[Node, Overflow] = {}
        fed = [value for value in graph.inputs if value.name in feeds and value.dtype in dtypes.NATIVE]
        self.spans = {value: span_of(feeds[value.name]) for value in fed}
        self.sizes = {str(size): n for value in fed for size, n in zip(value.shape or (), feeds[value.name].shape)}
        self.rounds = _ROUNDS

    def of(self, value: Value) -> Span:
        if value not in self.spans:
            self.spans[value] = ordinary(value)
            with suppress(Unknown):
                if value.is_constant and value.dtype in dtypes.NATIVE and value.count <= _MOST_EVALUATED_ELEMENTS:
                    self.spans[value] = span_of(value.array)
        return self.spans[value]

    def length(self, size: Dim) -> int:
        try:
            return dim.evaluate(size, self.sizes)
        except (KeyError, ZeroDivisionError):
            return ORDINARY_LENGTH

    def graph(self, graph: Graph, is_sure: bool) -> None:
        """`is_sure` says that the given inputs do run these nodes."""
        for node in graph.nodes:
            if not node.alive or node not in self.needed or all(value.is_constant for value in node.outputs):
                continue
            if node.op == "If":
                results = self._branches(node, is_sure)
            elif node.op == "Loop" or (node.op == "Scan" and node.since >= 9):
                results = self._iterations(node, is_sure)
            else:
                results = self._results(node)
            self.spans.update(zip(node.outputs, results))
            if node in self.suspects:
                self._judge(node, is_sure)

    def _judge(self, node: Node, is_sure: bool) -> None:
        result = self.of(node.output)
        reaches = beyond_32_bits(result)
        if reaches is None or any(beyond_32_bits(self.of(x)) for x in node.inputs if x.dtype in WIDE):
            return
        if node not in self.found or not self.found[node].is_computed:
            self.found[node] = Overflow(reaches, is_sure and result.array is not None)

    def _results(self, node: Node) -> list[Span]:
        results = [ordinary(value) for value in node.outputs]
        if node.op in ("Shape", "Size") or _sizes_in(node.output):
            return [self._lengths(value) for value in node.outputs]
        if node.output.dtype != dtypes.BOOL:
            with suppress(Unknown, IndexError):  # An axis that is out of range fails the run in any case.
                if estimated := spans.estimate(node, self.of, self.length):
                    results[0] = estimated
                    results = [estimated] * len(results) if node.op == "Split" else results
        # A power or a product may wrap in 64 bits too, and come out small.
        if node.op in ("Pow", "ReduceProd") and results[0].size >= 2**63:
            return results
        return self._evaluated(node) or results

    def _lengths(self, value: Value) -> Span:
        if sizes := _sizes_in(value):
            with suppress(KeyError, ZeroDivisionError, OverflowError):
                lengths = [dim.evaluate(size, self.sizes) for size in sizes]
                return span_of(np.array(lengths, dtypes.to_numpy(value.dtype)).reshape(value.sizes))
        return Span(0, ORDINARY_LENGTH, is_guess=True)

    def _evaluated(self, node: Node) -> list[Span] | None:
        arrays = {value: self.of(value).array for value in node.inputs if value}
        known = {value: _known(array, value.dtype) for value, array in arrays.items() if array is not None}
        is_a_layer = node.op == "MatMul" and node.output.dtype in dtypes.FLOATS
        if node.op not in KERNELS or len(known) < len(arrays) or is_a_layer:
            return None
        outputs = [Value(value.name) for value in node.outputs]
        inputs = [known.get(value, ABSENT) for value in node.inputs]
        Inference().node(Node(node.op_type, inputs, outputs, node.attrs, node.opset))
        with suppress(Unknown):
            if all(value.count <= _MOST_EVALUATED_ELEMENTS for value in outputs):
                return [span_of(value.array) for value in outputs]
        return None

    def _truth(self, condition: Value) -> bool | None:
        array = self.of(condition).array
        return None if array is None else bool(array.all())

    def _branches(self, node: Node, is_sure: bool) -> list[Span]:
        truth = self._truth(node.inputs[0])
        names = {True: ["then_branch"], False: ["else_branch"], None: ["then_branch", "else_branch"]}[truth]
        results = []
        for name in names:
            self.graph(node.attrs[name], is_sure and truth is not None)
            results.append([self.of(value) for value in node.attrs[name].outputs])
        return [hull(either) for either in zip(*results)] if truth is None else results[0]

    def _iterations(self, node: Node, is_sure: bool) -> list[Span]:
        body = node.attrs["body"]
        if node.op == "Loop":  # Its condition is carried like a state.
            states, count = body.inputs[1:], self.of(node.input(0)) if node.input(0) else None
            carried = [self.of(value) if value else span_of(np.array(True)) for value in node.inputs[1:]]
            trips = ORDINARY_LENGTH
            if count and not count.is_guess and count.high < INT32_MAX:  # A larger one stands for no limit.
                trips = int(count.high)
            is_counted = count is None or count.array is not None
        else:
            states = body.inputs[: -node.attr("num_scan_inputs")]
            carried = [self.of(value) for value in node.inputs[: len(states)]]
            scanned, axis = node.inputs[len(states)], (node.ints("scan_input_axes") or [0])[0]
            trips, is_counted = self.length(scanned.shape[axis]) if scanned.shape else ORDINARY_LENGTH, False
            steps = zip(body.inputs[len(states) :], node.inputs[len(states) :])
            self.spans.update({step: replace(self.of(whole), array=None) for step, whole in steps})
        rounds, self.rounds = self.rounds, min(self.rounds // 2 or 1, _NESTED_ROUNDS)
        history = [carried + [Span(0, 0)] * (len(body.outputs) - len(states))]
        for index in range(min(trips, rounds + 1)):
            counter = span_of(np.array(index, np.int64))
            if index == rounds:
                counter, is_counted = Span(index, trips - 1), False
                carried = [_extrapolated(a, b, trips - rounds) for a, b in zip(history[-2], carried)]
            self.spans.update(zip(states, carried))
            if node.op == "Loop":
                self.spans[body.inputs[0]] = counter
                if (goes_on := self._truth(states[0])) is False:
                    break
                is_counted = is_counted and goes_on is not None
            self.graph(body, is_sure and is_counted)
            history.append([self.of(value) for value in body.outputs])
            carried = history[-1][: len(states)]
        self.rounds = rounds
        results = [hull(column) for column in zip(*history)]
        results[: len(states)] = carried if is_counted else results[: len(states)]
        return results[1:] if node.op == "Loop" else results


def _extrapolated(before: Span, last: Span, trips: int) -> Span:
    """A state that goes on as in its last step, for as long as it fits. The next step then shows which node leaves."""
    trips = min(trips, ORDINARY_LENGTH) if last.is_guess else trips
    low = last.low + min(last.low - before.low, 0) * trips
    high = last.high + max(last.high - before.high, 0) * trips
    if beyond_32_bits(last):
        return replace(last, array=None)
    return Span(max(low, INT32_MIN), min(high, INT32_MAX), last.is_guess)
