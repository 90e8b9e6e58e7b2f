"""Verifies an edit against the model before it, wherever the two have an equivalence."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from onnxfit.data.samples import Sample
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import Source
from onnxfit.graph import dtypes, edit
from onnxfit.graph.dim import Sym
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.passes.cuts import tensor_named
from onnxfit.rewrite.editor import Editor
from onnxfit.runtimes.base import Feeds, Outputs, RunFailure, Runner, RuntimeTooOld
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.surgery.batch import BATCH
from onnxfit.surgery.bindings import Feeding, channel_axis
from onnxfit.verdicts import Status
from onnxfit.verify import stand_ins
from onnxfit.verify.baseline import ORIGINAL, Baseline, expect
from onnxfit.verify.compare import compare_outputs, tolerance_for, worst_of
from onnxfit.verify.expectations import Expectation
from onnxfit.verify.results import SampleResult, Verification
from onnxfit.verify.runnable import why_it_never_runs
from onnxfit.verify.samples import Generator, Sizes
from onnxfit.verify.scratch import ScratchModels
from onnxfit.verify.verifier import require_every_output, sample_result


@dataclass
class Changes:
    """By the names from before any renaming."""

    feedings: dict[str, Feeding] = field(default_factory=dict)
    output_types: dict[str, int] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    batched: dict[str, int] = field(default_factory=dict)  # The batch that each input was frozen at.


def check_cut(before: Source, piece: Source, given: list[Sample], pinned: Feeds) -> Verification:
    """Fed the original's own tensors at the cut, the piece has to give the original's."""
    whole, part = Editor(before), Editor(piece)
    for value in [value for value in whole.graph.inputs if value.name in pinned]:
        edit.redirect(value, whole.context.constant(pinned[value.name]))
        whole.graph.inputs.remove(value)
    own = {value.name for value in whole.graph.inputs}
    names = [*(value.name for value in part.graph.inputs if value.name not in own), *part.graph.named_outputs]
    stand_ins.expose(whole.graph, [(name, tensor_named(whole.graph, name)) for name in names])
    with staging_folder(None) as first, staging_folder(None) as second:
        scratch = ScratchModels(first, traced := whole.snapshot())
        other = ScratchModels(second, piece)
        expectations, obstacle = expect(scratch, Baseline(None, traced, False, given, {}))
        if not expectations.found or scratch.has_plugins or other.has_plugins:
            return _only_runs(other, piece, "plugins cannot be run here" if expectations.found else obstacle)
        results, compared = [], []
        try:
            runner = OrtRunner(other.file_of(piece))
            for case in expectations.found.values():
                right = {name: case.outputs[name] for name in part.graph.named_outputs}
                if _suits(part, case):
                    got = runner.run(case.sample.feeds | case.outputs)
                    results.append(_judged(case, right, got, tolerance_for(part.graph)))
                    compared.append(right)
        except RunFailure as failure:
            status = Status.UNVERIFIED if isinstance(failure, RuntimeTooOld) else Status.MISMATCH
            return Verification(status, f"the result does not run: {failure}")
        if not results:
            return _only_runs(other, piece, "the original has other sizes at the cut")
        return _verdict(results, compared, other)


def check_bindings(before: Source, after: Source, changes: Changes, given: list[Sample]) -> Verification:
    """On the result's inputs, turned into the old ones in NumPy, the original has to give the same."""
    old = Editor(before)

    def compared(cases: list[Expectation], original: Runner) -> tuple[list[Outputs], list[SampleResult]]:
        tolerance = tolerance_for(scratch.subject.graph)
        pairs = [(case, right) for case in cases if (right := _expected(original, old, case, changes)) is not None]
        return [right for _, right in pairs], [_judged(case, right, case.outputs, tolerance) for case, right in pairs]

    with staging_folder(None) as first, staging_folder(None) as second:
        reference, scratch = ScratchModels(first, before), ScratchModels(second, after)
        if changes.batched and (scratch.has_plugins or scratch.is_random):
            return Verification(
                Status.UNVERIFIED, "with plugins or random operators, rows cannot be compared one by one"
            )
        try:
            cases, obstacle = _cases(scratch, after, changes, old, given)
        except RuntimeTooOld as failure:
            return Verification(Status.UNVERIFIED, f"the result does not run: {failure}")
        if not cases or obstacle:
            runs, why = expect(reference, Baseline(None, before, False, [], {}))
            fault = obstacle if runs.found else why_it_never_runs(scratch, after, for_onnxruntime=False)
            return Verification(Status.MISMATCH, fault) if fault else Verification(Status.UNVERIFIED, why)
        try:
            expected, results = compared(cases, OrtRunner(reference.file_of(before)))
            if changes.batched and any(result.verdict != "equal" for result in results):
                # Threads share out a sum by the size of the batch, and so round it differently. One thread does not.
                runner = OrtRunner(scratch.file_of(after), one_thread=True)
                cases = [replace(case, outputs=runner.run(case.sample.feeds)) for case in cases]
                expected, results = compared(cases, OrtRunner(reference.file_of(before), one_thread=True))
        except RunFailure as failure:
            return Verification(Status.UNVERIFIED, f"the original does not run: {failure}")
    if not results:
        return Verification(Status.UNVERIFIED, "the result runs, and the original takes no input of that shape")
    verification = _verdict(results, expected, scratch)
    if len(results) < len(cases):
        verification.notes.append("at sizes that the original does not take, the result was only seen to run")
    return verification


