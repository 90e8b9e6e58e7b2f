"""What a result is compared with, and what that computes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown, Value
from onnxfit.limits import MOST_RUN_BYTES
from onnxfit.runtimes.base import Feeds, Outputs, Runner
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.runtimes.reference import ReferenceRunner
from onnxfit.verify.expectations import Expectations, Reference, collect
from onnxfit.verify.samples import Generator, Sample
from onnxfit.verify.workshop import Workshop

ORIGINAL = "the original"


REPAIRED = "the original with only its validity repaired"


@dataclass(frozen=True)
class Oracle:
    """What the model was made from, which has a better claim to be right than the ONNX file has."""

    description: str
    runner: Runner
    wavering: Callable[[Feeds], Iterable[Outputs]]  # Its outputs under other rounding.
    samples: list[Sample]


@dataclass(frozen=True)
class Baseline:
    original: Source | None  # None if the user asked for a change to what the model computes.
    repaired: Source
    is_altered: bool  # Whether `repaired` can run where the original does not.
    given: list[Sample]
    pinned: Feeds
    description: str = REPAIRED
    oracle: Oracle | None = None


def expect(workshop: Workshop, baseline: Baseline) -> tuple[Expectations, str]:
    """What the original computes, or else why that could not be found out."""
    if not workshop.subject.graph.outputs:
        return Expectations(), "nothing in the model can be run without its plugins"
    if huge := _too_large(workshop.subject.graph):
        return Expectations(), f"{huge} is beyond the limit of {MOST_RUN_BYTES >> 30} GiB for a tensor in a run"
    generator, given = None, baseline.given
    try:
        generator = Generator(workshop.subject.graph)
        if workshop.has_plugins and given:
            made_up = generator.feeds(next(generator.first_sizes()), "unit")
            given = [Sample(sample.label, made_up | sample.feeds) for sample in given]
    except Unknown as reason:
        if not given:
            return Expectations(), str(reason)
    expectations = collect(_references(workshop, baseline), given, generator, baseline.pinned)
    for sample in given:
        if refusal := next(
            (why for label, why in expectations.failures.items() if label.startswith(sample.label)), None
        ):
            raise UsageError(f"the model does not run on {sample.label}: {refusal}")
    if expectations.failures:
        why = next(iter(expectations.failures.values()))
        return expectations, f"the original runs on no generated input ({why}); give real ones with --inputs"
    return expectations, f"the original does not load: {next(iter(expectations.load_failures.values()), '')}"


def _too_large(graph: Graph) -> Value | None:
    """A runtime would ask the system for the memory, and be killed for it."""
    made = (value for node in graph.nodes for value in node.outputs if value.is_static and value.dtype in dtypes.NATIVE)
    return next((value for value in made if value.nbytes > MOST_RUN_BYTES), None)


def _references(workshop: Workshop, baseline: Baseline) -> Iterator[Reference]:
    original, oracle, loads = baseline.original, baseline.oracle, []
    if oracle:
        yield Reference(oracle.description, Path, lambda _: oracle.runner)
        return

    def opened(path: Path) -> OrtRunner:
        runner = OrtRunner(path)
        loads.append(path)
        return runner

    repaired_file = cache(lambda: workshop.file_of(baseline.repaired))
    usable = original is not None and not (baseline.is_altered and (workshop.is_random or workshop.has_plugins))
    if original is not None and usable:
        yield Reference(ORIGINAL, cache(lambda: workshop.file_of(original)), opened)
    description = baseline.description if baseline.is_altered else ORIGINAL
    if baseline.is_altered or not loads:
        yield Reference(description, repaired_file, opened)
    if not loads:
        yield Reference(f"{description}, in ONNX's reference evaluator", repaired_file, ReferenceRunner)
