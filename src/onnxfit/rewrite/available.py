"""What the nodes before the current one have already computed, for rules that reuse it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from onnxfit.graph.dim import Dim, Shape
from onnxfit.graph.node import Node
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import Value

_COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal"})


class Available:
    """One for each graph being swept. A subgraph sees what its parent had, and not the reverse."""

    def __init__(self, parent: Available | None = None, nodes: Iterable[Node] = ()) -> None:
        self.ahead = dict.fromkeys(nodes)  # The graph's nodes that are still to come, in order.
        self._parent = parent
        self._values: dict[Hashable, Value] = {}
        self._asked: tuple[Node | None, Hashable] = None, None  # A node with no twin is offered next.

    @property
    def is_nested(self) -> bool:
        return self._parent is not None

    def offer_node(self, node: Node) -> None:
        if node.outputs and not node.subgraphs:
            asked, key = self._asked
            self._offer(key if asked is node else call_key(node), node.output)
        for value in node.outputs:
            self.offer_value(value)

    def offer_value(self, value: Value) -> None:
        if value.symbolic is not None:
            elements = tuple(value.symbolic.reshape(-1).tolist())
            if None not in elements:
                self._offer(("holding", value.dtype, value.shape, elements), value)
            if value.made_by("Shape"):
                for element in elements:
                    self._offer(("shape with", element), value)
        elif value and value.shape and not value.is_static:
            self._offer(("shaped", value.shape), value)

    def twin_of(self, node: Node) -> Node | None:
        self._asked = node, call_key(node)
        found = self._find(self._asked[1])
        return found.producer if found is not None else None

    def holding(self, dtype: int, shape: Shape | None, elements: list[Dim | None]) -> Value | None:
        return self._find(("holding", dtype, shape, tuple(elements)))

    def shape_with(self, size: Dim | None) -> Value | None:
        """The output of a Shape node that has this length among its elements."""
        return self._find(("shape with", size))

    def shaped(self, dims: list[Dim | None]) -> Value | None:
        return self._find(("shaped", tuple(dims)))

    def _offer(self, key: Hashable, value: Value) -> None:
        if self._find(key) is None:
            self._values[key] = value

    def _find(self, key: Hashable) -> Value | None:
        found = self._values.get(key)
        if found is not None and (found.producer is None or found.producer.alive):
            return found
        return self._parent._find(key) if self._parent else None


def call_key(node: Node) -> Hashable:
    inputs = frozenset(node.inputs) if node.op in _COMMUTATIVE and node.since >= 7 else tuple(node.inputs)
    return inputs, kind_key(node)


def kind_key(node: Node) -> Hashable:
    """Equal for nodes that would give the same on the same inputs."""
    return node.op, node.since, tuple(_frozen(node)) if node.attrs else (), tuple(map(bool, node.outputs))


def _frozen(node: Node) -> Iterator[tuple[str, Any]]:
    defaults = node.schema.defaults if node.schema else {}
    for name, value in sorted(node.attrs.items()):
        if isinstance(value, Tensor):
            yield name, value.fingerprint() if value.nbytes < 256 else value
        elif value != defaults.get(name):
            yield name, repr(value)
