"""Gives axes whose length depends on the data a fixed capacity, where the target or the user wants that."""

from onnxfit.analysis.dependence import SIZED_BY_DATA, reads_data, sizing_inputs
from onnxfit.errors import UsageError
from onnxfit.graph import dim
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Graph, Node
from onnxfit.passes.job import Job
from onnxfit.passes.simplify import simplify
from onnxfit.rewrite.journal import Observation
from onnxfit.rewrite.rule import RULES, Finding, Stage
from onnxfit.verdicts import Severity

_LIMITS = frozenset({"operator", "suppression", "data-shapes"})


def mask(job: Job) -> None:
    """It comes first in lowering, while the nodes are few and say what they mean."""
    main = job.model.graph
    if not job.driver.is_enabled("masks") or not (job.bounds or job.context.has_op("Where")):
        return
    if any(node.domain for node in main.walk()):  # A vendor's operator may stand for a source, or follow one.
        job.driver.run(Stage.LOWER, only=lambda node: bool(node.domain))
    named = _named_lengths(job)
    is_changed = _mask_graph(job, main, named)
    for graph in list(main.graphs())[1:]:
        is_changed |= _mask_graph(job, graph, {})
    if is_changed:
        simplify(job)
    if job.bounds and not job.journal.overflow and not job.unmasked:
        job.journal.remarks["masks", "no length needed the capacity of --bound, so the outputs are as they were"] = None


def obstacles_to_bounds(job: Job, found: list[Observation]) -> list[Observation]:
    """A target may take a length that depends on the data, but a user who gives --bound does not."""
    blocked = {seen.node for seen in found if seen.finding.severity is Severity.ERROR}
    left = [node for node in job.model.graph.walk() if id(node.origin) in job.unmasked and node not in blocked]
    finding = Finding("the shape of its output depends on the data")
    return [Observation(RULES["masks"], finding, node) for node in left if job.bounds and _is_sized_by_data(node)]


def _is_sized_by_data(node: Node) -> bool:
    if all(value.is_static for value in node.outputs):
        return False
    if node.op == "Compress":
        return not node.inputs[1].is_constant
    return node.op in SIZED_BY_DATA or reads_data(sizing_inputs(node))


def _is_source(job: Job, node: Node) -> bool:
    if not _is_sized_by_data(node):
        return False
    found = job.context.mismatches(node)
    is_refused = any(m.limit and m.limit.key in _LIMITS and m.severity is Severity.ERROR for m in found)
    # Without a bound, a release that has NonZero gets a Compress or a Unique through it.
    return bool(job.bounds) or (is_refused and not job.context.has_op("NonZero"))


def _named_lengths(job: Job) -> dict[Dim, int]:
    graph = job.model.graph
    values = {value.name: value for node in graph.walk() for value in node.outputs} | graph.named_outputs
    fixed = {name for value in graph.inputs for size in value.shape or () for name in dim.symbols(size)}
    lengths: dict[Dim, int] = {}
    for name, capacity in job.bounds.named.items():
        if name not in values:
            raise UsageError(f"--bound: simplification removes the tensor '{name}'; name one that is made from it")
        sizes = [size for size in values[name].shape or () if dim.symbols(size) - fixed]
        if not sizes:
            raise UsageError(f"--bound: no length of '{name}' depends on the data")
        lengths |= {size: min(capacity, lengths.get(size, capacity)) for size in sizes}
    return lengths


def _mask_graph(job: Job, graph: Graph, named: dict[Dim, int]) -> bool:
    sources = {node for node in graph.walk() if _is_source(job, node)}
    if not sources:
        return False
    from onnxfit.passes.mask_sweeps import mask_from  # Few models need it, and start-up counts.

    return mask_from(job, graph, sources, named)
