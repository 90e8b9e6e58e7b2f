"""The half-precision step of `fix` and `check`."""

from onnxfit.api.job import Job, has_error
from onnxfit.api.options import Options
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import Source
from onnxfit.precision.builder_switch import SwitchReport, try_switch
from onnxfit.precision.planner import HalfReport, HalfRequest, Planner
from onnxfit.precision.trial import DEFAULT_TOLERANCE
from onnxfit.rewrite.journal import Observation
from onnxfit.rewrite.rule import RULES
from onnxfit.verify.baseline import Baseline, Oracle, expect
from onnxfit.verify.samples import Kind, Sample
from onnxfit.verify.workshop import Workshop


def halve(
    job: Job, fitted: Source, request: HalfRequest, oracle: Oracle | None
) -> tuple[Source, HalfReport, list[Observation]]:
    """The model in half precision, the report, and any obstacle that the new types raise on the target."""
    planner = Planner(fitted, job.target, request, job.options.progress)
    report = HalfReport(
        "skipped", request.tolerance, "the plan" if request.plan else _origin(job), "--no-verify was given"
    )
    samples: list[Sample] = []
    if request.verify or request.plan is None:
        report.reason = "" if request.verify else report.reason
        with staging_folder(None) as folder:
            workshop = Workshop(folder, fitted)
            # An export's example has the size that its user means, and coordinates grow with that.
            samples = _samples(workshop, fitted, job.given or (oracle.samples[:2] if oracle else []))
            planner.settle(workshop, samples, report)
    half = planner.convert(samples, report)
    if report.status != "mismatch" and not report.arithmetic_share and not report.weight_share:
        report.status, report.reason = "mismatch", "no part of the model can run in half precision within the tolerance"
    second = Job(
        half,
        job.target,
        Options(plugins=job.options.plugins, opset=job.context.opset, skip=job.options.skip & RULES.keys()),
    )
    obstacles = second.repair()
    if job.target.is_tensorrt and not has_error(obstacles):
        second.spell()
    obstacles += second.obstacles()
    spelled, complaints = second.checked_snapshot()
    return spelled if second.driver.journal.applied else half, report, obstacles + complaints


def check_switch(job: Job) -> SwitchReport:
    source = job.snapshot()
    with staging_folder(None) as folder:
        workshop = Workshop(folder, source)
        return try_switch(workshop, source, _samples(workshop, source, job.given), _origin(job), DEFAULT_TOLERANCE)


def _samples(workshop: Workshop, source: Source, given: list[Sample]) -> list[Sample]:
    """The user's and silence; or generated ones. Noise beside real inputs would only widen the ranges falsely."""
    expectations, obstacle = expect(workshop, Baseline(None, source, False, given, {}))
    if not expectations.found:
        raise UsageError(f"half precision needs the ranges of a run, and {obstacle}")
    samples = [found.sample for found in expectations.found.values()]
    return [sample for sample in samples if not (given and sample.kind is Kind.SECOND_SIZE)]


def _origin(job: Job) -> str:
    if not job.given:
        return "generated inputs, which say little about real ones; give --inputs"
    from_images = any(sample.is_image for sample in job.given)
    return f"{len(job.given)} given {f'images ({job.options.images})' if from_images else 'inputs'} and all zeros"