def _cases(
    scratch: ScratchModels, after: Source, changes: Changes, old: Editor, given: list[Sample]
) -> tuple[list[Expectation], str]:
    """What the result computes. An axis that was made dynamic has to run at its old length and at another."""
    graph = scratch.subject.graph
    freed = _freed_axes(graph.inputs, old, changes)
    samples = list(given)
    if freed:
        generator = Generator(graph)
        usual = next(generator.first_sizes()) | freed
        samples.append(Sample("the original's sizes", generator.feeds(usual, "unit")))
    try:
        expectations, obstacle = expect(scratch, Baseline(None, after, False, samples, {}))
    except UsageError as error:
        return [], str(error)
    cases = list(expectations.found.values())
    if not cases:
        return [], obstacle.replace("the original", "the result")
    runner = OrtRunner(scratch.file_of(after))
    by_name: dict[Sym, list[Sym]] = {}  # Axes of one name change together.
    for size in freed:
        by_name.setdefault(generator.search.leaders[size], []).append(size)
    for together in by_name.values():
        size, length = together[0], freed[together[0]]
        trials = [[length + 32, 2 * length, length + 1]]  # Of each list, one has to run.
        if str(size) == BATCH:
            trials = [[3 * length], [length + 1]] if length > 1 else [[3]]
        for lengths in trials:
            others = [generator.feeds(usual | dict.fromkeys(together, other), "signed") for other in lengths]
            found = [_tried(runner, cases[0], f"another {size}", feeds) for feeds in others[:1]]
            found += [_tried(runner, cases[0], f"another {size}", f) for f in others[1:] if isinstance(found[0], str)]
            if all(isinstance(case, str) for case in found):
                return cases, f"the result runs only with '{size}' at {length}, which the graph holds on to: {found[0]}"
            cases += [case for case in found if not isinstance(case, str)]
    pixels = {changes.names.get(name, name) for name, feeding in changes.feedings.items() if feeding.normalises}
    if any(cases[0].sample.feeds[name].dtype.kind == "f" for name in pixels) and not given:
        feeds = {n: x * 255 if n in pixels and x.dtype.kind == "f" else x for n, x in cases[0].sample.feeds.items()}
        cases += [case for case in [_tried(runner, cases[0], "pixel values", feeds)] if not isinstance(case, str)]
    return cases, ""


def _freed_axes(inputs: list[Value], old: Editor, changes: Changes) -> Sizes:
    by_name, freed = {value.name: value for value in inputs}, Sizes()
    for value in old.graph.inputs:
        new, feeding = by_name.get(changes.names.get(value.name, value.name)), changes.feedings.get(value.name)
        dims = (new.shape if new else None) or ()
        dims = (dims[0], dims[3], *dims[1:3]) if feeding and feeding.channels_last else dims
        freed |= {b: a for a, b in zip(value.shape or (), dims) if isinstance(a, int) and isinstance(b, Sym)}
    return freed


def _tried(runner: Runner, like: Expectation, label: str, feeds: Feeds) -> Expectation | str:
    try:
        return replace(like, sample=Sample(label, feeds), outputs=runner.run(feeds))
    except RunFailure as failure:
        return str(failure)


