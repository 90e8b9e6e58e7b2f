"""Folds constants, fuses layers and removes what does nothing."""

from onnxfit.passes.job import Job
from onnxfit.rewrite.rule import Stage


def simplify(job: Job) -> None:
    """The user's rules go first, while the nodes are still those that the user knows."""
    if job.has_user_rules:
        job.driver.run(Stage.USER)
    job.driver.repair_model(Stage.SIMPLIFY)
    job.driver.run(Stage.USER, Stage.SIMPLIFY)
