"""`check`: findings, with nothing written."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from onnxfit.api import confirming, halving, pages, reporting
from onnxfit.api.exhibits import Exhibits
from onnxfit.api.given_files import (
    load_protected_rules,
    open_protected,
    protect_inputs,
)
from onnxfit.api.job import Job, has_error
from onnxfit.api.options import Options, PathLike, RulesLike, ShapeLike, names, optional_path
from onnxfit.api.results import CheckResult, Diagnostic, TargetReport
from onnxfit.consumers import contracts
from onnxfit.files.atomic import staging_folder, write_atomically
from onnxfit.files.guard import Role, guarded, reserve
from onnxfit.files.read import ModelLike, Source
from onnxfit.files.write import write_model
from onnxfit.progress import Progress, quiet
from onnxfit.rewrite.rule import Severity
from onnxfit.targets.names import Resolved, resolve_target
from onnxfit.targets.releases import no_target, onnxruntime, releases
from onnxfit.verify.images import Preparation
from onnxfit.verify.user_inputs import InputsLike


@guarded
def check(
    model: ModelLike,
    target: str | Iterable[str] = (),
    *,
    input_shapes: Mapping[str, ShapeLike] | None = None,
    set_inputs: Mapping[str, Any] | None = None,
    outputs: Iterable[str] = (),
    inputs: InputsLike | None = None,
    skip: Iterable[str] = (),
    apply: Iterable[str] = (),
    plugins: Iterable[str] = (),
    confirm: bool = False,
    consumer: str | None = None,
    fp16: bool = False,
    images: Preparation | None = None,
    rules: RulesLike = (),
    report: PathLike | None = None,
    progress: Progress = quiet,
) -> CheckResult:
    """Find what stands between a model and one or more targets, and whether `fix` can remove it.

    With no target, every release is reported on, and `ok` says only whether the model is valid.
    With `fp16`, the model also has to survive a builder's FP16 switch, and with `consumer` to suit that program.
    """
    options = Options(
        input_shapes=input_shapes or {},
        set_inputs=set_inputs or {},
        outputs=names(outputs),
        inputs=inputs,
        images=images or Preparation(),
        skip=frozenset(names(skip)),
        apply=frozenset(names(apply)),
        plugins=frozenset(names(plugins)),
        progress=progress,
        rules=load_protected_rules(rules),
    )
    asked = [resolve_target(name) for name in names(target)]
    everything = [] if fp16 or consumer else [*releases().values(), onnxruntime()]
    chosen = asked or [Resolved(release, None) for release in everything]
    source, page, exhibits = open_protected(model), optional_path(report), None if report is None else Exhibits()
    protect_inputs(inputs)
    reserve(Role.REPORT, page)
    job = Job(source, no_target(), options)
    remaining = job.repair()
    if not has_error(remaining):
        remaining += job.checked_snapshot()[1]
    validity = reporting.merge(job, job.driver.journal.repaired, remaining)
    valid = not _has_error(validity)
    if exhibits:
        exhibits.draw(job, validity)
        exhibits.describe("The model", source, options if asked else None)
    confirms = [confirm and (bool(asked) or resolved.target.name == "trt-rtx") for resolved in chosen]
    reports = [
        _report(source, resolved, options, validity, confirms_it, exhibits)
        for resolved, confirms_it in zip(chosen, confirms)
    ]
    ok = all(one.fits for one in reports) if asked else valid
    if consumer is not None and not has_error(remaining):
        found = contracts.breaches(
            contracts.consumer_named(consumer), job.model.graph, asked[0].target if asked else None
        )
        advice = f"`onnxfit adapt --for {consumer}` writes a model that it takes as it is"
        breaches = [
            Diagnostic(consumer, level.value, text, False, evidence="source", advice=advice) for level, text in found
        ]
        ok, validity = ok and not _has_error(breaches), validity + breaches
    half = halving.check_switch(job) if fp16 and not has_error(remaining) else None
    result = CheckResult(ok and (half is None or half.survives), source.path, valid, validity, reports, half)
    if page and exhibits:
        write_atomically(page, pages.check_page(result, exhibits, bool(asked)))
    return result


def _has_error(findings: list[Diagnostic]) -> bool:
    return any(finding.severity == Severity.ERROR for finding in findings)


def _report(
    source: Source,
    resolved: Resolved,
    options: Options,
    validity: list[Diagnostic],
    confirm: bool,
    exhibits: Exhibits | None,
) -> TargetReport:
    target = resolved.target
    options.progress(f"checking for {target.title}")
    job = Job(source, target, options)
    if has_error(job.repair()):
        return TargetReport(target.name, target.title, resolved.note, False, False, [], [])
    confirmation = None
    if confirm:
        with staging_folder(None) as folder:
            pinned = job.snapshot() if options.input_shapes or options.set_inputs or options.outputs else source
            path = pinned.path or write_model(pinned.skeleton, pinned.vault, folder / "model.onnx").path
            confirmation = confirming.confirm(path, job.model.graph, job.given, target)
    # Local functions and sparse weights are valid, and are obstacles only on some targets.
    found = [seen for seen in job.driver.journal.repaired if seen.finding.limit and seen.node is None] + job.obstacles()
    remaining = job.fit()
    findings = reporting.merge(job, found, remaining)
    fixable = not has_error(remaining) and not any(f.severity == Severity.ERROR and not f.fixed for f in validity)
    # An obstacle may show only once shapes are known. One that arose from changing the opset is not the file's.
    found += [seen for seen in remaining if seen.finding.limit and seen.node and seen.node.proto is not None]
    if not has_error(found):
        findings = [
            replace(f, severity=Severity.WARNING.value) if f.severity == Severity.ERROR else f for f in findings
        ]
    fits = not has_error(found) and not _has_error(validity)
    if confirmation and confirmation.is_target:
        fits = fits and confirmation.built
    if exhibits:
        exhibits.draw(job, findings)
    cut_at = [] if fits else reporting.cut_points(job, remaining)
    return TargetReport(target.name, target.title, resolved.note, fits, fixable, findings, cut_at, confirmation)
