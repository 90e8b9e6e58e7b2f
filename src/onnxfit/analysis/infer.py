"""Propagates element types, symbolic shapes and the values of shape tensors, one node at a time."""

from collections.abc import Sequence
from itertools import count

from onnx import TypeProto

from onnxfit.analysis import constants, fallback
from onnxfit.analysis.element_types import output_types
from onnxfit.analysis.preconditions import Preconditions
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim, Sym
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.indexing import most_rows
from onnxfit.ops.registry import SHAPE_RULES, SPLIT_SHAPE_RULES, Partial

_PLACEHOLDER_NAMES = frozenset({"", "?", "none", "null", "-1", "*", "unk", "unknown", "dynamic"})
_MOST_PASSES = 6


def is_placeholder(axis_name: str) -> bool:
    """Whether an axis name only says "dynamic", so that two axes which share it need not be equal."""
    return axis_name.strip().lower() in _PLACEHOLDER_NAMES


class Inference:
    def __init__(self, shortest_axis: int = 0) -> None:
        self._serial, self._shortest_axis = count(), shortest_axis

    def afresh(self, graph: Graph) -> None:
        """Infer a main graph, and again with what its nodes demand of its inputs, until they demand no more."""
        known = Preconditions()
        for _ in range(_MOST_PASSES):
            self.start(graph, known)
            self.graph(graph)
            if not known.learn(graph):
                break

    def start(self, graph: Graph, known: Preconditions | None = None) -> None:
        """Forget all that was inferred, and read the main graph's inputs."""
        self._forget(graph)
        names: set[str] = set()
        for value in graph.inputs:
            if value.tensor is None and value.declared is not None:
                value.dtype, value.container = _element_type(value.declared.type)
                value.shape = self._input_shape(value.name, value.declared.type, names, known or Preconditions())

    def graph(self, graph: Graph) -> None:
        for node in graph.nodes:
            if node.alive and (node.stale or node.subgraphs):
                self.node(node)

    def node(self, node: Node) -> None:
        node.stale = False
        before = [_facts(value) for value in node.outputs]
        if node.op == "Constant":
            constants.adopt(node)
        else:
            if node.subgraphs:
                self.enter(node)
                for graph in node.subgraphs:
                    self.graph(graph)
            self._types_and_shapes(node)
            constants.propagate(node)
        for value, old in zip(node.outputs, before):
            if value.uses and _facts(value) != old:
                for consumer, _ in value.uses:
                    consumer.stale = True

    def enter(self, node: Node) -> None:
        """Describe the inputs of a Loop's or a Scan's body, once."""
        body = node.attrs.get("body")
        if not isinstance(body, Graph) or all(value.dtype or value.container for value in body.inputs):
            return
        for index, value in enumerate(body.inputs):
            value.dtype, value.container = _element_type(value.declared.type) if value.declared else (0, None)
            value.dtype = value.dtype or node.input(index).dtype
        if node.op == "Scan":
            for index, value in enumerate(body.inputs):
                shape = _scanned_shape(node, index)
                self._set_shape(value, _declared_shape(value) if shape is None else shape)
            return
        for value in body.inputs[:2]:
            self._set_shape(value, _declared_shape(value) or [])
        self._carry(body, node.inputs[2:])

    def _carry(self, body: Graph, initial: Sequence[Value]) -> None:
        """By induction, carried axes keep their first lengths if one iteration from those gives them again."""
        carried = list(zip(body.inputs[2:], initial, body.outputs[1:]))
        assumed: list[Partial | None] = [None if first.shape is None else list(first.shape) for _, first, _ in carried]
        while True:
            for (value, _, _), shape in zip(carried, assumed):
                # Exporters declare the sizes of the first iteration, and carried values can grow.
                declared, value.shape = _declared_shape(value), None
                self._set_shape(value, [None] * len(declared) if shape is None and declared is not None else shape)
            self.graph(body)
            kept = [_common_shape(shape, last.shape) for shape, (_, _, last) in zip(assumed, carried)]
            if kept == assumed:
                return
            assumed = kept
            self._forget(body)

    def _forget(self, graph: Graph) -> None:
        for node in graph.walk():
            node.stale = True
            for value in (*node.outputs, *(value for body in node.subgraphs for value in body.inputs)):
                value.dtype, value.shape = dtypes.UNDEFINED, None

    def _types_and_shapes(self, node: Node) -> None:
        types, shapes = output_types(node), _output_shapes(node)
        needs_help = shapes is None or not all(dtype for dtype, value in zip(types, node.outputs) if value)
        guesses = fallback.infer(node) if needs_help else []
        for index, value in enumerate(node.outputs):
            value.dtype = types[index]
            shape = shapes[index] if shapes and index < len(shapes) else None
            if index < len(guesses):
                dtype, value.container = _element_type(guesses[index].type)
                value.dtype = value.dtype or dtype
                shape = guesses[index].dims if shape is None else shape
            elif node.schema is None and value.declared is not None:  # Only the file knows a plugin's outputs.
                value.dtype = value.dtype or _element_type(value.declared.type)[0]
                shape = _declared_dims(value.declared.type) if shape is None else shape
            self._set_shape(value, shape, most_rows(node))

    def _set_shape(self, value: Value, shape: Partial | None, most: float = dim.INT32_MAX) -> None:
        """An axis of unknown length keeps what was known of it, or else gets a symbol of its own."""
        if shape is None:
            return
        if any(map(_is_no_length, shape)):
            known = value.shape if value.shape is not None and len(value.shape) == len(shape) else [None] * len(shape)
            shape = [old if _is_no_length(size) else size for size, old in zip(shape, known)]
        value.shape = tuple(
            dim.unnamed(next(self._serial), most) if size is None else dim.as_size(size) for size in shape
        )

    def _input_shape(
        self, name: str, declared: TypeProto, taken: set[str], known: Preconditions
    ) -> tuple[Dim, ...] | None:
        """Each dynamic axis gets a symbol of its own: a name that two share is no proof that they are equal."""
        if not declared.tensor_type.HasField("shape"):
            return None
        dims: list[Dim] = []
        for axis, entry in enumerate(declared.tensor_type.shape.dim):
            if entry.HasField("dim_value") and entry.dim_value >= 0:
                dims.append(entry.dim_value)
                continue
            is_anonymous = is_placeholder(entry.dim_param) or entry.dim_param in taken
            taken.add(entry.dim_param)
            dims.append(known.length(f"{name}[{axis}]" if is_anonymous else entry.dim_param, self._shortest_axis))
        return tuple(dims)


