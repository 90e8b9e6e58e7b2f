"""The one order of steps. `check` runs `REPAIR` and `REWRITE` too, so it cannot disagree with what `fit` does."""

from __future__ import annotations

import platform
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy
import onnx

from onnxfit.data.samples import notes_on_unused
from onnxfit.files.atomic import staging_folder, write_atomically
from onnxfit.files.facts import facts_of
from onnxfit.files.read import Source
from onnxfit.files.write import Written, publish
from onnxfit.passes.lower import lower
from onnxfit.passes.simplify import simplify
from onnxfit.passes.spell import declare, spell
from onnxfit.pipeline import dla, steps
from onnxfit.pipeline.options import FitOptions
from onnxfit.pipeline.results import FixResult
from onnxfit.pipeline.state import Fitting, Observer
from onnxfit.rewrite.bounds import OVERFLOW
from onnxfit.runtimes import ort
from onnxfit.targets.names import Resolved
from onnxfit.targets.releases import no_target
from onnxfit.verdicts import Hindrance
from onnxfit.version import VERSION

if TYPE_CHECKING:
    from onnxfit.verify.baseline import Oracle

REPAIR = (
    steps.repair_structure,
    steps.pin,
    steps.read_samples,
    steps.repair_validity,
)
REWRITE = (
    steps.list_obstacles,
    steps.rewrite(simplify),
    steps.rewrite(lower),
    steps.rewrite(spell),
    steps.rewrite(declare),
    steps.list_what_remains,
)
FIT = (
    *REPAIR,
    dla.take_out_pairs,
    steps.keep_baseline,
    *REWRITE,
    steps.validate,
    steps.verify,
    steps.convert_precision,
    dla.place_layers,
    steps.confirm,
)


def fit(
    source: Source,
    resolved: Resolved,
    options: FitOptions,
    *,
    output: Path | None = None,
    oracle: Oracle | None = None,
    observer: Observer | None = None,
    checksums: bool = True,
) -> FixResult:
    """Run the steps, and write the model to `output` if none of them objects."""
    options.require_usable_on(resolved.target, output)
    options = options.with_a_cache_beside(output)
    result = new_result(source, resolved, options.verify)
    if options.confirm:
        from onnxfit.pipeline.confirm import library_for

        library_for(resolved.target)  # Its absence is reported before the work.
    with ThreadPoolExecutor(1) as pool, staging_folder(output) as folder:
        # Hashing releases the interpreter, so it overlaps with the rules.
        digest = pool.submit(source.sha256) if checksums else None
        staged = folder / (output.name if output else "model.onnx")
        state = Fitting(options.job(source, resolved.target), options, oracle, staged, checksums).run(FIT)
        result.before = replace(result.before, sha256=digest.result() if digest else None)
        _record(state, result)
        if observer:
            observer(state, result.findings)
        if state.fitted:
            written = state.written()
            source.require_unchanged()
            if state.ok:
                result.remarks += steps.notes_on_building(state) + dla.notes_on_the_dla(state) if output else []
                save_side_files(result, options)
                place_output(result, state.fitted, written, output)
    return result


def new_result(source: Source, resolved: Resolved, verifies: bool) -> FixResult:
    versions = {"onnxfit": VERSION, "onnx": onnx.__version__, "numpy": numpy.__version__}
    versions |= {"python": platform.python_version()} | ({"onnxruntime": ort.library().__version__} if verifies else {})
    target = None if resolved.target is no_target() else resolved.target
    return FixResult(
        ok=False,
        target=target.name if target else None,
        title=target.title if target else None,
        note=resolved.note,
        before=facts_of(source),
        versions=versions,
    )


def save_side_files(result: FixResult, options: FitOptions) -> None:
    if options.save_plan is not None and result._plan:
        write_atomically(Path(options.save_plan), result._plan.to_bytes())
    if options.calibration_cache is not None and result._calibration_cache and result.half:
        result.half.calibration_cache = Path(options.calibration_cache)
        write_atomically(result.half.calibration_cache, result._calibration_cache)


def place_output(result: FixResult, model: Source, staged: Written, output: Path | None) -> None:
    result.after, result._source = replace(facts_of(model, staged.sha256), bytes=staged.nbytes), model
    if output:
        written = publish(staged, output)
        external_data = [written.data_file] if written.data_file else []
        result.after = replace(result.after, path=written.path, side_files=external_data)


def _record(state: Fitting, result: FixResult) -> None:
    journal = state.job.journal
    result.ok, result.findings, result.cut_at = state.ok, state.findings(), state.cut_at
    result.verification, result.confirmation = state.verification, state.confirmation
    result.half, result._plan, result._gone_inputs = state.precision, state.plan, state.gone_inputs
    result._calibration_cache, result._unquantised = state.calibration_cache, state.unquantised
    result._simulate, result._samples = state.simulate, state.calibrating.samples.some() if state.calibrating else []
    result.dla, result._with_pairs = state.placement, state.with_pairs
    result.rewrites = dict(Counter(rule.name for rule, _ in journal.applied).most_common())
    at_fault = {finding.rule for finding in result.findings if finding.hindrance is Hindrance.INTERNAL_ERROR}
    result.failed_rules = sorted(journal.failed or at_fault)
    result.padded, result.overflow = list(journal.padded), OVERFLOW if journal.overflow else None
    result.assumptions = list(journal.assumptions)
    result.remarks = list(dict.fromkeys(text for _, text in journal.remarks))
    result.remarks += [f"input '{name}' is now a constant" for name in state.job.context.pinned]
    if state.options.quantiser:
        from onnxfit.pipeline.quantisation import notes_on_quantisation

        result.remarks += notes_on_quantisation(state)
    else:
        result.remarks += notes_on_unused(state.options.inputs)
