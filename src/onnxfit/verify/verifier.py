"""Runs the original and the result on the same inputs, and gives a verdict."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from onnxfit.data.samples import Kind, Sample
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import Source
from onnxfit.rewrite.journal import Journal
from onnxfit.runtimes.base import Outputs, RunFailure, Runner, RuntimeTooOld
from onnxfit.runtimes.ort import OrtRunner, outdated
from onnxfit.runtimes.reference import ReferenceRunner
from onnxfit.verdicts import SampleVerdict, Status
from onnxfit.verify.baseline import Baseline, asks_the_original, expect
from onnxfit.verify.blame import Parting, find_parting
from onnxfit.verify.compare import Difference, Verdict, compare_outputs, flattened, tolerance_for, worst_of
from onnxfit.verify.edge_verdicts import EdgeJudge, forgiving, is_open, run_edges
from onnxfit.verify.expectations import Expectation, Expectations
from onnxfit.verify.noise import author_of, noise_of
from onnxfit.verify.padding import unpadded
from onnxfit.verify.results import SampleResult, Verification
from onnxfit.verify.runnable import why_it_never_runs
from onnxfit.verify.scratch import ScratchModels


def verify(baseline: Baseline, result: Source, journal: Journal) -> tuple[Verification, list[Sample]]:
    """The verdict, and the samples that the original accepted."""
    with staging_folder(None) as folder:
        scratch = ScratchModels(folder, baseline.repaired, fixes_noise=journal.pads_noise)
        unasked = baseline.oracle if scratch.is_random or scratch.has_plugins else None
        if baseline.oracle:
            given = baseline.oracle.samples + baseline.given
            baseline = replace(baseline, given=given, oracle=None if unasked else baseline.oracle)
        expectations, obstacle = expect(scratch, baseline, list(journal.assumptions))
        if not expectations.found:
            fault = why_it_never_runs(scratch, result, baseline.for_onnxruntime)
            return Verification(Status.MISMATCH, fault) if fault else Verification(Status.UNVERIFIED, obstacle), []
        verification = _judge(scratch, baseline, result, expectations, journal)
        if verification.status is not Status.MISMATCH and (change := _unasked_change(scratch, baseline, expectations)):
            verification.status, verification.reason = Status.MISMATCH, change
        if verification.status is Status.MISMATCH and (age := outdated()) and age not in verification.reason:
            verification.reason += f". The runtime may be at fault: {age}, and computes a few operators otherwise"
        require_every_output(verification, [e.outputs for e in expectations.found.values()], scratch)
        if unasked and verification.status is Status.VERIFIED:
            verification.status = Status.INCONCLUSIVE
            verification.reason = f"with random or custom operators it cannot be compared with {unasked.description}"
        verification.notes += _notes(scratch, expectations)
        return verification, [expectation.sample for expectation in expectations.found.values()]


def require_every_output(verification: Verification, compared: list[Outputs], scratch: ScratchModels) -> None:
    """`verified` speaks of all outputs. One that was only ever empty or NaN would agree with any model."""
    names = dict.fromkeys(name for outputs in compared for name in outputs)
    silent = [name for name in names if not any(_says_something({name: outputs.get(name)}) for outputs in compared)]
    unreachable, outputs = scratch.unreachable, scratch.subject.graph.named_outputs
    if len(silent) < len(names):  # Where the shape proves an output empty, there is nothing more to compare.
        silent = [name for name in silent if name not in outputs or 0 not in (outputs[name].shape or ())]
    verification.uncompared = [*unreachable, *silent]
    if verification.status is not Status.VERIFIED or not verification.uncompared:
        return
    verification.status = Status.INCONCLUSIVE
    if unreachable:
        verification.reason = "some outputs lie behind a plugin of unknown shape; the rest agree"
    elif len(silent) == len(names):
        verification.reason = "every output is empty or NaN; give real --inputs"
    else:
        verification.reason = f"only ever empty or NaN: {', '.join(silent)}; the rest agree. Give real --inputs"


def _unasked_change(scratch: ScratchModels, baseline: Baseline, expectations: Expectations) -> str | None:
    """Where the user changed some outputs, the original is still the reference for the others."""
    original = baseline.original
    if original is None or not baseline.changed_outputs or not asks_the_original(scratch, baseline):
        return None
    kept = {declared.name for declared in original.skeleton.graph.output} - baseline.changed_outputs
    if not baseline.is_repaired or not kept:
        return None
    try:
        runner = OrtRunner(scratch.file_of(original))
    except RunFailure:
        return None
    for expectation in expectations.found.values():
        with suppress(RunFailure):
            right = {
                name: x for name, x in runner.run(baseline.pinned | expectation.sample.feeds).items() if name in kept
            }
            got = forgiving(replace(expectation, outputs=right), {name: expectation.outputs[name] for name in right})
            worst = worst_of(compare_outputs(right, got, tolerance_for(scratch.subject.graph), []))
            if worst.verdict is Verdict.DIFFERENT:
                return f"on {expectation.sample.label}, a repair changed '{worst.name}', which {worst.detail}"
    return None


def _judge(
    scratch: ScratchModels, baseline: Baseline, result: Source, expectations: Expectations, journal: Journal
) -> Verification:
    found, may_restamp = list(expectations.found.values()), not baseline.for_onnxruntime
    try:
        actual, at_edges = _run(OrtRunner(scratch.file_of(result), may_restamp=may_restamp), expectations)
    except RunFailure as failure:
        is_unjudged = isinstance(failure, RuntimeTooOld) and not baseline.for_onnxruntime
        status = Status.UNVERIFIED if is_unjudged else Status.MISMATCH
        if baseline.for_onnxruntime or not any(e.reference.is_evaluator for e in found):
            return Verification(status, f"the result does not run in ONNX Runtime: {failure}")
        try:  # Nor did the original, for want of a kernel.
            actual, at_edges = _run(ReferenceRunner(scratch.file_of(result)), expectations)
        except RunFailure:
            return Verification(status, f"the result does not run: {failure}")
    held = {label: unpadded(got, journal) for label, got in zip(expectations.found, actual)}
    void = [expectations.found[label].sample for label, got in held.items() if got is None]
    if given := [sample.label for sample in void if sample.kind is Kind.GIVEN]:
        return Verification(Status.MISMATCH, f"on {given[0]}, a capacity is too small; raise --bound")
    if len(void) == len(held):
        return Verification(Status.UNVERIFIED, "every generated input overflows a capacity; give real --inputs")
    expectations.found = {label: case for label, case in expectations.found.items() if held[label] is not None}
    found, actual = list(expectations.found.values()), [got for got in held.values() if got is not None]
    verification = _judge_usual(scratch, baseline, result, found, actual, journal)
    verification.notes += [f"not checked on {sample.label}: it overflows a capacity" for sample in void]
    judge = EdgeJudge(scratch, baseline, result, journal, found[0].outputs)
    for edge, answer in zip(expectations.edges, at_edges):
        if verification.status is Status.MISMATCH:
            break
        got = answer if isinstance(answer, RunFailure) else unpadded(answer, journal)
        if got is None:
            continue
        difference, parting = judge.difference(edge, got), None
        if difference.verdict is Verdict.DIFFERENT and not isinstance(got, RunFailure):
            parting = _parting(scratch, baseline, result, edge, journal)
        if parting and is_open(edge, parting):
            difference = replace(difference, verdict=Verdict.UNDECIDED)
        verification.edges.append(sample_result(edge, difference))
        if difference.verdict is Verdict.DIFFERENT:
            _refuse(verification, f"on {edge.sample.label}, {verification.edges[-1].detail}", parting)
    return verification


def _run(runner: Runner, expectations: Expectations) -> tuple[list[Outputs], list[Outputs | RunFailure]]:
    actual = [runner.run(expectation.sample.feeds) for expectation in expectations.found.values()]
    return actual, run_edges(runner, expectations.edges)


def _parting(
    scratch: ScratchModels, baseline: Baseline, result: Source, case: Expectation, journal: Journal
) -> Parting | None:
    feeds, tolerance = baseline.pinned | case.sample.feeds, tolerance_for(scratch.subject.graph)
    return find_parting(scratch, author_of(baseline, case), result, feeds, tolerance, journal)


def _refuse(verification: Verification, where: str, parting: Parting | None) -> None:
    verification.status, verification.reason = Status.MISMATCH, where
    if parting:
        verification.reason += f"; the first tensor to differ is '{parting.difference.name}'"
        verification.blamed_rules = parting.rules


def _judge_usual(
    scratch: ScratchModels,
    baseline: Baseline,
    result: Source,
    found: list[Expectation],
    actual: list[Outputs],
    journal: Journal,
) -> Verification:
    tolerance = tolerance_for(scratch.subject.graph)
    actual = [forgiving(e, got) for e, got in zip(found, actual)]
    worst = [worst_of(compare_outputs(e.outputs, got, tolerance, [])) for e, got in zip(found, actual)]
    doubtful = [index for index, difference in enumerate(worst) if difference.verdict is not Verdict.EQUAL]
    noise = noise_of(scratch, baseline, [found[index] for index in doubtful]) if doubtful else []
    for index, nudged in zip(doubtful, noise):
        worst[index] = worst_of(compare_outputs(found[index].outputs, actual[index], tolerance, nudged))
    verification = Verification(Status.VERIFIED, samples=[sample_result(e, d) for e, d in zip(found, worst)])
    expectation, difference = max(zip(found, worst), key=lambda pair: pair[1].verdict)
    where = f"on {expectation.sample.label}, '{difference.name}' {difference.detail}"
    if difference.verdict is Verdict.EQUAL:
        return verification
    # A chaotic output must not hide a fault in the stable part before it.
    parting = _parting(scratch, baseline, result, expectation, journal)
    if parting and parting.is_a_tie:
        verification.status = Status.INCONCLUSIVE
        verification.reason = f"{where}, because rounding breaks a near tie differently at '{parting.difference.name}'"
    elif difference.verdict is Verdict.DIFFERENT or (parting and parting.is_a_fault):
        _refuse(verification, where, parting)
    else:
        verification.status = Status.INCONCLUSIVE
        verification.reason = f"{where}, but one float step on its inputs and weights moves the original about as far"
        if parting:
            verification.notes.append(
                f"the {parting.agreeing:,} inner tensors before '{parting.difference.name}' agree"
            )
    return verification


def sample_result(expectation: Expectation, worst: Difference) -> SampleResult:
    shapes = {name: list(array.shape) for name, array in expectation.sample.feeds.items()}
    detail = f"'{worst.name}' {worst.detail}" if worst.name and worst.detail else worst.detail
    verdict = SampleVerdict[worst.verdict.name]
    return SampleResult(
        label=expectation.sample.label,
        shapes=shapes,
        compared_with=expectation.reference.description,
        verdict=verdict,
        error=worst.error,
        detail=detail,
    )


def _says_something(outputs: Outputs) -> bool:
    return any(
        array.size and (array.dtype.kind != "f" or not np.isnan(array).all()) for array in flattened(outputs).values()
    )


def _notes(scratch: ScratchModels, expectations: Expectations) -> Iterator[str]:
    if failures := [why for reference, why in expectations.load_failures.items() if reference.is_original]:
        yield f"ONNX Runtime does not load the original: {failures[-1]}"
    for label in expectations.failures:
        yield f"not checked on {label}: the original does not run on it"
    shapes = [expectation.sample.feeds for expectation in expectations.found.values()]
    is_said = any(failure.kind is Kind.SECOND_SIZE for failure in expectations.failures.values())
    for value in () if is_said else scratch.subject.graph.inputs:
        for axis, size in enumerate(value.shape or ()):
            if not isinstance(size, int) and len({feeds[value.name].shape[axis] for feeds in shapes}) == 1:
                yield f"axis {axis} of '{value.name}' was checked at one size only"
    if scratch.is_random:
        yield f"random operators were given one {'value' if scratch.fixes_noise else 'seed'} in both models"
    if scratch.has_plugins:
        yield "plugins were not run: their inputs were compared, and made-up data stood in for their outputs"
    if scratch.unreachable:
        yield f"not checked, because the file gives no shape for a plugin's output: {', '.join(scratch.unreachable)}"
