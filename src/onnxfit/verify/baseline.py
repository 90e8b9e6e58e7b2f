"""What a result is compared with, and what that computes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

from onnxfit.analysis.assumptions import Assumption
from onnxfit.data.samples import Kind, Sample
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown, Value
from onnxfit.limits import MOST_RUN_BYTES
from onnxfit.runtimes.base import Feeds, Outputs, Runner
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.runtimes.reference import ReferenceRunner
from onnxfit.verify import stand_ins
from onnxfit.verify.edges import EdgeSampler
from onnxfit.verify.expectations import Expectations, Reference, collect
from onnxfit.verify.samples import Generator
from onnxfit.verify.scratch import ScratchModels

ORIGINAL = "the original"
REPAIRED = "the original with only its validity repaired"
_MOST_OWN_SIZES = 6


@dataclass(frozen=True)
class Oracle:
    """What the model was made from, which has a better claim to be right than the ONNX file has."""

    description: str
    runner: Runner
    wavering: Callable[[Feeds], Iterable[Outputs]]  # Its outputs under other rounding.
    samples: list[Sample]


@dataclass(frozen=True)
class Baseline:
    original: Source | None  # None if `repaired` is all there is.
    repaired: Source
    is_altered: bool  # Whether `repaired` can run where the original does not.
    given: list[Sample]
    pinned: Feeds
    description: str = REPAIRED
    oracle: Oracle | None = None
    for_onnxruntime: bool = False  # Whether ONNX Runtime is a target, and not only the judge.
    changed_outputs: frozenset[str] = frozenset()  # The user asked for these to differ from the original's.
    is_repaired: bool = False  # Whether a rule had a part in `repaired`.


def expect(
    scratch: ScratchModels, baseline: Baseline, edges_within: Sequence[Assumption] | None = None
) -> tuple[Expectations, str]:
    """What the original computes, or else why that could not be found out.

    With `edges_within`, the edges that those assumptions leave are sampled too.
    """
    if not scratch.subject.graph.outputs:
        return Expectations(), "nothing in the model can be run without its plugins"
    if huge := _too_large(scratch.subject.graph):
        return Expectations(), f"{huge} is beyond the limit of {MOST_RUN_BYTES >> 30} GiB for a tensor in a run"
    generator, given = None, baseline.given
    try:
        generator = Generator(scratch.subject.graph, edges_within or ())
        if scratch.has_plugins and given:
            made_up = generator.feeds(next(generator.first_sizes()), "unit")
            given = [Sample(sample.label, made_up | sample.feeds) for sample in given]
    except Unknown as reason:
        if not given:
            return Expectations(), str(reason)
    edges = None
    if generator and edges_within is not None and not baseline.oracle:
        edges = partial(EdgeSampler, generator, assumptions=edges_within, weight_bytes=scratch.weight_bytes)
    expectations = collect(_references(scratch, baseline, generator), given, generator, baseline.pinned, edges)
    for label, failure in expectations.failures.items():
        if failure.kind is Kind.GIVEN:
            raise UsageError(f"the model does not run on {label}: {failure.reason}")
    if expectations.failures:
        why = next(iter(expectations.failures.values())).reason
        return expectations, f"the original runs on no generated input ({why}); give real ones with --inputs"
    return expectations, f"the original does not load: {next(iter(expectations.load_failures.values()), '')}"


def asks_the_original(scratch: ScratchModels, baseline: Baseline) -> bool:
    """Seeds and stand-ins for plugins can be put only into a valid graph."""
    return not (baseline.is_altered and (scratch.is_random or scratch.has_plugins))


def inputs_of_the_original(baseline: Baseline, generator: Generator | None) -> Iterator[Feeds]:
    """At sizes that the original's own graph demands, such as the batch that it was traced with."""
    if baseline.original is None or generator is None or not baseline.is_altered or not generator.search.roles:
        return
    with suppress(Unknown):
        own = Generator(stand_ins.infer_all(baseline.original.load()).graph)
        for sizes in islice(own.first_sizes(), _MOST_OWN_SIZES):
            feeds = own.feeds(sizes, "signed")
            if generator.takes(feeds):
                yield {value.name: feeds[value.name] for value in generator.inputs}


def _too_large(graph: Graph) -> Value | None:
    """A runtime would ask the system for the memory, and be killed for it."""
    made = (value for node in graph.nodes for value in node.outputs if value.is_static and value.dtype in dtypes.NATIVE)
    return next((value for value in made if value.nbytes > MOST_RUN_BYTES), None)


def _references(scratch: ScratchModels, baseline: Baseline, generator: Generator | None) -> Iterator[Reference]:
    original, oracle, loads = baseline.original, baseline.oracle, []
    if oracle:
        yield Reference(oracle.description, Path, lambda _: oracle.runner)
        return

    def opened(path: Path) -> OrtRunner:
        runner = OrtRunner(path)
        loads.append(path)
        return runner

    repaired_file = cache(lambda: scratch.file_of(baseline.repaired))
    if original is not None and asks_the_original(scratch, baseline) and not baseline.changed_outputs:
        own_inputs = partial(inputs_of_the_original, baseline, generator)
        yield Reference(
            ORIGINAL, cache(lambda: scratch.file_of(original)), opened, is_original=True, own_inputs=own_inputs
        )
    description = baseline.description if baseline.is_altered else ORIGINAL
    if baseline.is_altered or not loads:
        yield Reference(description, repaired_file, opened, is_original=not baseline.is_altered)
    if not loads:
        yield Reference(
            f"{description}, in ONNX's reference evaluator", repaired_file, ReferenceRunner, is_evaluator=True
        )
