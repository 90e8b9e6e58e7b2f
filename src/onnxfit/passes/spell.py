"""The last passes that change a model. They write it in the one way that all parsers read."""

from onnxfit.analysis.assumptions import of_the_target
from onnxfit.passes.job import Job
from onnxfit.rewrite.rule import Stage


def spell(job: Job) -> None:
    """It lowers too, and does not simplify, so that no cure is undone."""
    if job.target.is_tensorrt:
        job.driver.repair_model(Stage.SPELL)
        job.driver.run(Stage.LOWER, Stage.SPELL)
        job.driver.repair_model(Stage.SPELL)


def declare(job: Job) -> None:
    """Bring the declared types and shapes up to date, and record what the target takes for granted."""
    job.driver.repair_model(Stage.DECLARATIONS)
    job.journal.assumptions.update(dict.fromkeys(of_the_target(job.model.graph, job.target)))
