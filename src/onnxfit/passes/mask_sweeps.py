"""Masks one graph from the nodes whose length depends on the data, and records what came of it."""

from dataclasses import replace
from typing import NamedTuple

from onnxfit.errors import OnnxfitError
from onnxfit.graph import edit
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Graph, Node, node_label
from onnxfit.masking.masker import Masker, Site
from onnxfit.masking.outputs import padded_outputs, require_free_names
from onnxfit.masking.sweep import Stuck, Sweep
from onnxfit.ops.generate import is_random
from onnxfit.passes.job import Job
from onnxfit.rewrite.bounds import WantedBound
from onnxfit.rewrite.journal import Observation, Refused
from onnxfit.rewrite.rule import RULES, Finding
from onnxfit.rewrite.rule_set import INTERNAL_ERROR
from onnxfit.verdicts import Hindrance, Severity

_MOST_TRIES = 4


class Failure(NamedTuple):
    refused: Refused
    sources: list[Node]  # Those that lead to it.


def mask_from(job: Job, graph: Graph, sources: set[Node], named: dict[Dim, int]) -> bool:
    """The sources that lead to a failure are left as they are, and the rest are tried again."""
    default = job.bounds.default if graph is job.model.graph else None
    for _ in range(_MOST_TRIES):
        if not sources:
            break
        sweep = Sweep(Masker(job.context, graph.sink, default, named), graph, sources.__contains__)
        failure = _try(job, graph, sweep)
        if failure is None:
            return bool(sweep.rewritten)
        failed = failure.sources or sources
        for node in failed:
            job.unmasked.setdefault(id(node.origin), failure.refused)
        sources = sources.difference(failed)
    return False


def _try(job: Job, graph: Graph, sweep: Sweep) -> Failure | None:
    try:
        sweep.run()
        outputs, padded = padded_outputs(sweep.op, graph)
    except Stuck as stuck:
        node = stuck.node
        label = f"{node.origin.op_type} {node_label(node.origin)}" if node.origin else node.op
        refused = Refused(Hindrance.NO_EQUIVALENT, f"a mask cannot follow it through {label}: {stuck}")
        return Failure(refused, sweep.sources_of([x for inner in node.nested() for x in inner.inputs], node))
    except OnnxfitError:
        raise
    except Exception as error:  # A malformed node must not cost the user the rest of the report.
        job.journal.failed.add("masks")
        return Failure(Refused(Hindrance.INTERNAL_ERROR, f"{INTERNAL_ERROR}: {type(error).__name__}: {error}"), [])
    if wanted := [site for site in sweep.op.sites if not site.is_granted]:
        return Failure(_for_want_of_a_bound(job, graph, wanted), sweep.sources_of([site.value for site in wanted]))
    if sweep.rewritten:
        require_free_names(graph, outputs)
        edit.set_outputs(graph, [value for value, _ in outputs])
        graph.declared_outputs = [declared for _, declared in outputs]
        sweep.commit()
        job.journal.padded += padded
        _record(job, sweep)
        edit.prune(job.model.graph)
        job.infer()
    return None


def _for_want_of_a_bound(job: Job, graph: Graph, sites: list[Site]) -> Refused:
    if graph is not job.model.graph:
        return Refused(Hindrance.NO_EQUIVALENT, "nothing in the body of its Loop or If fixes that length")
    names = {value: name for name, value in graph.named_outputs.items()}
    wanted = [WantedBound(names.get(site.value, site.value.name), site.axis, site.most) for site in sites]
    job.wanted += wanted
    return Refused(Hindrance.NEEDS_BOUND, f"nothing fixes the length of '{wanted[0].tensor}'")


def _record(job: Job, sweep: Sweep) -> None:
    op, journal, rule = sweep.op, job.journal, RULES["masks"]
    journal.applied += [(rule, node.origin) for node in sweep.rewritten]
    journal.remarks.update(dict.fromkeys((rule.name, text) for text in op.remarks))
    journal.warnings += [Observation(rule, Finding(text, severity=Severity.WARNING), None) for text in op.warnings]
    journal.assumptions.update(dict.fromkeys(replace(one, rule=rule.name) for one in op.assumptions))
    journal.overflow |= bool(op.sites)
    journal.pads_noise |= any(map(is_random, sweep.rewritten))
    job.masked |= {id(node.origin) for node in sweep.rewritten}
