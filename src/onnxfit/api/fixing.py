"""`fix` and `simplify`: repair, simplify, lower, verify, write."""

import platform
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy
import onnx

from onnxfit.api import confirming, halving, pages, reporting
from onnxfit.api.exhibits import Exhibits
from onnxfit.api.given_files import (
    load_protected_rules,
    open_protected,
    protect_inputs,
)
from onnxfit.api.inspecting import facts_of
from onnxfit.api.job import Job, has_error
from onnxfit.api.options import Options, PathLike, RulesLike, ShapeLike, names, optional_path
from onnxfit.api.results import FixResult
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder, write_atomically
from onnxfit.files.guard import Role, guarded, protect, reserve
from onnxfit.files.read import ModelLike, Source
from onnxfit.files.write import publish, write_model
from onnxfit.precision.plan import Plan, load_plan
from onnxfit.precision.planner import HalfRequest
from onnxfit.precision.trial import DEFAULT_TOLERANCE
from onnxfit.progress import Progress, quiet
from onnxfit.rewrite.journal import Observation
from onnxfit.runtimes import ort
from onnxfit.targets.names import Resolved, resolve_targets
from onnxfit.targets.releases import no_target
from onnxfit.verify.baseline import Baseline, Oracle
from onnxfit.verify.images import Preparation
from onnxfit.verify.samples import Sample
from onnxfit.verify.user_inputs import InputsLike
from onnxfit.verify.verifier import Verification
from onnxfit.verify.verifier import verify as run_verification
from onnxfit.version import VERSION


@dataclass(frozen=True)
class Delivery:
    output: Path | None
    verify: bool
    strict: bool
    confirm: bool = False
    half: HalfRequest | None = None
    save_plan: Path | None = None
    oracle: Oracle | None = None
    exhibits: Exhibits | None = None  # Filled in for a report page.


@guarded
def fix(
    model: ModelLike,
    target: str | Iterable[str],
    output: PathLike | None = None,
    *,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    set_inputs: Mapping[str, Any] | None = None,
    outputs: Iterable[str] = (),
    inputs: InputsLike | None = None,
    images: Preparation | None = None,
    opset: int | None = None,
    skip: Iterable[str] = (),
    apply: Iterable[str] = (),
    plugins: Iterable[str] = (),
    verify: bool = True,
    strict: bool = False,
    confirm: bool = False,
    fp16: bool = False,
    fp16_io: bool = False,
    keep_fp32: Iterable[str] = (),
    tolerance: float | None = None,
    plan: PathLike | None = None,
    save_plan: PathLike | None = None,
    rules: RulesLike = (),
    report: PathLike | None = None,
    progress: Progress = quiet,
) -> FixResult:
    """Make a model fit a target, check its outputs against the original's, and write it to `output` if given.

    With several targets, the one model fits them all.
    A model that does not fit is not an exception: the result's `ok` is false, and nothing is written.
    """
    options = Options(
        input_shapes or {},
        set_inputs or {},
        names(outputs),
        (),
        inputs,
        images or Preparation(),
        opset,
        frozenset(names(skip)),
        frozenset(names(apply)),
        frozenset(names(plugins)),
        progress=progress,
        rules=load_protected_rules(rules),
    )
    half, kept = None, names(keep_fp32)
    if fp16 or fp16_io or plan is not None:
        if tolerance is not None and not 0 < tolerance < 1:
            raise UsageError("--tolerance has to be between 0 and 1")
        half = HalfRequest(
            fp16_io, kept, None if plan is None else load_plan(Path(plan)), tolerance or DEFAULT_TOLERANCE, verify
        )
    elif kept or tolerance is not None or save_plan is not None:
        raise UsageError("--keep-fp32, --tolerance and --save-plan go with --fp16")
    source, exhibits = open_protected(model), None if report is None else Exhibits()
    destination, plan_file, page = map(optional_path, (output, save_plan, report))
    protect_inputs(inputs)
    protect(Role.PLAN, plan)
    reserve(Role.MODEL, destination)
    reserve(Role.PLAN, plan_file)
    reserve(Role.REPORT, page)
    delivery = Delivery(destination, verify, strict, confirm, half, plan_file, exhibits=exhibits)
    result = run_job(source, resolve_targets(names(target)), options, delivery)
    if page and exhibits:
        write_atomically(page, pages.fix_page(result, exhibits))
    return result


@guarded
def simplify(
    model: ModelLike,
    output: PathLike | None = None,
    *,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    set_inputs: Mapping[str, Any] | None = None,
    outputs: Iterable[str] = (),
    drop_outputs: Iterable[str] = (),
    inputs: InputsLike | None = None,
    images: Preparation | None = None,
    opset: int | None = None,
    skip: Iterable[str] = (),
    apply: Iterable[str] = (),
    verify: bool = True,
    strict: bool = False,
    rules: RulesLike = (),
    progress: Progress = quiet,
) -> FixResult:
    """Like `fix` with no target: the model is made valid and smaller, and keeps its opset unless one is given."""
    options = Options(
        input_shapes or {},
        set_inputs or {},
        names(outputs),
        names(drop_outputs),
        inputs,
        images or Preparation(),
        opset,
        frozenset(names(skip)),
        frozenset(names(apply)),
        progress=progress,
        rules=load_protected_rules(rules),
    )
    source, delivery = open_protected(model), Delivery(optional_path(output), verify, strict)
    protect_inputs(inputs)
    reserve(Role.MODEL, output)
    return run_job(source, Resolved(no_target(), None), options, delivery)


