"""Where to cut a model so that the part before the cut is free of some nodes."""

from collections import deque

from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value

_HEAVY = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "Einsum"})
_MOST_TENSORS = 12
_UNCUTTABLE = 1 << 20

Port = tuple[Value, bool]  # A tensor's way in (False) or out (True); the edge between them is the tensor itself.


def tensors_before(graph: Graph, blocked: set[Node], most: int | None = _MOST_TENSORS) -> list[str]:
    """The fewest tensors, as late as possible, that keep every heavy layer that does not depend on `blocked`."""
    after: set[Node] = set()
    for node in graph.nodes:
        if any(inner in blocked or any(x.producer in after for x in inner.inputs) for inner in node.nested()):
            after.add(node)
    before = set(graph.nodes) - after
    names: list[str] = []
    for readers in (after, after & blocked):  # If side branches feed in all along, keep just the main one.
        ends = {x: None for node in graph.nodes if node in readers for x in _data_inputs(node) if x.producer in before}
        names = [value.name for value in _minimum_cut(list(ends)) if value.producer]
        if most is None or len(names) <= most:
            break
    kept = [
        declared.name for value, declared in zip(graph.outputs, graph.declared_outputs) if value.producer not in after
    ]
    is_worthwhile = any(node.op in _HEAVY and node not in after for node in graph.nodes)
    return list(dict.fromkeys(names + kept)) if is_worthwhile else []


def _data_inputs(node: Node) -> list[Value]:
    values = (x for inner in node.nested() for x in inner.inputs)
    return [x for x in values if x and not x.is_constant and x.symbolic is None and not x.made_by("Shape")]


def _minimum_cut(ends: list[Value]) -> list[Value]:
    """Maximum flow from the blocked part backwards to the nearest heavy layers or inputs."""
    capacity: dict[Port | None, dict[Port | None, int]] = {}
    drains: set[Port | None] = set()

    def connect(a: Port | None, b: Port, room: int) -> None:
        capacity.setdefault(a, {})[b] = room
        capacity.setdefault(b, {}).setdefault(a, 0)

    pending, seen = list(ends), set(ends)
    for value in ends:
        connect(None, (value, False), _UNCUTTABLE)
    for value in pending:
        node = value.producer
        is_source = node is None or node.op in _HEAVY or bool(node.subgraphs)
        connect((value, False), (value, True), 64 if value.generated else 1)  # The user's file lacks such a name.
        if node is None or is_source:
            drains.add((value, True))
            continue
        for x in _data_inputs(node):
            connect((value, True), (x, False), _UNCUTTABLE)
            if x not in seen:
                seen.add(x)
                pending.append(x)
    while True:
        came_from: dict[Port | None, Port | None] = {None: None}
        queue: deque[Port | None] = deque([None])
        while queue and (port := queue.popleft()) not in drains:
            for other, room in capacity.get(port, {}).items():
                if room and other not in came_from:
                    came_from[other] = port
                    queue.append(other)
        if port not in drains:
            return [value for value in pending if (value, False) in came_from and (value, True) not in came_from]
        while port is not None:
            capacity[came_from[port]][port] -= 1
            capacity[port][came_from[port]] += 1
            port = came_from[port]
