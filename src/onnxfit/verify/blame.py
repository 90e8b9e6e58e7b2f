"""Finds the rule behind a mismatch: the one that touched the first tensor to go wrong."""

from onnxfit.files.read import Source
from onnxfit.graph.model import Model
from onnxfit.graph.value import Value
from onnxfit.rewrite.journal import Journal
from onnxfit.rewrite.rule import Effect
from onnxfit.runtimes.base import Feeds, Outputs, RunFailure
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.verify import stand_ins
from onnxfit.verify.compare import Verdict, compare_outputs
from onnxfit.verify.workshop import Workshop

_PLUMBING = frozenset({"fold-constants", "opset", "identity", "common-subexpression", "duplicate-weights"})


def blame(workshop: Workshop, before: Source, after: Source, feeds: Feeds, tolerance: float, journal: Journal) -> tuple[str, list[str]] | None:
    """The first tensor that differs, and the rules that rewrote the nodes between it and tensors that agree."""
    old, new = workshop.runnable(before), workshop.runnable(after)
    old_values, new_values = computed_values(old), computed_values(new)
    shared = [name for name in old_values if name in new_values]
    try:
        right, got = (trace(workshop, model, values, shared, feeds) for model, values in ((old, old_values), (new, new_values)))
    except RunFailure:
        return None
    wrong = {d.name for d in compare_outputs(right, got, tolerance, []) if d.verdict is not Verdict.EQUAL}
    first = next((name for name in shared if name in wrong), None)
    if first is None:
        return None
    region, pending, agreeing = set[str](), [old_values[first]], set(shared) - wrong
    while pending:
        node = pending.pop().producer
        for inner in node.nested() if node else ():
            region.update(value.name for value in inner.outputs)
            pending += [value for value in inner.inputs if value.name not in agreeing and value.name not in region]
    rules = {rule: None for rule, origin in journal.applied if origin is not None and region.intersection(origin.output)}
    ranked = sorted(rules, key=lambda rule: (rule.name in _PLUMBING, rule.effect is Effect.EXACT))
    return first, [rule.name for rule in ranked]


def computed_values(model: Model) -> dict[str, Value]:
    return {value.name: value for node in model.graph.nodes for value in node.outputs if value and value.dtype and not value.is_constant}


def trace(workshop: Workshop, model: Model, values: dict[str, Value], names: list[str], feeds: Feeds) -> Outputs:
    stand_ins.expose(model.graph, [(name, values[name]) for name in names])
    return OrtRunner(workshop.write(model)).run(feeds)
