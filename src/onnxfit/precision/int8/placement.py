"""Where Q/DQ pairs go so that TensorRT fuses them, and which of them have to share a scale.

A layer's operands get pairs and its result gets none, so that its bias, activation and residual Add fuse into it.
"""

from collections.abc import Collection, Hashable, Iterable
from typing import TypeAlias, TypeVar

from onnxfit.graph.dtypes import FLOAT
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.precision.int8.layers import attention_partner, has_weights
from onnxfit.precision.nodes import walk

Site: TypeAlias = tuple[Node, int]  # An input of a node.
Member = TypeVar("Member", bound=Hashable)

ACTIVATIONS = frozenset(
    {"Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Sigmoid", "Softplus"}
    | {"Swish", "Tanh"}
)
_COMMUTING = ("Concat", "MaxPool", "Resize")  # TensorRT moves a QuantizeLinear above these.


def activation_sites(graph: Graph, layers: Collection[Node]) -> list[Site]:
    """For these layers to run in 8 bits. Fewer layers never need a site that more would not."""
    chosen, sites = set(layers), []
    order = {node: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        if node in chosen:
            sites += [(node, 0)] if node.inputs[1].is_constant else [(node, 0), (node, 1)]
        elif node.op == "Add" and (position := _skip_input(node, order)) is not None:
            sharing = [reader for reader in node.inputs[position].consumers if has_weights(reader)]
            # A skip input is spared together with the layers that read it.
            if _convolution_before(node.inputs[1 - position]) in chosen and (not sharing or chosen & set(sharing)):
                sites.append((node, position))
    return sites


def scale_groups(tensors: Collection[Value]) -> list[list[Value]]:
    """A pair after a Concat moves above it, where it has to meet pairs of the same scale."""
    links = []
    for tensor in tensors:
        makers = walk(filter(None, [tensor.made_by(*_COMMUTING)]), _commuting_makers)
        links += [(tensor, above) for node in makers for above in _data_of(node) if above in tensors]
    return connected(tensors, links)


def units_of(layers: Iterable[Node]) -> list[list[Node]]:
    """Layers that read one tensor go together, and so do the two products of an attention, which are one kernel."""
    members = dict.fromkeys(layers)
    links = [(layer, other) for layer in members for other in layer.inputs[0].consumers if other in members]
    links += [(layer, other) for layer in members if (other := attention_partner(layer)) and other in members]
    return connected(members, links)


def connected(members: Iterable[Member], links: Iterable[tuple[Member, Member]]) -> list[list[Member]]:
    """The groups that the links make, in the members' order."""
    leaders = {member: member for member in members}

    def leader(member: Member) -> Member:
        while leaders[member] != member:
            leaders[member] = leaders[leaders[member]]
            member = leaders[member]
        return member

    for first, second in links:
        leaders[leader(second)] = leader(first)
    groups: dict[Member, list[Member]] = {}
    for member in leaders:
        groups.setdefault(leader(member), []).append(member)
    return list(groups.values())


def _skip_input(add: Node, order: dict[Node, int]) -> int | None:
    """Of a residual Add. Where both inputs come from a Conv, the shortcut is the one that starts earlier."""
    first, second = add.inputs
    if first is second or first.shape is None or first.dtype != FLOAT or first.is_constant or second.is_constant:
        return None
    if second.shape is None or first.dims[1:] != second.dims[1:]:
        return None
    starts = {
        position: order[maker] if (maker := conv.inputs[0].producer) else -1
        for position, value in enumerate(add.inputs)
        if (conv := _convolution_before(value))
    }
    return 1 - max(starts, key=starts.__getitem__) if starts else None


def _convolution_before(value: Value) -> Node | None:
    """The Conv that makes a value, with at most an activation between them, if only one node reads that value."""
    if len(value.uses) != 1:
        return None
    if gate := value.made_by("Mul"):  # Such as x * Sigmoid(x).
        makers = {_before_activations(operand) for operand in gate.inputs if not operand.is_constant}
        return makers.pop().made_by("Conv") if len(makers) == 1 else None
    return _before_activations(value).made_by("Conv")


def _before_activations(value: Value) -> Value:
    while maker := value.made_by(*ACTIVATIONS):
        value = maker.inputs[0]
    return value


def _data_of(node: Node) -> list[Value]:
    return node.inputs if node.op == "Concat" else node.inputs[:1]


def _commuting_makers(node: Node) -> list[Node | None]:
    return [value.made_by(*_COMMUTING) for value in _data_of(node)]
