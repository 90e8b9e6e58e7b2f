"""Conditions on branches, loops and recurrent layers."""

from collections.abc import Iterator

from onnxfit.analysis.dependence import ancestors, sizing_inputs
from onnxfit.analysis.failures import can_fail, exclude_each_other
from onnxfit.analysis.unequal_lengths import drifts, meet_only_if_empty
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import INT32_MAX, Dim, Shape
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.legality.predicates import predicate
from onnxfit.legality.predicates.model import is_bound
from onnxfit.ops.elementwise import ARITHMETIC
from onnxfit.targets.forms import TYPE_WORDS

RECURRENT = ("GRU", "LSTM", "RNN")
ITERATING = ("Loop", "Scan", *RECURRENT)
# Each of these becomes one layer, which bears the node's name.
_ONE_LAYER = [
    "Add",
    "And",
    "Cast",
    "Ceil",
    "Concat",
    "Cos",
    "Div",
    "Elu",
    "Equal",
    "Erf",
    "Exp",
    "Expand",
    "Floor",
    "Gather",
    "Greater",
    "HardSigmoid",
    "Identity",
    "LeakyRelu",
    "Less",
    "Log",
    "Mul",
    "Not",
    "Or",
    "Pow",
    "Reciprocal",
    "Relu",
    "Reshape",
    "Selu",
    "Sigmoid",
    "Sin",
    "Slice",
    "Softplus",
    "Softsign",
    "Sqrt",
    "Sub",
    "Tanh",
    "Tile",
    "Where",
]
# For these it finds no layer, several, or one whose first output is not the result.
_NOT_FOUND = frozenset({"ArgMax", "ArgMin", "Constant", "Dropout", "Flatten", "Gemm", "Hardmax", "MatMul", "Transpose"})


def _shape_pairs(node: Node) -> Iterator[tuple[Shape, Shape]]:
    for a, b in zip(*(branch.outputs for branch in node.subgraphs)):
        yield a.dims, b.dims


@predicate
def has_branches_of_one_rank(node: Node) -> bool:
    """Each result has one rank in both branches."""
    return all(len(a) == len(b) for a, b in _shape_pairs(node))


@predicate
def has_branches_of_one_shape(node: Node) -> bool:
    """Each result has one rank in both branches, and no lengths that are known to differ or to be empty in only one."""
    pairs = [pair for a, b in _shape_pairs(node) for pair in zip(a, b)]
    return has_branches_of_one_rank(node) and not any(
        a != b and (0 in (a, b) or _differ(a, b) or meet_only_if_empty(a, b)) for a, b in pairs
    )


def _differ(a: Dim, b: Dim) -> bool:
    return dim.at_least(a, b + 1) or dim.at_least(b, a + 1)


@predicate
def has_branches_of_provably_one_shape(node: Node) -> bool:
    """Each result provably has one shape in both branches."""
    return all(a == b for a, b in _shape_pairs(node))


@predicate
def has_branches_that_cannot_fail(node: Node) -> bool:
    """Each branch runs on any input of the declared shapes."""
    return not any(can_fail(inner) for branch in node.subgraphs for inner in branch.walk())


@predicate
def has_branches_that_can_both_run(node: Node) -> bool:
    """Its branches do not need different lengths of one axis."""
    return not exclude_each_other(*node.subgraphs)


@predicate
def shares_no_narrow_tensor(node: Node) -> bool:
    """An 8-bit tensor that a subgraph reads is made there, or is a constant that only this subgraph reads."""
    for graph in node.subgraphs:
        inside = {inner for outer in graph.nodes for inner in outer.nested()}
        for value in (x for inner in inside for x in inner.inputs if x.dtype in TYPE_WORDS["quantised"]):
            is_own = value.tensor is not None and inside.issuperset(value.consumers)
            if not is_own and value.producer not in inside:
                return False
    return True


def captured_byte_inputs(node: Node) -> list[Value]:
    read = dict.fromkeys(x for inner in node.nested() for x in inner.inputs)
    return [x for x in read if x.dtype == dtypes.UINT8 and x.producer is None and not x.is_constant]


@predicate
def captures_no_byte_input(node: Node) -> bool:
    """Neither branch reads a UINT8 input of the model."""
    return not captured_byte_inputs(node)