def _expected(runner: Runner, old: Editor, case: Expectation, changes: Changes) -> Outputs | None:
    """None if the original takes no input of that shape."""
    feeds, back = {}, {new: name for name, new in changes.names.items()}
    inputs = {value.name: value for value in old.graph.inputs}
    for new, array in case.sample.feeds.items():
        name = back.get(new, new)
        feeding = changes.feedings.get(name)
        channels = channel_axis(inputs[name]) if feeding and array.ndim == 4 and inputs[name].shape else 1
        feeds[name] = feeding.apply(array, channels) if feeding else array
    batch, *others = {len(feeds[name]) for name in changes.batched} or {1}
    if others or not batch:
        return None
    length = max(changes.batched.values(), default=1)
    runs = np.arange(math.ceil(batch / length) * length).reshape(-1, length) % batch  # The last one is filled up.
    parts = [feeds | {name: feeds[name][chosen] for name in changes.batched} for chosen in runs]
    if not all(_takes(value, parts[0][name]) for name, value in inputs.items() if name in feeds):
        return None
    rows, outputs = [runner.run(part) for part in parts], {}
    for name in rows[0]:
        new = changes.names.get(name, name)
        got = case.outputs.get(new)
        outputs[new] = _joined([row[name] for row in rows], got)
        if batch != runs.size:
            outputs[new] = _first_rows(outputs[new], got, batch, runs.size)
        if name in changes.output_types:
            outputs[new] = _converted(name, outputs[new], changes.output_types[name])
    return outputs


def _joined(rows: list[Array], got: Array | None) -> Array:
    """Along whichever axis the result made longer. An output that has no batch is the same for every row."""
    if len(rows) == 1 or not isinstance(got, np.ndarray):
        return rows[0]
    longer = [axis for axis, (a, b) in enumerate(zip(rows[0].shape, got.shape)) if a != b]
    if not longer and all(np.array_equal(row, rows[0]) for row in rows):
        return rows[0]
    try:
        return np.concatenate([np.atleast_1d(row) for row in rows], (longer or [0])[0])
    except ValueError:
        return np.concatenate([row.reshape(-1) for row in rows])


def _first_rows(right: Array, got: Array | None, batch: int, filled: int) -> Array:
    """Without the rows that only filled up the original's batch."""
    if not isinstance(right, np.ndarray) or not isinstance(got, np.ndarray):
        return right
    return right[tuple(slice(b if a * batch == b * filled else None) for a, b in zip(right.shape, got.shape))]


def _converted(name: str, array: Array, dtype: int) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(dtypes.to_numpy(dtype))
        is_whole = dtype in dtypes.INTEGERS
        lost = np.abs(converted - array.astype(float)) >= 1 if is_whole else np.isinf(converted) & np.isfinite(array)
    if lost.any():
        raise UsageError(f"output '{name}' reaches {array[lost].flat[0]:g}, which {converted.dtype} cannot hold")
    return converted


def _takes(value: Value, array: Array) -> bool:
    return all(not isinstance(size, int) or size == length for size, length in zip(value.shape or (), array.shape))


def _suits(part: Editor, case: Expectation) -> bool:
    known = case.sample.feeds | case.outputs
    return all(_takes(value, known[value.name]) for value in part.graph.inputs if value.container is None)


def _only_runs(scratch: ScratchModels, result: Source, reason: str) -> Verification:
    runs = expect(scratch, Baseline(None, result, False, [], {}))[0].found
    if not runs and (fault := why_it_never_runs(scratch, result, for_onnxruntime=False)):
        return Verification(Status.MISMATCH, fault)
    return Verification(Status.UNVERIFIED, f"the result {'runs' if runs else 'could not be run'}, and {reason}")


def _judged(case: Expectation, right: Outputs, got: Outputs, tolerance: float) -> SampleResult:
    return replace(sample_result(case, worst_of(compare_outputs(right, got, tolerance, []))), compared_with=ORIGINAL)


def _verdict(results: list[SampleResult], compared: list[Outputs], scratch: ScratchModels) -> Verification:
    if wrong := next((result for result in results if result.verdict != "equal"), None):
        return Verification(Status.MISMATCH, f"on {wrong.label}, {wrong.detail}", results)
    verification = Verification(Status.VERIFIED, samples=results)
    require_every_output(verification, compared, scratch)
    return verification