def _is_no_length(size: object) -> bool:
    """A malformed attribute can make a length negative, or a fraction."""
    return size < 0 if isinstance(size, int) else not isinstance(size, Sym)


def _facts(value: Value) -> tuple[object, ...]:
    return value.dtype, value.shape, value.is_constant, None if value.symbolic is None else value.symbolic.tolist()


def _output_shapes(node: Node) -> Sequence[Partial | None] | None:
    try:
        if node.op in SHAPE_RULES:
            return [SHAPE_RULES[node.op](node)] * len(node.outputs)
        if node.op in SPLIT_SHAPE_RULES:
            return SPLIT_SHAPE_RULES[node.op](node)
        if node.op == "If":
            return _branch_shapes(node)
        if node.op == "Loop":
            return _loop_shapes(node)
    except Unknown:
        return None
    except (ValueError, IndexError, TypeError, ArithmeticError):  # A malformed node, perhaps in a branch never taken.
        return [None] * len(node.outputs)
    return None


def _common_shape(a: Partial | None, b: Partial | None) -> Partial | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return [x if x == y else None for x, y in zip(a, b)]


def _branch_shapes(node: Node) -> list[Partial | None]:
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    if (condition := node.inputs[0].scalar) is not None:
        return [value.shape for value in (then if condition else otherwise).outputs]
    return [_common_shape(a.shape, b.shape) for a, b in zip(then.outputs, otherwise.outputs)]


def _loop_shapes(node: Node) -> list[Partial | None]:
    initial, results = node.inputs[2:], node.attrs["body"].outputs[1:]
    stacked = [
        None if value.shape is None else [None, *(size if isinstance(size, int) else None for size in value.shape)]
        for value in results[len(initial) :]
    ]
    return [*(_common_shape(a.shape, b.shape) for a, b in zip(initial, results)), *stacked]


def _element_type(declared: TypeProto) -> tuple[int, TypeProto | None]:
    is_container = declared.WhichOneof("value") not in (None, "tensor_type")
    return declared.tensor_type.elem_type, declared if is_container else None


def _declared_shape(value: Value) -> Partial | None:
    return None if value.declared is None else _declared_dims(value.declared.type)


def _scanned_shape(node: Node, index: int) -> Partial | None:
    """What a Scan's body gets of one input: all of a state, and one step of any other."""
    shape, position = node.input(index).shape, index - (len(node.inputs) - node.attr("num_scan_inputs", 0))
    if node.since < 9:
        return None
    if shape is None or position < 0:
        return shape
    axis = (node.ints("scan_input_axes")[position:] or [0])[0]
    return [size for k, size in enumerate(shape) if axis not in (k, k - len(shape))]


def _declared_dims(declared: TypeProto) -> Partial | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    return [entry.dim_value if entry.HasField("dim_value") else None for entry in declared.tensor_type.shape.dim]
