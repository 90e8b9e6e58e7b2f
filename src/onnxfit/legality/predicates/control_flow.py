"""Conditions on branches, loops and recurrent layers."""

from collections.abc import Iterator

from onnxfit.analysis.dependence import sizing_inputs
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import INT32_MAX, Dim, Shape
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.legality.predicates import predicate
from onnxfit.legality.predicates.model import is_bound
from onnxfit.ops.reduction import REDUCTIONS
from onnxfit.targets.forms import TYPE_WORDS

RECURRENT = ("GRU", "LSTM", "RNN")
ITERATING = ("Loop", "Scan", *RECURRENT)
_REARRANGING = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_VIEWING = f"{REDUCTIONS} ArgMax ArgMin Cast Expand Flatten Identity Reshape Squeeze Unsqueeze".split()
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
    return has_branches_of_one_rank(node) and not any(a != b and (0 in (a, b) or _differ(a, b)) for a, b in pairs)


def is_longer_or_shorter(a: Dim, b: Dim) -> bool:
    """They may still meet at some lengths, as `n` and `2 * n` do at 0."""
    return a != b and (dim.at_least(a, b) or dim.at_least(b, a))


def _differ(a: Dim, b: Dim) -> bool:
    return dim.at_least(a, b + 1) or dim.at_least(b, a + 1)


@predicate
def has_branches_of_provably_one_shape(node: Node) -> bool:
    """Each result provably has one shape in both branches."""
    return all(a == b for a, b in _shape_pairs(node))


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
    condition = _behind_identities(body.outputs[0])
    starts_true = not node.input(1) or bool(node.input(1).scalar)
    return starts_true and (condition is body.inputs[1] or bool(condition.scalar))


def _behind_identities(value: Value) -> Value:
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
        drifts = any(map(is_longer_or_shorter, before.dims, after.dims))
        if first.rank != after.rank or drifts or any(map(_differ, first.dims, after.dims)):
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
def ranks_by_a_fixed_k(node: Node) -> bool:
    """Each TopK in its body has a constant K."""
    return all(inner.input(1).is_constant for inner in node.nested() if inner.op == "TopK" and inner.input(1))


def captured_loop_results(node: Node) -> list[Value]:
    inside = set(node.nested())
    read = dict.fromkeys(value for inner in node.nested() if inner is not node for value in inner.inputs)
    return [value for value in read if value.made_by(*ITERATING) and value.producer not in inside]


@predicate
def keeps_another_loops_result_outside(node: Node) -> bool:
    """Its body reads no value that comes straight from an earlier loop or recurrent layer."""
    return not captured_loop_results(node)


def is_a_view(value: Value) -> bool:
    """Whether the builder takes it for another tensor's memory, with other axes."""
    if value.made_by("Transpose") and 1 in value.dims and not value.is_constant:
        return True
    if (choice := value.made_by("Where")) and choice.inputs[1] is not choice.inputs[2]:  # That would be a copy.
        return any(map(is_a_view, choice.inputs[1:]))
    while (node := value.made_by(*_VIEWING)) and not value.is_constant:
        if value.rank != node.inputs[0].rank:
            return True
        value = node.inputs[0]
    return False


@predicate
def starts_from_no_view(node: Node) -> bool:
    """No carried value starts straight from a node that adds, drops or moves axes of length 1."""
    return not any(map(is_a_view, node.inputs[2:]))


def is_rearranged(value: Value) -> bool:
    return _behind_identities(value).made_by(*_REARRANGING) is not None and not value.is_constant


@predicate
def carries_on_no_view(node: Node) -> bool:
    """No carried value comes straight from a Transpose, a Reshape or the like."""
    return not any(map(is_rearranged, node.attrs["body"].outputs[1 : 1 + state_count(node)]))
