"""Runs the original and the result on the same inputs, and gives a verdict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown, Value
from onnxfit.limits import MOST_RUN_BYTES
from onnxfit.rewrite.journal import Journal
from onnxfit.runtimes.base import Feeds, Outputs, RunFailure, Runner
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.runtimes.reference import ReferenceRunner
from onnxfit.verify import stand_ins
from onnxfit.verify.blame import find_parting
from onnxfit.verify.compare import Difference, Verdict, compare_outputs, flattened, tolerance_for
from onnxfit.verify.expectations import ALL_ZEROS, SECOND_SIZE, Expectation, Expectations, Reference, collect
from onnxfit.verify.samples import Generator, Sample
from onnxfit.verify.workshop import Workshop

ORIGINAL = "the original"
REPAIRED = "the original with only its validity repaired"
_NUDGES = (1, 1, 4)


@dataclass(frozen=True)
class SampleResult:
    """One input, and the worst of the outputs on it."""

    label: str
    shapes: dict[str, list[int]]
    compared_with: str
    verdict: str  # equal, undecided or different
    error: float  # As a share of the output's range.
    detail: str


@dataclass
class Verification:
    """`status` is verified, inconclusive, unverified (it could not be run), skipped or mismatch."""

    status: str
    reason: str = ""
    samples: list[SampleResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    blamed_rules: list[str] = field(default_factory=list)

    @property
    def max_error(self) -> float:
        return max((sample.error for sample in self.samples), default=0.0)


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


def verify(baseline: Baseline, result: Source, journal: Journal) -> tuple[Verification, list[Sample]]:
    """The verdict, and the samples that the original accepted."""
    with staging_folder(None) as folder:
        workshop = Workshop(folder, baseline.repaired)
        unasked = baseline.oracle if workshop.is_random or workshop.has_plugins else None
        if baseline.oracle:
            given = baseline.oracle.samples + baseline.given
            baseline = replace(baseline, given=given, oracle=None if unasked else baseline.oracle)
        expectations, obstacle = expect(workshop, baseline)
        if not expectations.found:
            return Verification("unverified", obstacle), []
        verification = _judge(workshop, baseline, result, expectations, journal)
        if unasked and verification.status == "verified":
            verification.status = "inconclusive"
            verification.reason = f"with random or custom operators it cannot be compared with {unasked.description}"
        verification.notes += _notes(workshop, expectations)
        return verification, [expectation.sample for expectation in expectations.found.values()]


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


def _judge(
    workshop: Workshop, baseline: Baseline, result: Source, expectations: Expectations, journal: Journal
) -> Verification:
    found = list(expectations.found.values())
    try:
        actual = run_all(workshop.file_of(result), [expectation.sample.feeds for expectation in found])
    except RunFailure as failure:
        if not any(isinstance(e.reference.runner, type) for e in found):
            return Verification("mismatch", f"the result does not run in ONNX Runtime: {failure}")
        try:  # Nor did the original, for want of a kernel.
            runner = ReferenceRunner(workshop.file_of(result))
            actual = [runner.run(expectation.sample.feeds) for expectation in found]
        except RunFailure:
            return Verification("mismatch", f"the result does not run: {failure}")
    tolerance = tolerance_for(workshop.subject.graph)
    actual = [_forgiving(e, got) for e, got in zip(found, actual)]
    worst = [worst_of(compare_outputs(e.outputs, got, tolerance, [])) for e, got in zip(found, actual)]
    doubtful = [index for index, difference in enumerate(worst) if difference.verdict is not Verdict.EQUAL]
    noise = _noise(workshop, baseline, [found[index] for index in doubtful]) if doubtful else []
    for index, nudged in zip(doubtful, noise):
        worst[index] = worst_of(compare_outputs(found[index].outputs, actual[index], tolerance, nudged))
    verification = Verification("verified", samples=[sample_result(e, d) for e, d in zip(found, worst)])
    expectation, difference = max(zip(found, worst), key=lambda pair: pair[1].verdict)
    where = f"on {expectation.sample.label}, '{difference.name}' {difference.detail}"
    if difference.verdict is Verdict.EQUAL:
        if not any(_says_something(e.outputs) for e in found):
            verification.status, verification.reason = (
                "inconclusive",
                "every output is empty or NaN; give real --inputs",
            )
        return verification
    # A chaotic output must not hide a fault in the stable part before it.
    parting = find_parting(
        workshop, _author(baseline, expectation), result, baseline.pinned | expectation.sample.feeds, tolerance, journal
    )
    if parting and parting.is_a_tie:
        verification.status = "inconclusive"
        verification.reason = f"{where}, because rounding breaks a near tie differently at '{parting.difference.name}'"
    elif difference.verdict is Verdict.DIFFERENT or (parting and parting.is_a_fault):
        verification.status, verification.reason = "mismatch", where
        if parting:
            verification.reason += f"; the first tensor to differ is '{parting.difference.name}'"
            verification.blamed_rules = parting.rules
    else:
        verification.status = "inconclusive"
        verification.reason = f"{where}, but one float step on its inputs and weights moves the original about as far"
        if parting:
            verification.notes.append(
                f"the {parting.agreeing:,} inner tensors before '{parting.difference.name}' agree"
            )
    return verification


def _author(baseline: Baseline, expectation: Expectation) -> Source:
    """The model that gave the expected outputs."""
    is_original = baseline.is_altered and expectation.reference.description == ORIGINAL
    return baseline.original if baseline.original and is_original else baseline.repaired


def _noise(workshop: Workshop, baseline: Baseline, doubtful: list[Expectation]) -> list[list[Outputs]]:
    """It has to be measured on what gave the expected outputs. In a later model an error would pass for noise."""
    if baseline.oracle:
        return [list(baseline.oracle.wavering(expectation.sample.feeds)) for expectation in doubtful]
    noise: dict[int, list[Outputs]] = {}
    for author in {id(source): source for source in (_author(baseline, e) for e in doubtful)}.values():
        own = [expectation for expectation in doubtful if _author(baseline, expectation) is author]
        noise |= dict(zip(map(id, own), sensitivity(workshop, author, own, baseline.pinned)))
    return [noise[id(expectation)] for expectation in doubtful]


def _forgiving(expectation: Expectation, got: Outputs) -> Outputs:
    """Where an all-zero input makes the original divide 0 by 0, any number is as right as its NaN."""
    if expectation.sample.label != ALL_ZEROS:
        return got
    return got | {
        name: np.where(np.isnan(right), right, got[name])
        for name, right in expectation.outputs.items()
        if isinstance(right, np.ndarray) and right.dtype.kind == "f" and np.shape(got.get(name, ())) == right.shape
    }


def run_all(path: Path, feeds: list[Feeds]) -> list[Outputs]:
    runner = OrtRunner(path)
    return [runner.run(one) for one in feeds]


def sensitivity(
    workshop: Workshop, source: Source, expectations: list[Expectation], pinned: Feeds
) -> list[list[Outputs]]:
    """For each sample, the original's outputs after the smallest changes to its inputs and weights."""
    random, model = np.random.default_rng(0), workshop.runnable(source)
    stand_ins.nudge_weights(model, random)
    runs: list[list[Outputs]] = [[] for _ in expectations]
    try:
        path = workshop.write(model)
        for steps in _NUDGES:
            feeds = [
                pinned | {name: stand_ins.nudged(x, random, steps) for name, x in e.sample.feeds.items()}
                for e in expectations
            ]
            for history, outputs in zip(runs, run_all(path, feeds)):
                history.append(outputs)
    except RunFailure:
        pass  # With less evidence of noise, a difference counts as a mismatch.
    return runs