@predicate
def holds_no_loop(node: Node) -> bool:
    """Neither branch holds a loop or a recurrent layer."""
    return not any(inner.op in ITERATING for inner in node.nested())


@predicate
def has_results_of_different_names(node: Node) -> bool:
    """No result of one branch has the name of the other's."""
    pairs = zip(*(branch.outputs for branch in node.subgraphs))
    return all(a is b or a.name != b.name or a.generated or b.generated for a, b in pairs)


@predicate
def ends_with_its_results_in_order(node: Node) -> bool:
    """Each branch ends with one node for each result, in order, under names that begin no other name."""
    results = [value for branch in node.subgraphs for value in branch.outputs]
    if all(value.is_literal for value in results):
        return True  # With no layer to find, it goes by the lists of outputs.
    names = [value.name for inner in node.nested() if inner is not node for value in inner.outputs]
    return all(map(_ends_in_order, node.subgraphs)) and all(_begins_only_itself(x.name, names) for x in results)


def _ends_in_order(branch: Graph) -> bool:
    nodes = [node for node in branch.nodes if node.alive]
    last = nodes[-len(branch.outputs) :]
    if [value.producer for value in branch.outputs] != last or any(len(value.uses) > 1 for value in branch.outputs):
        return False
    labels = [_layer_name(node) for node in branch.walk()]
    is_plain = all(len(node.outputs) == 1 and node.op not in _NOT_FOUND for node in last if not node.subgraphs)
    return is_plain and all(_begins_only_itself(_layer_name(node), labels) for node in last)


@predicate
def ends_with_single_layers(node: Node) -> bool:
    """Each result of its branches comes from a node that becomes one layer."""
    results = [value for branch in node.subgraphs for value in branch.outputs]
    if all(value.is_literal for value in results):
        return True
    return all(value.made_by(*_ONE_LAYER) and (value.shape or value.made_by("Identity")) for value in results)


def _layer_name(node: Node) -> str:
    return node.name or f"node_of_{node.output.name}"


def _begins_only_itself(name: str, names: list[str]) -> bool:
    return sum(other.startswith(name) for other in names) == 1


def state_count(node: Node) -> int:
    return len(node.inputs) - node.attr("num_scan_inputs") if node.op == "Scan" else len(node.inputs[2:])


@predicate
def carries_a_value(node: Node) -> bool:
    """It carries at least one value from one iteration to the next."""
    return state_count(node) > 0


@predicate
def collects_results(node: Node) -> bool:
    """It has scan outputs."""
    return len(node.outputs) > state_count(node)


@predicate
def has_a_trip_limit(node: Node) -> bool:
    """It has a trip count, and not one that means "no limit"."""
    return bool(node.input(0)) and (node.input(0).scalar or 0) < INT32_MAX


@predicate
def runs_to_its_limit(node: Node) -> bool:
    """Its condition is true at the start, and stays so."""
    body = node.attrs["body"]
    condition = behind_identities(body.outputs[0])
    starts_true = not node.input(1) or bool(node.input(1).scalar)
    return starts_true and (condition is body.inputs[1] or bool(condition.scalar))


def behind_identities(value: Value) -> Value:
    while copy := value.made_by("Identity"):
        value = copy.inputs[0]
    return value


@predicate
def ignores_the_counter(node: Node) -> bool:
    """Its body does not read the iteration number."""
    return not node.attrs["body"].inputs[0].uses


@predicate
def ignores_the_condition(node: Node) -> bool:
    """Its body does not read the condition, and gives a constant true."""
    return not node.attrs["body"].inputs[1].uses and runs_to_its_limit(node)


@predicate
def has_an_inner_condition(node: Node) -> bool:
    """Its condition is neither an input nor an output of the graph."""
    return not node.input(1) or not is_bound(node.inputs[1])


@predicate
def has_the_same_shapes_in_each_iteration(node: Node) -> bool:
    """No shape in its body is computed from the iteration number or a carried value."""
    body = node.attrs["body"]
    varying = set(body.inputs)
    for inner in body.walk():
        if any(x in varying for x in inner.inputs) and inner.op not in ("Shape", "Size"):
            if varying.intersection(sizing_inputs(inner)):
                return False
            varying.update(inner.outputs)
    return True


