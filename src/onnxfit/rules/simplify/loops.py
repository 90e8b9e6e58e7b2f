"""Values that a loop carries for nothing."""

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.control_flow import ITERATING, behind_identities, state_count
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification


@simplification("invariant-state", "Loop Scan")
def invariant_state(node: Node, op: Builder) -> Results | None:
    """A body reads from outside what it would only pass on unchanged, as TensorFlow's loops do with all they read.

    TensorRT-RTX fails to build some loops that carry such a value.
    """
    if node.since < (11 if node.op == "Loop" else 9):  # Before that, a Loop has to carry something.
        return None
    old, count = node.attrs["body"], state_count(node)
    if op.context.limit("loop-invariant") and any(inner.op in ITERATING for inner in old.walk()):
        return None  # The builder fails on an inner loop that reads nothing of the outer one.
    first_input, first_output = (2, 1) if node.op == "Loop" else (0, 0)
    starts, before = (values[first_input : first_input + count] for values in (node.inputs, old.inputs))
    after = map(behind_identities, old.outputs[first_output:])
    invariant = {k: start for k, (start, x, y) in enumerate(zip(starts, before, after)) if y is x or y is start}
    if not invariant or any(start.container for k, start in enumerate(starts) if k not in invariant):
        return None
    if len(invariant) == len(node.outputs):
        return starts
    if len(invariant) == count and node.op == "Loop" and not node.input(1):
        return None  # A Loop needs two inputs, and the last cannot be blank.
    inputs = [k for k in range(len(old.inputs)) if k - first_input not in invariant]
    outputs = [k for k in range(len(old.outputs)) if k - first_output not in invariant]

    def step(*arguments: Value) -> list[Value]:
        given = dict(zip(inputs, arguments)) | {first_input + k: start for k, start in invariant.items()}
        results = op.inline(old, [given[k] for k in range(len(old.inputs))])
        return [results[k] for k in outputs]

    body = op.subgraph([old.inputs[k] for k in inputs], step)
    body.declared_outputs = [old.declared_outputs[k] for k in outputs]
    operands = [x for k, x in enumerate(node.inputs) if k - first_input not in invariant]
    others = iter(op.several(node.op, len(outputs) - first_output, *operands, **(node.attrs | {"body": body})))
    return [invariant[k] if k in invariant else next(others) for k in range(len(node.outputs))]