def sample_result(expectation: Expectation, worst: Difference) -> SampleResult:
    shapes = {name: list(array.shape) for name, array in expectation.sample.feeds.items()}
    detail = f"'{worst.name}' {worst.detail}" if worst.detail else ""
    verdict = worst.verdict.name.lower()
    return SampleResult(
        expectation.sample.label, shapes, expectation.reference.description, verdict, worst.error, detail
    )


def worst_of(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda d: (d.verdict, d.error), default=Difference("", Verdict.EQUAL))


def _says_something(outputs: Outputs) -> bool:
    return any(
        array.size and (array.dtype.kind != "f" or not np.isnan(array).all()) for array in flattened(outputs).values()
    )


def _notes(workshop: Workshop, expectations: Expectations) -> Iterator[str]:
    if ORIGINAL in expectations.load_failures:
        yield f"ONNX Runtime does not load the original: {expectations.load_failures[ORIGINAL]}"
    for label in expectations.failures:
        yield f"not checked on {label}: the original does not run on it"
    shapes = [expectation.sample.feeds for expectation in expectations.found.values()]
    for value in workshop.subject.graph.inputs if SECOND_SIZE not in expectations.failures else ():
        for axis, size in enumerate(value.shape or ()):
            if not isinstance(size, int) and len({feeds[value.name].shape[axis] for feeds in shapes}) == 1:
                yield f"axis {axis} of '{value.name}' was checked at one size only"
    if workshop.is_random:
        yield "random operators were given one seed in both models"
    if workshop.has_plugins:
        yield "plugins were not run: their inputs were compared, and made-up data stood in for their outputs"
    if workshop.unreachable:
        yield f"not checked, because the file gives no shape for a plugin's output: {', '.join(workshop.unreachable)}"
