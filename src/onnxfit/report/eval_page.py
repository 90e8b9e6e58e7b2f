"""`eval --report`: the scores, their curves, and the worst pictures."""

from xml.etree.ElementTree import Element

from onnxfit.data.pictures import read_picture
from onnxfit.pipeline.scores import EvalResult, ModelScore
from onnxfit.report import scores
from onnxfit.report.chart import chart
from onnxfit.report.page import Child, badge, page, picture, section, table, tag


def eval_page(result: EvalResult) -> bytes:
    (heading, *rows), (class_heading, *classes) = scores.summary_table(result), scores.class_table(result)
    shown = result.models if result.labelled else result.models[1:]
    charts = [chart(curves, [model.name for model in shown]) for curves in zip(*(model._curves for model in shown))]
    remarks = [tag("p", badge("warning", "doubt"), " ", text) for text in result.warnings]
    remarks += [tag("p", badge("note", "plain"), " ", text) for text in (*result.notes, *scores.caveats(result))]
    setups: list[list[Child]] = [
        [model.name, tag("div", *(tag("p", line) for line in scores.setup_lines(model)))] for model in result.models
    ]
    sections = [
        section("Scores, in percent", table(heading, rows), tag("p", scores.NOISE, kind="faint"), *remarks),
        section("Curves", tag("div", *charts, kind="pair")),
        *(_worst_pictures(result, model) for model in shown),
        section("Classes, the worst first", table(class_heading, classes)),
        section("How each model was run", table(["Model", ""], setups)),
    ]
    main = next(iter(result._task.scorer.titles))
    has_loss = result.labelled and any(
        one.difference and one.difference[main] < 0 and one.differs(main) for one in shown
    )
    tone = "doubt" if result.warnings or has_loss else "plain"
    title = f"eval: {', '.join(model.name for model in result.models)}"
    return page(title, "; ".join(scores.verdicts(result)), tone, [f"{scores.data_text(result)}."], sections)


def _worst_pictures(result: EvalResult, model: ModelScore) -> Element | None:
    first, figures = result.models[0], []
    for path, truth, answer in model._mistakes:
        drawing, caption = result._task.illustrate(read_picture(path), truth, answer, model._names)
        figures.append(tag("figure", picture(drawing, "jpeg", caption), tag("figcaption", f"{path.name}: {caption}")))
    title = f"Where {model.name} {'is worst' if model is first else f'falls furthest behind {first.name}'}"
    return section(title, tag("div", *figures, kind="gallery") if figures else None)
