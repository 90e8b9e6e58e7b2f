"""What is safe in half precision on short inputs only."""

from collections.abc import Iterable, Iterator

from onnxfit.data.samples import Sample
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.precision.half.growth import degree_along, degree_of_terms, find_growth, has_weights
from onnxfit.precision.half.hazards import float_makers
from onnxfit.precision.nodes import Hazard, walk

_PERIODIC = ("Cos", "Mod", "Sin", "Tan")
_REDUCING = ("ReduceLogSum", "ReduceLogSumExp", "ReduceMean", "ReduceProd")
_SPATIAL = ("GlobalAveragePool", "GlobalLpPool", "GroupNormalization", "InstanceNormalization")


def find_hazards(graph: Graph, samples: list[Sample]) -> list[Hazard]:
    counts = [value for value in graph.inputs if _may_count(value, samples)]
    found = list(_hazards(graph, counts, through_layers=True))
    layers = {node for node in graph.walk() if has_weights(node)}
    if layers and layers <= {node for node, _ in found}:
        # As in a graph network that starts with a sum. Its layers are then vouched for at the judged lengths only.
        return [hazard for hazard in _hazards(graph, counts, through_layers=False) if hazard[0] not in layers]
    return found


def _may_count(value: Value, samples: list[Sample]) -> bool:
    """Wide integers that are no mask may be positions or lengths."""
    if value.dtype not in (dtypes.INT32, dtypes.INT64, dtypes.UINT32, dtypes.UINT64):
        return False
    if "mask" in value.name.lower():
        return False
    return value.is_static or any(s.feeds[value.name].max(initial=0) > 1 for s in samples if value.name in s.feeds)


def _hazards(graph: Graph, counts: list[Value], through_layers: bool) -> Iterator[Hazard]:
    growth = find_growth(graph, counts, through_layers)
    for node in graph.walk():
        operands = [growth[value] for value in node.inputs if value in growth and value.dtype == dtypes.FLOAT]
        if has_weights(node):
            operands = [operand for operand in operands if operand.is_certain]
        if operands or any(value in growth for value in node.outputs):
            yield node, "its numbers grow or shrink with a length or a position"
        elif _sums_inside(node):
            yield node, "it sums along a dynamic axis"
    # A rate that is off by a thousandth turns the angle of position 3,000 half way round.
    angles = [n for n in graph.walk() if n.op in _PERIODIC and (n.inputs[0] in growth or _reads_a_dynamic_input(n))]
    for node in _since_the_last_layer(angles):
        yield node, "it leads to an angle that grows with a length or a position"
    for sampler in graph.walk():
        if sampler.op in ("GridSample", "RoiAlign") and degree_along(sampler.inputs[0], slice(2, None)):
            for node in [sampler, *_since_the_last_layer([sampler.inputs[1].producer])]:
                yield node, "it computes or reads positions in a map of dynamic size"


def _since_the_last_layer(ends: Iterable[Node | None]) -> list[Node]:
    starts = (node for node in ends if node and not has_weights(node))
    return walk(starts, lambda node: (maker for maker in float_makers(node) if not has_weights(maker)))


def _reads_a_dynamic_input(node: Node) -> bool:
    """Such as times in seconds, which no type tells from other data."""
    operands = (value for link in _since_the_last_layer([node]) for value in link.inputs if value.dtype == dtypes.FLOAT)
    return any(value.producer is None and degree_along(value, slice(None)) for value in operands)


def _sums_inside(node: Node) -> bool:
    """The result is bounded, and the sum behind it is not."""
    if node.op in _REDUCING:
        return degree_of_terms(node) > 0
    if node.op in _SPATIAL:
        return degree_along(node.inputs[0], slice(2, None)) > 0
    if node.op in ("LayerNormalization", "RMSNormalization"):
        x, scale = node.inputs[:2]
        is_sized_by_scale = node.attr("axis") == -1 and scale.is_static and scale.count > 1
        return not is_sized_by_scale and degree_along(x, slice(node.attr("axis"), None)) > 0
    if node.op == "LpNormalization":
        return degree_along(node.inputs[0], [node.attr("axis")]) > 0
    return node.op == "MeanVarianceNormalization" and degree_along(node.inputs[0], node.ints("axes")) > 0
