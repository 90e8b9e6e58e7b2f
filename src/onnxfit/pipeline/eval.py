"""`eval`: runs models on a data set, picture by picture, and scores them side by side."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxfit.data.datasets.dataset import Classes, DataOptions, DataSet, Example, some_of, unlabelled
from onnxfit.data.datasets.folders import pictures_under
from onnxfit.data.pictures import read_picture
from onnxfit.errors import UsageError
from onnxfit.files.guard import Role, protect
from onnxfit.files.read import ModelLike, Source, open_protected
from onnxfit.pipeline.scored_model import ScoredModel
from onnxfit.pipeline.scores import EvalResult
from onnxfit.precision.half.emulate import has_half
from onnxfit.progress import Progress, Step
from onnxfit.runtimes.engine_file import EngineFile, engine_path
from onnxfit.text import nearest_names
from onnxfit.verify.stand_ins import infer_all
from onnxfit.vision.task import PredictOptions, Predictor, Task
from onnxfit.vision.tasks import tasks


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    data: DataOptions
    predict: PredictOptions
    half: bool
    ignore_labels: bool
    classes: Sequence[str]  # Empty for all.
    limit: int | None
    writes_files: bool
    progress: Progress

    def __post_init__(self) -> None:
        nms = self.predict.nms
        if not (0 <= nms.confidence <= 1 and 0 <= nms.most_overlap <= 1 and 0 < self.predict.crop <= 1):
            raise UsageError("--conf-thres, --iou-thres and --crop have to be from 0 to 1, and --crop above 0")
        if nms.max_detections < 1 or (self.limit is not None and self.limit < 1):
            raise UsageError("--max-det and --limit have to be at least 1")
        if not self.data.path.exists():
            raise UsageError(f"{self.data.path} does not exist")
        if self.ignore_labels and (not self.data.path.is_dir() or self.data.split or self.data.images):
            raise UsageError("--ignore-labels takes a folder of pictures as --data, and no --split or --images")


def evaluate(models: Sequence[ModelLike], options: EvalOptions) -> EvalResult:
    options.predict.vision.protect_files()
    scored = list(_open_all(models, options))
    first, task = scored[0], _shared_task(scored)
    options.progress("reading the data set")
    data = _read(task, options)
    if any(one.predictor.task.name != task.name for one in scored):
        data.notes.append("the models' tasks differ, so only their upright boxes are scored")
    _match_classes(scored, data)
    for done, example in enumerate(data.examples):
        step = f"picture {done + 1:,} of {len(data.examples):,}: {example.picture.name}"
        options.progress(Step(step, done / len(data.examples)))
        _score_picture(scored, example, is_labelled=data.classes is not None)
    if not (labelled := first.scorer.by_class()):
        cause = f"no {task.label_word} is labelled" if data.classes else f"{first.name} finds nothing"
        raise UsageError(f"{cause} in the pictures of {data.origin}, so there is nothing to score")
    options.progress("estimating the noise")
    doubts = [f"{one.name}: {doubt}" for one in scored for doubt in one.doubts(data.classes)]
    return EvalResult(
        ok=True,
        task=task.name,
        data=data.origin,
        data_kind=data.kind,
        labelled=data.classes is not None,
        pictures=len(data.examples),
        labels=sum(count for count, _ in labelled.values()),
        missing_labels=data.missing_labels,
        models=[one.score(first, data.classes) for one in scored],
        warnings=[*data.warnings, *doubts],
        notes=data.notes,
        _task=task,
    )


def _shared_task(scored: list[ScoredModel]) -> Task:
    task = scored[0].task
    for model in scored[1:]:
        if (shared := task.shared_with(model.task)) is None:
            raise UsageError(
                f"the task of {model.name} is {model.task.name}, and that of the first model is {task.name}"
            )
        task = shared
    for model in scored:
        model.task = task
    return task


def _score_picture(scored: list[ScoredModel], example: Example, *, is_labelled: bool) -> None:
    picture, (first, *others) = read_picture(example.picture), scored
    answer = first.answer(picture)
    reference = first.task.as_truth(answer)
    truth = first.task.on_picture(example, picture) if is_labelled else reference
    loss = first.add(example, truth, answer, reference, allowance=0)
    for other in others:
        other.add(example, truth, other.answer(picture), reference, allowance=loss)


def _open_all(models: Sequence[ModelLike], options: EvalOptions) -> Iterator[ScoredModel]:
    if not models:
        raise UsageError("give at least one model")
    files = [EngineFile(path) if (path := engine_path(model)) else open_protected(model) for model in models]
    paths = [file.path if isinstance(file, Source) else engine_path(model) for file, model in zip(files, models)]
    taken = Counter(path.name for path in paths if path)
    for number, (file, path) in enumerate(zip(files, paths), 1):
        name = (path.name if taken[path.name] == 1 else str(path)) if path else f"model {number}"
        options.progress(f"loading {name}")
        predictor = _open(file, name, options.predict)
        task = predictor.task
        is_half = isinstance(file, Source) and has_half(infer_all(predictor.model.source.load()))
        yield ScoredModel(name, path, task, predictor, half=is_half)
        if options.half and isinstance(file, Source) and not is_half:
            yield ScoredModel(f"{name} in half", path, task, predictor, half=True)


def _open(file: Source | EngineFile, name: str, options: PredictOptions) -> Predictor:
    try:
        return next(predictor for task in tasks().values() if (predictor := task.open(file, options)))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from error


def _read(task: Task, options: EvalOptions) -> DataSet:
    path = options.data.path
    data = unlabelled(path, pictures_under(path)) if options.ignore_labels else task.read(options.data)
    if options.writes_files:  # This takes seconds on a large data set.
        protect(Role.DATA_SET, *data.files, *(example.picture for example in data.examples))
    if options.classes:
        _keep_classes(data, options.classes, task)
    if options.limit is not None and options.limit < len(data.examples):
        data.notes.append(f"{options.limit:,} evenly spaced pictures of {len(data.examples):,} are used")
        data.examples = [data.examples[n * len(data.examples) // options.limit] for n in range(options.limit)]
    if data.classes and not any(len(example.truth) for example in data.examples):
        raise UsageError(f"no {task.label_word} is labelled in {data.origin}, so there is nothing to score")
    return data


def _keep_classes(data: DataSet, wanted: Sequence[str], task: Task) -> None:
    if (classes := data.classes) is None:
        raise UsageError(f"--classes chooses among labels, and {data.origin} has none")
    kept = [_class_number(word, classes) for word in wanted]
    data.classes = replace(classes, used={number: file for number, file in classes.used.items() if number in kept})
    examples = [example.where(np.isin(example.truth[:, -1], kept)) for example in data.examples]
    data.examples = [example for example in examples if len(example.truth) or task.has_empty_pictures]
    data.notes.append(f"only these classes are scored: {some_of([classes.names.get(n, n) for n in kept])}")


def _class_number(word: str, classes: Classes) -> int:
    numbers = {str(n): n for n in (*classes.used, *classes.names)} | {name: n for n, name in classes.names.items()}
    if word not in numbers:
        known = list(classes.names.values()) or list(numbers)
        raise UsageError(f"the data set has no class '{word}'; it has {nearest_names(word, known)}")
    return numbers[word]


def _match_classes(scored: list[ScoredModel], data: DataSet) -> None:
    first, *others = scored
    if data.classes is None and not others:
        hints = "".join(f" ({warning})" for warning in data.warnings)
        raise UsageError(
            f"{data.origin} has no labels for this model{hints}; give a second model or --half, to measure agreement"
        )
    if data.classes:
        for model in scored:
            model.match_data(data.classes)
    for other in others:
        if not other.match_first(first) and data.classes is None:
            raise UsageError(f"{other.name} lacks classes of {first.name}, so their agreement cannot be measured")
