from onnxfit.report.explanations import Explanation, explain_log, explain_topic


def explain(topic: str | None = None, *, log: str | None = None) -> Explanation:
    """Explain a rule or a target by name, list the `rules` or `targets`, or find the causes in an error log.

    `log` may also be the text of the report that a bundle wrote on a board.
    """
    return explain_log(log or "") if topic is None else explain_topic(topic)