@predicate
def carries_values_of_fixed_shape(node: Node) -> bool:
    """Each carried value keeps the shape that it starts with."""
    body = node.attrs["body"]
    for first, before, after in zip(node.inputs[2:], body.inputs[2:], body.outputs[1:]):
        if after.dims in (first.dims, before.dims):
            continue
        changes = any(map(drifts, before.dims, after.dims))
        if first.rank != after.rank or changes or any(map(_differ, first.dims, after.dims)):
            return False
        raise Unknown(f"'{after.name}' is not known to keep its shape from one iteration to the next")
    return True


@predicate
def has_alike_directions(node: Node) -> bool:
    """If it is bidirectional, both directions list the same activations."""
    names = node.attrs.get("activations", [])
    return node.attr("direction") != "bidirectional" or names[: len(names) // 2] == names[len(names) // 2 :]


@predicate
def has_one_elu_at_most(node: Node) -> bool:
    """No more than one of its activations is Elu."""
    return node.attrs.get("activations", []).count("Elu") <= 1


@predicate
def has_no_tiny_state(node: Node) -> bool:
    """Its batch is not fixed at 1, or it has not 2 to 6 hidden units."""
    if node.inputs[2].dims[2] not in range(2, 7):
        return True
    batched = filter(None, map(node.operand, ("X", "initial_h", "initial_c")))
    return all(x.dims[1 - node.attr("layout", 0)] != 1 for x in batched)


def single_steps(node: Node) -> list[Node]:
    layers = (inner for inner in node.attrs["body"].nodes if inner.alive and inner.op in RECURRENT)
    return [layer for layer in layers if layer.inputs[0].dims[layer.attr("layout", 0)] == 1]


@predicate
def holds_no_single_step(node: Node) -> bool:
    """No recurrent layer in its body has a sequence of one step."""
    return not single_steps(node)


@predicate
def ranks_by_a_fixed_k(node: Node) -> bool:
    """Each TopK in its body has a constant K."""
    return all(inner.input(1).is_constant for inner in node.nested() if inner.op == "TopK" and inner.input(1))


def captured_loop_results(node: Node) -> list[Value]:
    inside = set(node.nested())
    read = dict.fromkeys(value for inner in node.nested() if inner is not node for value in inner.inputs)
    return [value for value in read if value.made_by("If", *ITERATING) and value.producer not in inside]


@predicate
def keeps_another_loops_result_outside(node: Node) -> bool:
    """Its body reads no value that comes straight from an earlier loop, recurrent layer or If."""
    return not captured_loop_results(node)


def _is_computed(value: Value) -> bool:
    return value.producer is not None and not value.is_constant


def starts_as_a_view(value: Value) -> bool:
    """Whether the builder may take it for another tensor's memory, as it does with a 1-D Conv and what it fuses in."""
    if not value.shape:
        return ends_as_a_view(value)
    tile = value.made_by("Tile")
    return _is_computed(value) and (tile is None or ends_as_a_view(tile.inputs[0]))


def ends_as_a_view(value: Value) -> bool:
    value = behind_identities(value)
    return _is_computed(value) and not value.made_by(*ARITHMETIC)


@predicate
def starts_from_no_view(node: Node) -> bool:
    """Each carried value starts from an input, a constant or a copy."""
    return not any(map(starts_as_a_view, node.inputs[2:]))


@predicate
def gives_no_view(node: Node) -> bool:
    """Each value that its body computes, to carry on or to collect, comes from element-wise arithmetic."""
    return not any(map(ends_as_a_view, node.attrs["body"].outputs[1:]))


def invariant_states(node: Node) -> list[int]:
    """The places, among a Loop's carried values, of those that every iteration leaves alone or sets to the same."""
    body = node.attrs["body"]
    pairs = enumerate(zip(body.inputs[2:], body.outputs[1:]))
    return [place for place, (x, y) in pairs if behind_identities(y) is x or set(body.inputs).isdisjoint(ancestors(y))]


@predicate
def carries_only_varying_values(node: Node) -> bool:
    """Each carried value is computed anew, from a carried value or the iteration number."""
    return not invariant_states(node)
