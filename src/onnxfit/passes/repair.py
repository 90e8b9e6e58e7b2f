"""Makes a model valid. Each pass returns what is still wrong with it."""

from onnxfit.passes.job import Job, has_error
from onnxfit.passes.pins import Pins, pin, restate_outputs
from onnxfit.rewrite.journal import Observation
from onnxfit.rewrite.rule import ModelFinding, Stage
from onnxfit.verdicts import Severity


def repair(job: Job, pins: Pins | None = None) -> list[Observation]:
    """Both passes, for a caller with no sample inputs to read between them."""
    if has_error(faults := repair_structure(job)):
        return faults
    pin(job, pins or Pins())
    return faults + repair_validity(job)


def repair_structure(job: Job) -> list[Observation]:
    """What shape inference and every other rule take for granted."""
    faults = job.driver.repair_model(Stage.STRUCTURE)
    return faults if has_error(faults) else _without_notes(faults)


def repair_validity(job: Job) -> list[Observation]:
    driver, repairs = job.driver, len(job.journal.applied)
    of_the_model = driver.repair_model(Stage.VALIDITY)
    if len(job.journal.applied) > repairs:
        job.infer()
    of_nodes = driver.diagnose(Stage.VALIDITY)
    if any(fault.finding.fix for fault in of_nodes if not isinstance(fault.finding, ModelFinding)):
        driver.run(Stage.VALIDITY)
        driver.run(Stage.LOWER, only=job.is_foreign)
        job.infer()
        of_nodes = driver.diagnose(Stage.VALIDITY)
    if job.has_pinned_inputs:
        restate_outputs(job.model.graph)
    return _without_notes(of_the_model + of_nodes + driver.repair_model(Stage.DECLARATIONS))


def _without_notes(observations: list[Observation]) -> list[Observation]:
    return [seen for seen in observations if seen.finding.severity is not Severity.NOTE]