def run_job(source: Source, resolved: Resolved, options: Options, delivery: Delivery) -> FixResult:
    result = new_result(source, resolved, delivery.verify)
    if delivery.confirm:
        confirming.library_for(resolved.target)
    with ThreadPoolExecutor(1) as pool, staging_folder(delivery.output) as folder:
        digest = pool.submit(source.sha256)  # Hashing releases the interpreter, so it overlaps with the rules.
        job = Job(source, resolved.target, options)
        fitted = _fit(job, delivery, result)
        result.before = replace(result.before, sha256=digest.result())
        if delivery.exhibits:
            delivery.exhibits.draw(job, result.findings)
            delivery.exhibits.describe("Original", source, options)
        if fitted:
            _deliver(job, *fitted, delivery, folder, result)
    return result


def new_result(source: Source, resolved: Resolved, verifies: bool) -> FixResult:
    versions = {"onnxfit": VERSION, "onnx": onnx.__version__, "numpy": numpy.__version__}
    versions |= {"python": platform.python_version()} | ({"onnxruntime": ort.library().__version__} if verifies else {})
    target = None if resolved.target is no_target() else resolved.target
    name, title = (target.name, target.title) if target else (None, None)
    return FixResult(False, name, title, resolved.note, facts_of(source), versions)


def _fit(job: Job, delivery: Delivery, result: FixResult) -> tuple[Source, Baseline | None] | None:
    """Fills in the findings, and returns the fitted model unless an obstacle remains."""
    journal, fitted, baseline = job.driver.journal, None, None
    job.options.progress("repairing")
    remaining = job.repair()
    found: list[Observation] = list(journal.repaired)
    if not has_error(remaining):
        baseline = replace(job.baseline(), oracle=delivery.oracle) if delivery.verify else None
        job.options.progress("rewriting")
        found += job.obstacles()
        remaining += job.fit()
        result.cut_at = reporting.cut_points(job, remaining)
    if not has_error(remaining):
        fitted, complaints = job.checked_snapshot()
        remaining += complaints
    result.findings = reporting.merge(job, found, remaining)
    result.rewrites = dict(Counter(rule.name for rule, _ in journal.applied).most_common())
    result.assumptions = list(journal.assumptions)
    result.remarks = list(dict.fromkeys(text for _, text in journal.remarks))
    result.remarks += [f"input '{name}' is now a constant" for name in job.pinned]
    return None if fitted is None or has_error(remaining) else (fitted, baseline)


def _deliver(
    job: Job, fitted: Source, baseline: Baseline | None, delivery: Delivery, folder: Path, result: FixResult
) -> None:
    """The file that is verified is the very one that is then moved into place."""
    progress, samples = job.options.progress, list[Sample](job.given)
    staged = folder / (delivery.output.name if delivery.output else "model.onnx")
    progress("writing")
    result.verification, written = Verification("skipped", "--no-verify was given"), None
    if baseline:
        written = write_model(fitted.skeleton, fitted.vault, staged)
        progress("verifying")
        result.verification, samples = run_verification(
            baseline, replace(fitted, path=written.path), job.driver.journal
        )
    result.ok = passes(result.verification.status, delivery.strict)
    if result.ok and delivery.half:
        fitted, result.half, obstacles = halving.halve(job, fitted, delivery.half, delivery.oracle)
        result.findings += [reporting.diagnostic(job, seen, fixed=False) for seen in obstacles if has_error([seen])]
        result.ok = passes(result.half.status, delivery.strict) and not has_error(obstacles)
        written = None
    written = written or write_model(fitted.skeleton, fitted.vault, staged)
    if result.ok and delivery.confirm:
        progress("building with TensorRT")
        result.confirmation = confirming.confirm(written.path, job.model.graph, job.given or samples, job.target)
        result.ok = result.confirmation.built or not result.confirmation.is_target
    if delivery.exhibits:
        progress("drawing the report")
        delivery.exhibits.describe("Result", fitted, Options(plugins=job.options.plugins))
        if baseline and samples:
            delivery.exhibits.trace(baseline.repaired, fitted, samples[0], half=bool(result.half))
    job.source.require_unchanged()
    if not result.ok:
        return
    result.after = replace(facts_of(fitted, written.sha256), bytes=written.nbytes)
    result._source = fitted
    if delivery.save_plan and delivery.half and result.half:
        write_atomically(delivery.save_plan, Plan(result.half.kept, delivery.half.halves_bindings).to_bytes())
    if delivery.output:
        written = publish(written, delivery.output)
        result.after = replace(
            result.after, path=written.path, side_files=[written.side_file] if written.side_file else []
        )


def passes(status: str, strict: bool) -> bool:
    return status == "verified" if strict else status != "mismatch"
